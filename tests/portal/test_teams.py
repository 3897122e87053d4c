"""Elastic shares, cordons and quotas in the API."""

import pytest

from gpupool.kube.quotas import GPU_QUOTAS
from tests.portal.simulated_pool import teams
from tests.portal.stand_in import StandIn
from tests.portal.test_api import measured
from tests.support.waiting import until


@pytest.fixture
def stand_in():
    return StandIn(teams())


async def test_reserved_and_elastic_are_summed_apart(ask):
    await measured(ask)
    totals = (await ask("/overview"))["totals"]
    assert (totals["booked_memory_mib"], totals["elastic_memory_mib"]) == (4000, 24000)
    assert totals["elastic_states"] == {"active": 1, "idle": 1, "parked": 1, "waiting": 1, "unknown": 0}
    assert {state for state, count in totals["states"].items() if count} == {"shared", "free", "cordoned"}
    holding = (await ask("/namespaces/research"))["namespace"]["holding"]
    expected = {
        "memory_mib": 24000,
        "elastic_memory_mib": 24000,
        "memory_unused_mib": 2000,
        "waiting_shares": 1,
    }
    assert holding.items() >= expected.items()


async def test_a_cordoned_card_is_neither_free_nor_faulty_and_a_released_one_is_not_idle(ask, stand_in):
    stand_in.pool.add_node("node2", cards=1)
    stand_in.pool.add_tenant("asleep", "node2", 0, (9000, 50), (0, 0), state="idle")
    await measured(ask)
    for query, expected in {
        "show=free": ["node1 2"],
        "show=cordoned": ["node1 1"],
        "show=attention": ["node1 0"],
        "show=waiting": ["node1 0"],
        "show=elastic": ["node1 0", "node2 0"],
        "q=parked": ["node1 0"],
        "show=idle": [],
    }.items():
        cards = (await ask(f"/overview?{query}"))["cards"]
        assert [f"{card['node']} {card['index']}" for card in cards] == expected, query


async def test_quotas_stand_with_their_namespace_and_stay_current(ask, stand_in):
    async def quotas():
        return {each["name"]: each["quotas"] for each in (await ask("/namespaces"))["namespaces"]}

    found = await until(lambda: read(quotas))
    (research,), (newcomers,) = found["research"], found["newcomers"]
    assert research["ceiling"] == {"cards": 2, "memory_mib": 32768, "compute_percent": None}
    assert (research["used"]["cards"], research["borrowed"]["cards"], research["pending_pods"]) == (
        1.53,
        0.53,
        1,
    )
    assert (newcomers["model"], newcomers["used"], newcomers["pending_pods"]) == ("T4", None, None)
    assert found["serving"] == []

    await until(lambda: stand_in.watchers[GPU_QUOTAS])
    stand_in.announce(GPU_QUOTAS, stand_in.pool.quotas[1], "DELETED")

    async def gone():
        return "newcomers" not in await quotas()

    await until(gone)
    await ask("/namespaces/newcomers", 404)


async def read(quotas):
    found = await quotas()
    return found["research"] is not None and found


async def test_without_the_crd_there_are_no_quotas(ask, stand_in):
    stand_in.pool.quotas = None

    async def none_found():
        return (await ask("/namespaces/research"))["namespace"]["quotas"] == []

    await until(none_found)


async def test_quotas_that_cannot_be_read_are_unknown_and_hold_up_nothing(ask, stand_in):
    stand_in.pool.quotas = [{"spec": "nonsense"}]
    assert (await ask("/namespaces/research"))["namespace"]["quotas"] is None
