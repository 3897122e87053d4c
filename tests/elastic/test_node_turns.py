"""A reserved container's start, when the kubelet is ahead of what the agent has seen."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gpupool.agent.containers.tenants import Tenant, TenantStore
from gpupool.agent.elastic import node_turns
from gpupool.agent.elastic.journal import Journal
from gpupool.agent.settings import AgentSettings
from gpupool.errors import GpupoolError
from gpupool.model.grant import Grant
from tests.support.builders import container_grant, pod


class Node:
    """An agent that has just started. Its predecessor gave an elastic tenant 600 of card a's 1000 MiB."""

    def __init__(self, folder):
        self.store, self.pods = TenantStore(folder), SimpleNamespace(with_cards={})
        self.serve("elastic", replace(container_grant("a", 600), elastic=True))
        Journal(folder / "turns.json").write({("elastic", "main"): {"a": 600}})
        machine = SimpleNamespace(driver=SimpleNamespace(version="580.1"), readings={})
        settings = AgentSettings(state_dir=str(folder))
        self.turns = node_turns.NodeTurns(settings, machine, self.store, self.pods, None, lambda: None)

    def serve(self, name, grant):
        tenant = Tenant(uid=name, namespace="n", pod=name, grant=grant, device_ids=(name,))
        self.store.add(tenant)
        (self.store.folder(tenant) / "limits").mkdir()

    def see(self, *names):
        self.pods.with_cards = {
            each.uid: pod(each.pod, uid=each.uid, granted=Grant(node="n", containers=(each.grant,)))
            for each in self.store
            if each.uid in names
        }
        cards = [SimpleNamespace(uuid=uuid, memory_mib=1000, unaccounted_mib=0) for uuid in "ab"]
        self.turns.observe(time.monotonic(), cards, {})


@pytest.fixture
async def node(tmp_path):
    node = Node(tmp_path)
    yield node
    node.see()


@pytest.mark.parametrize("seen", [None, ["elastic"], ["elastic", "reserved"]])
async def test_it_is_held_back_whatever_the_watch_has_shown(node, monkeypatch, seen):
    monkeypatch.setattr(node_turns, "WAY_WAIT_S", 0)
    node.serve("reserved", container_grant("a", 500))
    if seen:
        node.see(*seen)
    with pytest.raises(GpupoolError, match="ElasticTenantsMakingWay"):
        await node.turns.wait_for_way(["reserved"])


async def test_it_starts_once_there_is_room_and_at_once_on_another_card(node):
    node.serve("reserved", container_grant("a", 500))
    node.serve("elsewhere", container_grant("b", 500))
    await node.turns.wait_for_way(["elsewhere"])
    start = asyncio.create_task(node.turns.wait_for_way(["reserved"]))
    node.see("elastic", "reserved")
    await start
    assert not node.turns.arbiter.standings["elastic", "main"].held
