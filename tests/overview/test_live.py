import asyncio
import time

import pytest
from aiohttp import web

from gpupool.kube.gpu_nodes import GPU_NODES
from gpupool.kube.pods import PODS
from gpupool.overview import live
from gpupool.overview.agents import MAX_USAGE_BYTES, directly
from gpupool.overview.totals import totals_of
from gpupool.service import background
from tests.portal.simulated_pool import SYSTEM, four_cards
from tests.portal.stand_in import StandIn, agent_session, api_client
from tests.support.builders import Clock
from tests.support.waiting import until


@pytest.fixture
def stand_in():
    return StandIn(four_cards())


@pytest.fixture
def clock():
    return Clock(time.time())


@pytest.fixture
async def view(stand_in, clock, monkeypatch):
    monkeypatch.setattr(live, "SHORTEST_ROUND_S", 0.05)
    async with stand_in.serving() as port, api_client(port) as api, agent_session() as session:
        view = live.LiveView(api, SYSTEM, directly(session, port), clock)
        async with background(view.run()):
            await until(lambda: view.measured.is_set() and stand_in.watchers[PODS])
            yield view


async def test_a_pod_is_followed_from_pending_to_gone(view, stand_in):
    pod = stand_in.pool.add_pending("new")
    stand_in.announce(PODS, pod)
    await until(lambda: len(view.pending()) == 2)
    bound = stand_in.pool.add_tenant("new", "node1", 1, (1000, 10), (500, 5))
    stand_in.pool.usages["node1"]["cards"][1]["tenants"][0]["pod_uid"] = pod["metadata"]["uid"]
    bound["metadata"]["uid"] = pod["metadata"]["uid"]
    stand_in.announce(PODS, bound)
    await until(lambda: [tenant.memory_used_mib for tenant in view.node("node1").cards[1].tenants] == [500])
    assert len(view.pending()) == 1
    stand_in.announce(PODS, bound, "DELETED")
    await until(lambda: view.node("node1").cards[1].mode == "free")


async def test_pods_on_a_deleted_node_are_noted(view, stand_in):
    await until(lambda: stand_in.watchers[GPU_NODES])
    stand_in.announce(GPU_NODES, stand_in.pool.nodes["node1"], "DELETED")
    await until(lambda: not view.node("node1").cards)
    assert "which node1 no longer lists" in (await view.report()).notes[0]


async def _hang():
    await asyncio.Future()


def _answer(**options):
    async def answer():
        return web.Response(**options)

    return answer


def _card(**figures):
    return {"node": "node1", "cards": [{"uuid": "a", "mode": "free", **figures}]}


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (_hang, "did not answer"),
        (_answer(status=404), "404"),
        (_answer(status=302, headers={"Location": "/usage"}), "not a valid"),
        (_answer(body=b"<html>"), "not a valid"),
        (_answer(body=b" " * (MAX_USAGE_BYTES + 1)), "is over"),
        (_answer(body=b'{"x": ' + b"[" * 500_000), "not a valid NodeUsage"),
        (_card(compute_used_percent=1e308), "impossible"),
        (_card(memory_used_mib=-1), "impossible"),
        ({"version": 2}, "upgrade gpupool"),
        ({"node": "node2"}, "answers for node2"),
    ],
)
async def test_use_turns_unknown_once_an_agents_last_answer_is_stale(
    view, stand_in, clock, monkeypatch, answer, said
):
    monkeypatch.setattr(live, "USAGE_TIMEOUT_S", 0.5)
    stand_in.pool.usages["node1"] = answer
    await until(lambda: said in "".join(view.troubles()))
    assert view.node("node1").cards[0].memory_used_mib == 7024
    clock.now += 60
    cards = view.node("node1").cards
    assert [tenant.memory_used_mib for tenant in cards[0].tenants] == [None, None]
    assert (totals_of(cards).memory_used_mib, totals_of(cards).unmeasured_cards) == (None, 2)
    await until(lambda: view.node("node2").cards[1].memory_used_mib == 20000)


async def test_nothing_is_called_healthy_while_its_agent_or_the_api_server_is_silent(view, stand_in):
    stand_in.pool.silent.add("node2")
    await until(lambda: not view.node("node2").serving)
    card = view.node("node2").cards[0]
    assert (card.healthy, card.memory_used_mib, card.unaccounted) == (None, None, ())
    stand_in.down = True
    await until(lambda: view.node("node1").cards[0].healthy is None)
    (note,) = (await view.report()).notes
    assert "API server does not answer" in note
    stand_in.down = False
    await until(lambda: view.node("node1").serving and not view.troubles())
    assert (await view.report()).notes == ["node2 takes no GPU pods: its agent is silent"]
