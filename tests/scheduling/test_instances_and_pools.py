import random

import pytest
from msgspec.structs import replace

from gpupool.kube.nodes import Node
from gpupool.kube.objects import Metadata
from gpupool.model.card import Card, Guest, MigInstance, MigStrategy, NodePool
from gpupool.model.enforcement import WantedSize
from gpupool.model.host import NO_HOST, Host
from gpupool.model.quota import CARD
from gpupool.model.request import CardFilter, Role
from gpupool.picture.card_marks import NO_MARKS, Marks
from gpupool.scheduling.node_search import fit_on_node
from gpupool.scheduling.pricing.prices import solve_prices
from gpupool.scheduling.resizing import resize
from tests.scheduling.pools import chosen, cluster
from tests.scheduling.teams import SETTINGS, Teams, bound
from tests.support.builders import cards, grant, request, share, whole

H100, H100_MIB = "NVIDIA H100 80GB HBM3", 81000
SIZES_MIB = {"1g.10gb": 9984, "1g.10gb+me": 9984, "1g.20gb": 20096, "3g.40gb": 40448}
WHOLE, SHARED = NodePool(True, "gpupool.io/pool=whole"), NodePool(False, "ack.node.gpu.schedule=cgpu")


def instances(node, *profiles, strategy=MigStrategy.MIXED, first=0, **fields):
    def instance(number, profile):
        mig = MigInstance(
            profile=profile,
            strategy=strategy,
            parent_uuid=f"GPU-{node}",
            gpu_instance_id=number,
            compute_instance_id=0,
            slices=int(profile[0]),
            parent_slices=7,
            parent_memory_mib=H100_MIB,
        )
        return Card(
            uuid=f"{node}-{number}", index=0, model=H100, memory_mib=SIZES_MIB[profile], mig=mig, **fields
        )

    return tuple(instance(*each) for each in enumerate(profiles, first))


def of(profile, count=1, **fields):
    return whole(count, mig_profile=profile, **fields)


def refusal(pool, asked):
    assert pool.place(asked) is None
    return str(pool.explain(asked, None))


def test_under_mixed_an_instance_goes_only_to_its_profile():
    pool = cluster(a=instances("a", "3g.40gb", "1g.10gb+me", "1g.10gb"))
    assert chosen(pool, request(of("1g.10gb"))) == [["a-2"]]
    assert chosen(pool, request(of("1g.10gb.me"))) == [["a-1"]]
    assert refusal(pool, request(whole())) == (
        "CardsInMigMode: asks 1 whole card. Every card is cut into MIG instances. Ask for "
        "nvidia.com/mig-1g.10gb (9.7 GiB), nvidia.com/mig-1g.10gb.me (9.7 GiB), "
        "nvidia.com/mig-3g.40gb (39.5 GiB), or have a node labelled nvidia.com/mig.config=all-disabled."
    )
    assert "which are not shared" in refusal(pool, request(share(1000)))
    assert refusal(pool, request(of("2g.20gb"))).startswith(
        "NoMatchingInstance: asks 1 2g.20gb MIG instance."
    )


def test_under_single_instances_are_asked_for_as_whole_cards():
    pool = cluster(a=instances("a", "1g.10gb", "1g.10gb", strategy=MigStrategy.SINGLE))
    assert chosen(pool, request(whole(2))) == [["a-0", "a-1"]]
    assert "Ask for nvidia.com/gpu (a 1g.10gb on a)" in refusal(pool, request(of("1g.10gb")))
    assert chosen(pool, request(share(1000))) is None


def test_a_profile_gets_no_plain_card():
    assert "No card is in MIG mode." in refusal(cluster(a=cards("a", H100_MIB)), request(of("7g.80gb")))


def test_one_pod_may_have_an_instance_and_a_share_and_name_its_cards():
    pool = cluster(a=cards("a", 16000) + instances("a", "1g.10gb", "1g.10gb", first=1))
    asked = request(of("1g.10gb", name="one"), share(1000), cards=CardFilter(excluded_uuids=("a-1",)))
    assert chosen(pool, asked) == [["a-2"], ["a-0"]]


def test_when_the_profile_is_taken_the_free_ones_are_named():
    pool = cluster(grant("a-0", 9984, 100, whole=True), a=instances("a", "1g.10gb", "3g.40gb"))
    assert refusal(pool, request(of("1g.10gb"))) == (
        "NoFreeInstance: asks 1 1g.10gb MIG instance. The most on one node that nobody uses is 0. "
        "Wait for a tenant to end, or ask for a free MIG instance: nvidia.com/mig-3g.40gb (39.5 GiB)."
    )


def test_cards_that_are_to_be_reshaped_take_no_pods():
    pool = cluster(a=tuple(map(NO_MARKS.put_on, instances("a", "1g.10gb", reshaping=True))))
    assert refusal(pool, request(of("1g.10gb"))).startswith("CardsReshaping")


@pytest.mark.parametrize(("profile", "part"), [("1g.10gb", 1 / 7), ("1g.20gb", 0.248), ("3g.40gb", 0.499)])
def test_an_instance_is_charged_its_part_of_the_card(profile, part):
    teams = Teams()
    teams.books.set_cards("a", instances("a", profile))
    charge = teams.books.charge_of(teams.admit("one", request(of(profile))))
    assert charge[H100].microcards / CARD == pytest.approx(part, abs=1e-3)
    assert charge[H100].memory_mib == SIZES_MIB[profile]


@pytest.mark.parametrize("strategy", MigStrategy)
def test_a_ceiling_of_half_a_card_allows_three_sevenths(strategy):
    teams, asked = Teams(), request(of("1g.10gb") if strategy is MigStrategy.MIXED else whole())
    teams.books.set_cards("a", instances("a", *["1g.10gb"] * 7, strategy=strategy))
    teams.quota("team", model="H100", ceiling=bound(0.5))
    assert [bool(teams.admit(f"pod-{n}", asked)) for n in range(4)] == [True, True, True, False]
    excess = teams.allotter.excess(teams.claim("more", request=asked), None)
    assert (
        excess.describe()
        == "needs 0.14 cards of H100, and GpuQuota gpus allows 0.5 cards, with 0.43 cards in use"
    )


def test_preemption_evicts_only_where_the_pod_could_then_run():
    teams = Teams()
    teams.books.set_cards("a", instances("a", "3g.40gb", "1g.10gb"))
    teams.books.set_cards("b", cards("b", 16000, pool=WHOLE))
    teams.books.set_cards("c", cards("c", 16000, pool=SHARED))
    teams.admit("large", request(of("3g.40gb")), priority=1)
    teams.admit("small", request(of("1g.10gb")), priority=5)
    # Each came before its node's label.
    teams.run("on-whole", "b-0", 16000, priority=6)
    teams.run("on-shared", "c-0", priority=7)
    assert teams.victims(request(of("1g.10gb"))) == {"small"}
    assert teams.victims(request(whole())) == {"on-whole"}
    assert teams.victims(request(share(1000))) == {"on-shared"}
    assert teams.victims(request(of("2g.20gb"))) is None


@pytest.mark.parametrize(
    ("labels", "is_whole"),
    [
        ({}, None),
        ({"gpupool.io/pool": "whole"}, True),
        ({"gpupool.io/pool": "shared", "ack.node.gpu.schedule": "default"}, False),
        ({"gpupool.io/pool": "any", "ack.node.gpu.schedule": "default"}, None),
        ({"ack.node.gpu.schedule": "newer"}, None),
        *(({"ack.node.gpu.schedule": each}, True) for each in ("default", "topology", "mig")),
        *(({"ack.node.gpu.schedule": each}, False) for each in ("cgpu", "core_mem", "share", "mps")),
    ],
)
def test_labels_set_the_pool(labels, is_whole):
    pool = Node(Metadata(labels=labels)).pool
    assert (pool and pool.whole) == is_whole


def test_refusals_name_the_label():
    assert refusal(cluster(a=cards("a", 16000, pool=SHARED)), request(whole())) == (
        "WrongNodePool: asks 1 whole card. Kept for shares: a (ack.node.gpu.schedule=cgpu). "
        "Ask for a share with gpupool.io/memory, or have the label changed."
    )
    # In a large pool, only a few nodes are read.
    full = {f"n{n}": cards(f"n{n}", 16000) for n in range(30)}
    kept = {node: cards(node, 16000, pool=WHOLE) for node in "ab"}
    pool = cluster(grant("a-0", 16000), *(grant(f"{node}-0", 15000) for node in full), **full, **kept)
    told = refusal(pool, request(share(8000)))
    assert told.startswith("InsufficientMemory")
    assert "Kept for whole cards: b (gpupool.io/pool=whole), where it would fit." in told


@pytest.mark.parametrize("marks", [NO_MARKS, Marks(pool=SHARED)])
def test_a_card_in_exclusive_process_mode_goes_only_whole(marks):
    pool = cluster(a=tuple(map(marks.put_on, cards("a", 16000, exclusive=True))))
    assert refusal(pool, request(share(1000))).endswith(
        "Kept for whole cards: a (exclusive-process compute mode). "
        "Ask for nvidia.com/gpu, or have `nvidia-smi -c DEFAULT` run there."
    )
    assert chosen(pool, request(whole()))


def test_a_share_on_a_node_now_kept_for_whole_cards_only_shrinks():
    held = grant("a-0", 4000)
    ledger = cluster(held, a=cards("a", 16000, pool=WHOLE)).ledger

    def resized(mib):
        return resize(ledger, SETTINGS, "holder-0", held, "main", WantedSize(memory_mib=mib))

    assert resized(2000) == grant("a-0", 2000)
    assert (resized(5000).code, WHOLE.label in resized(5000).detail) == ("WrongNodePool", True)


def test_compute_that_another_stack_promised_is_booked_until_its_pod_ends():
    guest = Guest(namespace="old", pod="p", pod_uid="u", container="c", memory_mib=100, compute_percent=70)
    pool = cluster(a=cards("a", 16000, unaccounted_mib=100, guests=(guest,)))
    assert chosen(pool, request(whole())) is None
    assert "the most unbooked compute is 30%" in refusal(pool, request(share(1000, 31)))
    pool.ledger.set_cards("a", cards("a", 16000))
    assert chosen(pool, request(whole()))


@pytest.mark.parametrize("seed", range(4))
def test_with_learnt_prices_a_pod_is_placed_whenever_some_node_would_take_it(seed):
    dice = random.Random(seed)

    def node(name):
        plain = cards(name, *[H100_MIB] * dice.randrange(3), model=H100)
        if pool := dice.choice([None, WHOLE, SHARED]):
            plain = tuple(replace(card, pool=pool) for card in plain)
        profiles = dice.choices(list(SIZES_MIB), k=dice.randrange(4))
        return plain + instances(name, *profiles, strategy=dice.choice(list(MigStrategy)), first=len(plain))

    def container(name, role):
        kinds = [
            whole(),
            whole(2),
            share(30000),
            share(9000, 40),
            of("1g.10gb"),
            of("3g.40gb"),
            of("1g.20gb", 2),
        ]
        return replace(dice.choice(kinds), container=name, role=role)

    pool = cluster(**{f"n{n}": node(f"n{n}") for n in range(24)})
    ledger = pool.ledger
    for name in list(ledger.nodes()):
        ledger.set_host(name, Host(64000, 256000))
    for number in range(80):
        first = [container("first", dice.choice(list(Role)))] if dice.random() < 0.3 else []
        asked = request(*first, container("main", Role.APP))
        pool.observe(asked, NO_HOST)
        if pool.prices_due:
            pool.adopt(solve_prices(pool.survey()))
        granted = pool.place(asked)
        assert bool(granted) == any(fit_on_node(ledger, asked, each, SETTINGS) for each in ledger.nodes())
        if not granted:
            assert pool.explain(asked, None).detail.endswith(".")
            continue
        ledger.hold(f"pod-{number}", granted)
        by_uuid = {card.uuid: card for card in ledger.cards(granted.node)}
        for wanted, given in zip(asked.containers, granted.containers, strict=True):
            for card in (by_uuid[each.uuid] for each in given.cards):
                if card.mig:
                    assert card.mig.resource == wanted.resource
                else:
                    assert not wanted.mig_profile
                    assert not card.pool or card.pool.whole == wanted.whole
