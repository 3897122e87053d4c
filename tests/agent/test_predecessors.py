"""A container starts only when no deleted pod is in its memory, or in that of a neighbour."""

import asyncio
import os
import time
from types import SimpleNamespace

import pytest

from gpupool.agent.accounting.census import Holder
from gpupool.agent.containers.tenants import Tenant, TenantStore
from gpupool.agent.device_plugin import predecessors
from gpupool.errors import GpupoolError
from tests.support.builders import container_grant, pod


class Node:
    """One card of 1000 MiB, on which `old` was granted 600 and holds it."""

    def __init__(self, folder):
        self.store, self.pods, self.held_mib = TenantStore(folder), {}, {"old": 600}
        machine = SimpleNamespace(facts={"a": SimpleNamespace(usable_mib=1000)})
        self.turns = {}
        self.gate = predecessors.Predecessors(machine, self.store, self.pods, lambda: self.turns, self.look)
        self.serve("old", 600)

    def serve(self, uid, mib, slot=None, watched=True, **fields):
        grant = container_grant("a", mib, **fields)
        self.store.add(Tenant(uid=uid, namespace="team", pod=uid, grant=grant, device_ids=(slot or uid,)))
        if watched:
            self.pods[uid] = pod(uid, uid=uid)

    def lend(self, uid, mib):
        self.serve(uid, mib, elastic=True)
        self.turns[uid, "main"] = SimpleNamespace(held={"a": mib})

    def look(self):
        self.gate.observe(
            time.monotonic(), {"a": [Holder(1, mib, uid) for uid, mib in self.held_mib.items()]}
        )

    def starts(self, slot):
        try:
            asyncio.run(self.gate.wait([slot]))
        except GpupoolError:
            return False
        return True


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(predecessors, "WAIT_S", 0.02)
    monkeypatch.setattr(predecessors, "POLL_S", 0.001)
    return Node(tmp_path)


def test_successors_that_fit_one_at_a_time_do_not_all_start(node):
    del node.pods["old"]
    node.serve("first", 400)
    node.serve("second", 400)
    assert node.starts("first")
    assert not node.starts("second")
    node.held_mib.clear()
    assert node.starts("second")


def test_a_container_waits_for_a_watch_that_has_missed_the_deletion(node):
    node.serve("new", 600, slot="old", watched=False)
    assert not node.starts("old")
    node.pods["new"] = node.pods.pop("old")
    node.held_mib.clear()
    assert node.starts("old")


def test_what_a_deleted_pod_took_since_the_last_look_counts(node):
    node.gate.observe(time.monotonic(), {})
    del node.pods["old"]
    node.serve("new", 600)
    assert not node.starts("new")


def test_a_container_with_room_beside_all_that_was_served_needs_no_watch(node):
    node.serve("new", 400, watched=False)
    assert node.starts("new")


def test_an_elastic_container_is_left_to_wait_for_its_turn(node):
    del node.pods["old"]
    node.serve("new", 600, elastic=True)
    assert node.starts("new")


@pytest.mark.parametrize("neighbour_is_earlier", [True, False])
def test_an_elastic_neighbours_turn_is_no_room_for_a_successor(node, neighbour_is_earlier):
    del node.pods["old"]
    steps = [lambda: node.lend("neighbour", 400), lambda: node.serve("new", 400)]
    for step in steps if neighbour_is_earlier else reversed(steps):
        step()
    assert not node.starts("new")
    node.turns["neighbour", "main"].held = {}
    assert node.starts("new")


def test_a_deleted_elastic_pod_counts_for_its_memory_and_not_for_its_turn_as_well(node):
    node.lend("gone", 200)
    node.held_mib["gone"] = 200
    del node.pods["gone"]
    node.serve("new", 200)
    assert node.starts("new")


def test_a_restarted_agent_knows_in_which_order_it_served(node, tmp_path):
    names = ["old", *"mzakq"]
    for name in names[1:]:
        node.serve(name, 1)
    for moment, tenant in enumerate(node.store):
        os.utime(node.store.folder(tenant) / "tenant.json", (moment, moment))
    assert [tenant.uid for tenant in TenantStore(tmp_path)] == names
