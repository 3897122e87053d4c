"""The table of offers against a plain search of every node, on random pools that change."""

import random

import pytest
from msgspec.structs import replace

from gpupool.model.host import Host
from gpupool.model.request import CardFilter, Policy, Role
from gpupool.scheduling.node_search import fit_on_node
from gpupool.scheduling.pricing.prices import solve_prices
from gpupool.scheduling.refusals.refusal import explain
from gpupool.scheduling.settings import PlacementSettings
from tests.scheduling.pools import cluster
from tests.support.builders import cards, request, share, whole

NAMES = [f"n{number}" for number in range(30)]
MODELS = {14972: "Tesla T4", 22593: "NVIDIA A10", 81090: "NVIDIA H100"}


def some_cards(chance, node):
    sizes = [chance.choice(list(MODELS))] * chance.choice([0, 1, 2, 4]) + chance.choice([[], [], [], [22593]])
    return tuple(
        replace(
            card,
            model=MODELS[card.memory_mib],
            healthy=chance.random() > 0.05,
            unaccounted_mib=chance.choice([0] * 8 + [64, 5000]),
            numa_node=card.index // 2,
        )
        for card in cards(node, *sizes)
    )


def some_request(chance, elastic_part):
    def container(number, role):
        fields = {"name": f"c{number}", "role": role, "gpus": chance.choice([1, 1, 1, 2, 3])}
        compute = chance.choice([None, 5, 30, 50, 96])
        percent = chance.choice([12.5, 33.3, 50, 100])
        sized = [
            share(chance.randint(1, 30000), compute, **fields),
            share(None, compute, memory_percent=percent, **fields),
        ]
        return chance.choice([whole(**fields), *sized, *sized])

    roles = chance.choice([[Role.APP]] * 4 + [[Role.APP] * 2, [Role.INIT, Role.APP], [Role.INIT]])
    uuids = tuple(f"{chance.choice(NAMES)}-0" for _ in range(3))
    special = [{"models": ("T4",)}, {"uuids": uuids}, {"excluded_uuids": uuids}, {"same_numa_node": True}]
    wanted = CardFilter(**chance.choice(special + [{}] * 6))
    containers = (container(*each) for each in enumerate(roles))
    policy, elastic = chance.choice([None, None, *Policy]), chance.random() < elastic_part
    return request(*containers, cards=wanted, node_policy=policy, elastic=elastic)


@pytest.mark.parametrize(
    ("seed", "elastic_part", "ratio"), [(0, 0, 2), (1, 0, 2), (2, 0.5, 2), (3, 0.5, 1.35), (4, 0.9, 3)]
)
def test_a_request_is_refused_only_if_no_node_fits_and_for_the_same_reason(seed, elastic_part, ratio):
    chance = random.Random(seed)
    pool = cluster(
        settings=PlacementSettings(oversubscription_ratio=ratio),
        **{node: some_cards(chance, node) for node in NAMES},
    )
    ledger, held, refusals = pool.ledger, [], 0
    for number in range(250):
        if number % 10 == 0:
            ledger.set_cards(node := chance.choice(NAMES), some_cards(chance, node))
            ledger.set_host(chance.choice(NAMES), Host(chance.choice([4000, 64000]), 8000))
            pool.closed = {chance.choice(NAMES): "it is closed"}
        if held and chance.random() < 0.3:
            ledger.release(held.pop(chance.randrange(len(held))))
        asked, offered = some_request(chance, elastic_part), chance.sample(NAMES, chance.choice([3, 25, 30]))
        pool.observe(asked, host := chance.choice([Host(), Host(chance.randint(0, 9000), 1000)]))
        if number % 50 == 0:
            pool.adopt(solve_prices(pool.survey()))
        open_nodes = sorted(set(offered) - pool.closed.keys())
        fitting = {node for node in open_nodes if fit_on_node(ledger, asked, node, pool.settings)}
        assert pool.alternatives(asked, host, offered).keys() == fitting
        if granted := pool.place(asked, host, offered):
            assert granted.node in fitting
            ledger.hold(str(number), granted)
            ledger.hold_host(str(number), granted.node, host)
            held.append(str(number))
            continue
        assert not fitting
        refusals += 1
        closed = {node: why for node, why in pool.closed.items() if node in offered}
        told, full = pool.explain(asked, offered), explain(ledger, asked, open_nodes, closed, pool.settings)
        assert told.code == full.code
        # The witnesses are picked without regard to UUIDs, so the roomiest may have an excluded card.
        if not asked.cards.excluded_uuids:
            assert (
                told.detail.replace(", elastic,", "").split(", on ")[0][:60]
                == full.detail.replace(", elastic,", "").split(", on ")[0][:60]
            )
    assert refusals > 50
