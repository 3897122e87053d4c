import pytest
from msgspec.structs import replace

from gpupool.model.host import Host
from gpupool.model.request import CardFilter, Policy, Role
from gpupool.scheduling import placer
from gpupool.scheduling.card_filter import accepts
from gpupool.scheduling.node_search import fit_on_node
from gpupool.scheduling.settings import PlacementSettings
from tests.scheduling.pools import chosen, cluster
from tests.support.builders import cards, grant, request, share, whole


@pytest.mark.parametrize("policy", [None, Policy.PACK])
def test_with_no_prices_yet_or_with_pack_a_share_goes_to_the_card_that_it_leaves_fullest(policy):
    pool = cluster(grant("a-1", 4000), grant("b-0", 10000), a=cards("a", 16000, 16000), b=cards("b", 16000))
    assert chosen(pool, request(share(6000), node_policy=policy)) == [["b-0"]]
    assert chosen(pool, request(share(6001), node_policy=policy)) == [["a-1"]]


def test_spread_prefers_the_emptiest_node_or_card():
    pool = cluster(grant("a-0", 4000), a=cards("a", 16000, 16000), b=cards("b", 16000, 16000))
    assert chosen(pool, request(share(1000), node_policy=Policy.SPREAD)) == [["b-0"]]
    assert chosen(pool, request(share(1000), card_policy=Policy.SPREAD)) == [["a-1"]]


@pytest.mark.parametrize(
    ("of_cluster", "of_node", "of_pod", "card"),
    [
        (Policy.SPREAD, None, None, "a-1"),
        (Policy.SPREAD, Policy.PACK, None, "a-0"),
        (Policy.PRICED, Policy.SPREAD, None, "a-1"),
        (Policy.PRICED, Policy.SPREAD, Policy.PACK, "a-0"),
    ],
)
def test_a_pods_policy_outranks_its_nodes_which_outranks_the_clusters(of_cluster, of_node, of_pod, card):
    settings = PlacementSettings(card_policy=of_cluster)
    pool = cluster(grant("a-0", 4000), settings=settings, a=cards("a", 16000, 16000))
    pool.ledger.set_host("a", Host(8000, 8000), of_node)
    assert chosen(pool, request(share(1000), card_policy=of_pod)) == [[card]]


@pytest.mark.parametrize("policy", list(Policy))
def test_a_card_in_use_without_a_grant_is_the_last_resort(policy):
    pool = cluster(grant("b-0", 9000), a=cards("a", 16000, unaccounted_mib=4000), b=cards("b", 16000))
    assert chosen(pool, request(share(7000), node_policy=policy)) == [["b-0"]]
    assert chosen(pool, request(share(7001), node_policy=policy)) == [["a-0"]]


def test_cpu_and_ram_rule_a_node_out_unless_kube_scheduler_has_offered_it():
    pool = cluster(a=cards("a", 16000))
    pool.ledger.set_host("a", Host(4000, 4000))
    assert chosen(pool, request(whole()), Host(4000, 4000))
    assert not chosen(pool, request(whole()), Host(4001, 1))
    assert not chosen(pool, request(whole()), Host(1, 4001))
    assert chosen(pool, request(whole()), Host(4001, 1), ["a"])


def test_a_pod_that_asks_for_no_cpu_fits_on_a_node_that_has_overdrawn_it():
    pool = cluster(a=cards("a", 16000))
    pool.ledger.set_host("a", Host(4000, 4000))
    pool.ledger.hold_host("pinned", "a", Host(5000, 0))
    assert chosen(pool, request(whole()), Host(0, 100))


def crowded_pool():
    """Nodes that all differ, on none of which nine shares of 60% fit."""
    names = [f"n{number}" for number in range(300)]
    held = (grant(f"{name}-0", 1 + number) for number, name in enumerate(names))
    return cluster(*held, **{name: cards(name, *[16000] * 8) for name in names})


NINE_SHARES = request(*(share(9600, name=f"c{number}") for number in range(9)))


def test_the_work_for_a_pod_that_fits_nowhere_does_not_grow_with_the_pool(monkeypatch):
    searched = []
    monkeypatch.setattr(placer, "fit_on_node", lambda *args: searched.append(args[2]) or fit_on_node(*args))
    assert chosen(crowded_pool(), NINE_SHARES) is None
    assert 2 < len(searched) < 40


def test_a_roomy_node_is_found_when_the_tight_ones_have_used_up_the_effort():
    pool = crowded_pool()
    pool.ledger.set_cards("large", cards("large", *[16000] * 16))
    assert pool.place(NINE_SHARES).node == "large"


def test_a_kept_list_of_nodes_includes_one_that_gets_its_cards_later():
    pool = cluster()
    nodes = pool.mask(["late"])
    for name in ("other", "late"):
        pool.ledger.set_cards(name, cards(name, 16000))
    assert chosen(pool, request(whole()), nodes=nodes) == [["late-0"]]


def test_whole_cards_and_shares_never_meet():
    pool = cluster(grant("a-0", 1), grant("a-1", 16000, 100, whole=True), a=cards("a", 16000, 16000))
    assert chosen(pool, request(whole())) is None
    assert chosen(pool, request(share(1))) == [["a-0"]]


@pytest.mark.parametrize(
    ("held_compute", "asked_compute", "fits"),
    [
        (70, 30, True),
        (70, 31, False),
        (95, None, True),
        (96, None, False),
        (None, 95, True),
        (None, 96, False),
    ],
)
def test_compute_is_booked_and_a_floor_stays_for_shares_with_no_figure(held_compute, asked_compute, fits):
    pool = cluster(grant("a-0", 1000, held_compute), a=cards("a", 16000))
    assert bool(chosen(pool, request(share(1000, asked_compute)))) == fits


def test_an_init_container_reuses_the_room_of_those_after_it():
    pool = cluster(a=cards("a", 16000, 16000))
    asked = request(whole(name="warm", role=Role.INIT), whole(2))
    assert chosen(pool, asked) == [["a-0"], ["a-0", "a-1"]]


@pytest.mark.parametrize(("sidecar_first", "fits"), [(True, False), (False, True)])
def test_a_sidecar_runs_beside_the_init_containers_that_follow_it(sidecar_first, fits):
    first = [share(4000, name="side", role=Role.SIDECAR), share(14000, name="warm", role=Role.INIT)]
    asked = request(*(first if sidecar_first else reversed(first)), share(4000))
    assert bool(chosen(cluster(a=cards("a", 16000)), asked)) == fits


def test_containers_are_rearranged_when_the_greedy_choice_leaves_one_out():
    sizes = [5000, 4000, 3000, 3000, 3000, 2000]
    asked = request(*(share(size, name=f"c{number}") for number, size in enumerate(sizes)))
    assert chosen(cluster(a=cards("a", 10000, 10000)), asked)


def test_a_percentage_follows_the_size_of_each_card():
    granted = cluster(a=cards("a", 16000, 80000)).place(request(share(gpus=2, memory_percent=25)))
    assert [card.memory_mib for card in granted.containers[0].cards] == [4000, 20000]


def test_a_display_server_neither_blocks_a_whole_card_nor_two_halves():
    pool = cluster(a=cards("a", 16000, unaccounted_mib=64))
    assert chosen(pool, request(whole()))
    assert chosen(pool, request(share(memory_percent=50), share(memory_percent=50, name="other")))


def test_memory_held_without_a_grant_is_not_granted():
    pool = cluster(a=cards("a", 16000, unaccounted_mib=6000))
    assert chosen(pool, request(share(10000)))
    assert not chosen(pool, request(share(10001)))
    assert not chosen(pool, request(whole()))


def numa_node(*numa_nodes):
    plain = cards("a", *[16000] * len(numa_nodes))
    return tuple(replace(card, numa_node=numa) for card, numa in zip(plain, numa_nodes, strict=True))


def test_numa_bind_keeps_the_cards_together():
    asked = request(whole(2), cards=CardFilter(same_numa_node=True))
    assert chosen(cluster(a=numa_node(0, 1, 1)), asked) == [["a-1", "a-2"]]


@pytest.mark.parametrize(
    ("wanted", "accepted"),
    [
        (CardFilter(models=("A100",)), True),
        (CardFilter(models=("t4", "a100-sxm4")), True),
        (CardFilter(models=("A10",)), False),
        (CardFilter(model_substrings=("a10",)), True),
        (CardFilter(excluded_model_substrings=("A10",)), False),
        (CardFilter(uuids=("a-1",)), False),
        (CardFilter(uuids=("a-0",), excluded_uuids=("a-0",)), False),
    ],
)
def test_card_filters(wanted, accepted):
    assert accepts(wanted, cards("a", 80000, model="NVIDIA A100-SXM4-80GB")[0]) == accepted


T4 = cards("a", 15360)
H100 = cards("b", 81920, model="NVIDIA H100")


@pytest.mark.parametrize(
    ("pool", "asked", "expected"),
    [
        (
            cluster(grant("a-0", 5120), a=T4, b=H100),
            request(share(12288), cards=CardFilter(models=("T4",))),
            "InsufficientMemory: asks 12 GiB on one card. The most free is 10 GiB, on a card 0. "
            "Ask for 10 GiB or less, or wait for a tenant to end, "
            "or allow the NVIDIA H100 on b, where it fits.",
        ),
        (cluster(a=T4), request(share(20480)), "No card is that large, even empty. Ask for 15 GiB or less."),
        (cluster(grant("a-0", 1, 80), a=T4), request(share(1, 30)), "unbooked compute is 20%, on a card 0"),
        (cluster(grant("a-0", 1, 100), a=T4), request(share(1)), "no compute figure needs 5%"),
        (cluster(grant("a-0", 1), a=T4), request(whole()), "NoFreeCard: asks 1 whole card."),
        (cluster(a=T4, b=H100), request(share(1, gpus=2)), "TooFewCards"),
        (cluster(a=T4), request(whole(), cards=CardFilter(models=("V100",))), "Allow one of: Tesla T4."),
        (cluster(a=cards("a", 9, healthy=False, unhealthy_reason="Xid 79")), request(whole()), "(Xid 79)"),
        (cluster(a=T4), request(share(9000), share(9000, name="b")), "ContainersDoNotFitTogether"),
        (cluster(*[grant("a-0", 1)] * 100, a=T4), request(share(1)), "TooManyTenants"),
        (cluster(a=numa_node(0, 1)), request(whole(2), cards=CardFilter(same_numa_node=True)), "numa-bind"),
        (cluster(), request(whole()), "NoGpuNodes"),
    ],
)
def test_a_refusal_has_the_reason_the_numbers_and_the_next_step(pool, asked, expected):
    assert chosen(pool, asked) is None
    assert expected in str(pool.explain(asked, ["a", "b"]))


@pytest.mark.parametrize(("model", "code"), [("T4", "NodesNotServing"), ("A10", "NoMatchingCard")])
def test_a_closed_node_is_the_reason_if_it_alone_has_such_cards(model, code):
    pool = cluster(a=T4, b=H100)
    pool.closed["a"] = "its agent is not serving"
    assert pool.explain(request(whole(), cards=CardFilter(models=(model,))), ["a", "b"]).code == code


def test_a_refusal_names_the_nodes_that_were_closed():
    pool = cluster(a=T4)
    pool.closed["a"] = "its agent is not serving"
    assert pool.place(request(whole())) is None
    refusal = pool.explain(request(whole()), ["a"])
    assert str(refusal).startswith(
        "NodesNotServing: no GPU node takes pods now: a (its agent is not serving)"
    )
