"""Where elastic shares go, and what a refusal says of them."""

import pytest
from msgspec.structs import replace

from gpupool.dialects import DialectSettings, read_pod
from gpupool.model import stored
from gpupool.model.grant import CardShare, Grant
from gpupool.model.request import Policy, Role
from gpupool.scheduling.booking import Booking, Loan, footprint
from gpupool.scheduling.compute import with_compute_cap
from gpupool.scheduling.settings import PlacementSettings
from tests.dialects.builders import pod
from tests.scheduling.pools import chosen, cluster
from tests.support.builders import cards, grant, request, share, whole

GIB = 1024


def elastic(*containers, **fields):
    return request(*containers, elastic=True, **fields)


def lent(uuid, memory_mib, compute=None):
    return grant(uuid, memory_mib, compute, elastic=True)


def place_all(pool, *requests):
    uuids = []
    for number, asked in enumerate(requests):
        granted = pool.place(asked)
        if granted:
            pool.ledger.hold(str(number), granted)
        uuids.append(granted and granted.containers[0].cards[0].uuid)
    return uuids


def test_a_reserved_grant_is_stored_as_before_and_an_old_one_reads_as_reserved():
    text = (
        '{"version":1,"node":"a","containers":[{"container":"main","role":"app","whole":false,'
        '"cards":[{"uuid":"a-0","memory_mib":512,"compute_percent":null}]}]}'
    )
    assert stored.encode(grant("a-0", 512)) == text
    assert not stored.decode(text, Grant).containers[0].elastic
    assert stored.decode(stored.encode(lent("a-0", 512)), Grant).containers[0].elastic


@pytest.mark.parametrize("sizes", [{"ORION_GMEM": "4096", "ORION_RATIO": "100"}, {"ORION_RATIO": "100"}])
def test_two_orionx_clients_that_each_ask_for_all_of_a_card_share_one(sizes):
    client = pod({"virtaitech.com/gpu": 1}, env={"ORION_RESERVED": "0", **sizes})
    asked = read_pod(client, DialectSettings()).request
    first, second, third = place_all(cluster(a=cards("a", 14972, 14972), b=cards("b", 14972)), *[asked] * 3)
    assert first == second != third


@pytest.mark.parametrize("policy", [Policy.PRICED, Policy.PACK])
@pytest.mark.parametrize("card", ["a-1", "b-0"])
def test_an_elastic_share_joins_others_though_a_reserved_card_has_just_the_room(policy, card):
    held = grant("a-0", 12 * GIB), lent(card, GIB)
    pool = cluster(*held, a=cards("a", 16 * GIB, 16 * GIB), b=cards("b", 16 * GIB))
    assert chosen(pool, elastic(share(4 * GIB), node_policy=policy, card_policy=policy)) == [[card]]


def test_elastic_shares_that_ask_to_be_spread_are():
    pool = cluster(a=cards("a", 16 * GIB, 16 * GIB), b=cards("b", 16 * GIB, 16 * GIB))
    asked = elastic(share(8 * GIB), node_policy=Policy.SPREAD, card_policy=Policy.SPREAD)
    uuids = place_all(pool, *[asked] * 8)
    assert sorted(uuids[:4]) == sorted(uuids[4:]) == ["a-0", "a-1", "b-0", "b-1"]


def test_a_share_of_two_cards_takes_two_that_are_lent():
    pool = cluster(lent("a-1", 16 * GIB), lent("a-3", 16 * GIB), a=cards("a", *[16 * GIB] * 4))
    assert chosen(pool, elastic(share(16 * GIB, gpus=2))) == [["a-1", "a-3"]]


def test_whole_cards_are_never_elastic_nor_go_where_shares_are_lent():
    pool = cluster(lent("a-0", GIB), a=cards("a", 16 * GIB, 16 * GIB))
    trainer, notebook = pool.place(elastic(whole(name="trainer"), share(GIB))).containers
    assert (trainer.elastic, trainer.cards[0].uuid, notebook.elastic) == (False, "a-1", True)
    assert pool.place(elastic(whole(2))) is None


def test_a_pod_books_one_loan_at_its_peak_so_that_it_never_waits_for_itself():
    pool = cluster(a=cards("a", 16 * GIB))
    sidecar = share(2 * GIB, 10, name="sidecar", role=Role.SIDECAR)
    asked = elastic(sidecar, share(12 * GIB, 20, name="init", role=Role.INIT), share(6 * GIB, 50))
    assert footprint(pool.place(asked).containers)["a-0"].loans == (Loan(14 * GIB, 60, 0),)
    too_large = elastic(sidecar, share(15 * GIB))
    assert pool.place(too_large) is None
    assert "must fit all at once" in pool.explain(too_large, None).detail


def test_a_lowered_ratio_keeps_the_tenants_and_admits_no_more():
    settings = PlacementSettings(oversubscription_ratio=1)
    pool = cluster(lent("a-0", 10 * GIB), lent("a-0", 10 * GIB), settings=settings, a=cards("a", 16 * GIB))
    assert place_all(pool, elastic(share(1)), request(share(1))) == [None, None]
    pool.ledger.release("holder-0")
    assert chosen(pool, request(share(6 * GIB))) == [["a-0"]]


def test_a_share_with_no_compute_figure_gets_what_loans_leave():
    booked = Booking(compute_percent=20, tenants_without_compute=1, loans=(Loan(GIB, 40, 0), Loan(GIB, 0, 1)))
    assert with_compute_cap(CardShare(uuid="a-0", memory_mib=GIB), booked).compute_percent == 20


REFUSALS = [
    (
        elastic(share(8 * GIB)),
        "InsufficientMemory: asks 8 GiB, elastic, on one card. The most free is 6 GiB, on a card 0, where "
        "elastic shares of 18 GiB take turns in 12 GiB (the ratio is 2). Ask for 6 GiB or less, or wait for "
        "a tenant to end, or have placement.oversubscriptionRatio raised.",
    ),
    (elastic(share(13 * GIB)), "Ask for 6 GiB or less, or wait for a tenant to end."),
    (
        request(share(4 * GIB)),
        "The most free is 2 GiB, on a card 0, where elastic shares of 18 GiB take turns in 12 GiB (the ratio "
        "is 2). Ask for 2 GiB or less, or wait for a tenant to end, or make it elastic "
        '(gpupool.io/elastic: "true"), which fits on a.',
    ),
    (request(share(7 * GIB)), "Ask for 2 GiB or less, or wait for a tenant to end."),
    (
        elastic(share(GIB, 70)),
        "the most unbooked compute is 60%, on a card 0, where elastic shares of 120% take turns in 90% (the "
        "ratio is 2). Ask for 60% compute or less, or wait for a tenant to end, or have "
        "placement.oversubscriptionRatio raised.",
    ),
]


@pytest.mark.parametrize(("asked", "ending"), REFUSALS)
def test_a_refusal_gives_the_numbers_and_only_steps_that_would_help(asked, ending):
    held = grant("a-0", 4 * GIB, 10), lent("a-0", 10 * GIB, 60), lent("a-0", 8 * GIB, 60)
    pool = cluster(*held, a=cards("a", 16 * GIB))
    assert pool.place(asked) is None
    assert str(pool.explain(asked, None)).endswith(ending)


def test_a_large_pool_names_the_one_node_where_the_share_would_fit_as_elastic():
    nodes = {f"n{number:02}": cards(f"n{number:02}", 16 * GIB) for number in range(30)}
    held = [lent("n17-0", 16 * GIB), *(grant(f"{node}-0", 15 * GIB) for node in nodes if node != "n17")]
    pool, asked = cluster(*held, **nodes), request(share(8 * GIB))
    assert pool.explain(asked, None).detail.endswith("which fits on n17.")
    assert chosen(pool, replace(asked, elastic=True)) == [["n17-0"]]
