"""Preemption in the controller: the failures and restarts that a real cluster seldom shows."""

from datetime import UTC, datetime

import msgspec
import pytest

from gpupool.kube.gpu_nodes import GpuNode, GpuNodeStatus
from gpupool.kube.leases import Lease, LeaseSpec
from gpupool.kube.nodes import Node
from gpupool.kube.objects import Metadata
from gpupool.model.enforcement import Layer, TenantState
from gpupool.model.names import CORDON_ANNOTATION
from tests.controller.scenes import CARD, HALF, HIGH, LOCAL, REQUIRED, VOLUME, WEB, full
from tests.controller.stage import Stage
from tests.support.builders import cards, request, share


async def test_room_is_held_through_a_restart_against_a_borrower_of_higher_priority():
    stage = await full(a=1)
    stage.set_quota("owner", guarantee={"cards": 1})
    stage.add("owner", CARD, namespace="owner")
    await stage.settle(victims_end=False)
    assert stage.pods["owner"]["status"]["nominatedNodeName"] == "a"
    stage.add("replacement", CARD, **HIGH)
    await stage.lead()
    await stage.settle()
    assert (stage.bound(), stage.evicted) == ({"owner"}, ["low-0"])


async def test_a_more_urgent_pod_takes_over_held_room_with_no_more_evictions():
    stage = await full(a=2)
    stage.add("middling", CARD, priority=10)
    await stage.settle(victims_end=False)
    stage.pods["middling"]["spec"]["preemptionPolicy"] = "Never"
    stage.touch("middling")
    stage.add("urgent", CARD, **HIGH)
    await stage.settle()
    assert len(stage.evicted) == 1
    assert "urgent" in stage.bound()
    assert "nominatedNodeName" not in stage.pods["middling"]["status"]


async def test_a_victim_that_never_ends_is_given_up_for_another():
    stage = await full(a=1, b=1)
    stage.add("urgent", CARD, **HIGH)
    await stage.settle(victims_end=False)
    await stage.step(59)
    await stage.settle(victims_end=False)
    assert len(stage.evicted) == 1
    await stage.step(2)
    await stage.settle(victims_end=False)
    stage.end(stage.evicted[1])
    await stage.settle(victims_end=False)
    assert "urgent" in stage.bound()


@pytest.mark.parametrize(("away_s", "evictions"), [(10, 1), (25, 2)])
async def test_an_agents_restart_costs_no_more_victims_but_its_absence_does(away_s, evictions):
    stage = await full(a=1, b=1)
    stage.add("urgent", CARD, **HIGH)
    await stage.settle(victims_end=False)
    node, agents = Metadata(name=stage.pods["urgent"]["status"]["nominatedNodeName"]), stage.term.pool.agents
    agents.changed(Lease(node))
    await stage.settle()
    await stage.step(away_s)
    await stage.settle()
    agents.changed(Lease(node, LeaseSpec(node.name, 10**9, datetime.now(UTC))))
    await stage.settle()
    assert ("urgent" in stage.bound(), len(stage.evicted)) == (True, evictions)


async def test_an_eviction_refused_at_the_last_moment_spares_the_other_victims():
    stage = await Stage(a=1).lead()
    stage.set_budget("team", "web", 1)
    stage.add("plain", HALF)
    stage.add("guarded", HALF, labels={"app": "web"})
    await stage.settle()
    stage.unevictable.add("guarded")
    stage.add("urgent", CARD, **HIGH)
    await stage.settle()
    assert (stage.evicted, bool(stage.term.pool.holds)) == ([], False)
    stage.unevictable.clear()
    await stage.step(11)
    await stage.settle()
    assert stage.bound() == {"urgent"}


async def test_a_deposed_leader_evicts_nobody():
    stage = await full(a=1)
    stage.add("urgent", CARD, **HIGH)
    await stage.schedule()
    old = stage.term
    await stage.lead()
    await old.preemptor.look()
    assert stage.evicted == []


async def test_nobody_is_evicted_for_a_pod_that_kube_scheduler_refuses_for_its_own_reasons():
    stage = await full(a=1)
    stage.unwelcome.add("urgent")
    stage.add("urgent", CARD, **HIGH)
    await stage.settle()
    assert stage.evicted == []


async def test_a_preemptor_that_does_not_come_gives_the_room_back_and_leaves_the_node_alone_for_a_while():
    stage = await full(a=1)
    stage.add("urgent", CARD, **HIGH)
    await stage.settle(victims_end=False)
    stage.unwelcome.add("urgent")
    stage.add("next", CARD)
    await stage.settle()
    await stage.step(11)
    await stage.settle()
    assert ("urgent", "RoomGivenUp") in stage.events
    stage.unwelcome.clear()
    stage.touch("urgent")
    for seconds, running in [(100, "next"), (30, "urgent")]:
        await stage.step(seconds)
        await stage.settle()
        assert stage.bound() == {running}


async def test_a_long_grace_period_holds_up_no_preemptor():
    stage = await Stage(a=3).lead()
    stage.add("quick", CARD, priority=1)
    for name in ("slow", "deleted"):
        stage.add(name, CARD, priority=1 if name == "slow" else 0, terminationGracePeriodSeconds=10**8)
    await stage.settle()
    stage.delete("deleted", 10**8)
    for name in ("first", "second", "third"):
        stage.add(name, CARD, **HIGH)
        await stage.settle(victims_end=False)
    assert stage.evicted == ["quick", "slow"]
    assert stage.pod("slow").metadata.deletion_grace_period_seconds == 600


@pytest.mark.parametrize("size", [1, 2])
async def test_held_room_is_left_for_room_that_comes_free_sooner(size):
    stage = await full(a=2)
    stage.cards["b"], stage.nodes["b"] = (
        cards("b", 16000, 16000),
        stage.nodes["a"] | {"metadata": {"name": "b"}},
    )
    closed = {"metadata": {"name": "b", "annotations": {CORDON_ANNOTATION: "b-0,b-1"}}}
    await stage.lead()
    stage.term.pool.node_changed(msgspec.convert(stage.nodes["b"] | closed, Node))
    stage.add_gang("job", size, CARD, **HIGH)
    await stage.settle(victims_end=False)
    assert len(stage.leaving()) == size
    stage.term.pool.node_changed(msgspec.convert(stage.nodes["b"], Node))
    await stage.settle(victims_end=False)
    assert [stage.pod(f"job-{number}").spec.node_name for number in range(size)] == ["b"] * size


async def test_a_pod_is_told_which_disruption_budget_is_in_its_way():
    stage = await Stage(a=1).lead()
    stage.set_budget("team", "web", 0)
    stage.add("guarded", CARD, labels={"app": "web"})
    await stage.settle()
    stage.add("urgent", CARD, **HIGH)
    await stage.settle()
    await stage.step(20)
    assert stage.events.count(("urgent", "PreemptionBlocked")) == 1


@pytest.mark.parametrize(
    ("rival", "evicts"),
    [
        ({"cpu": 6}, False),
        ({"cpu": 2}, True),
        ({"cpu": 6, "told": "its volume is missing"}, True),
        ({"cpu": 6, "nodeSelector": {"zone": "far"}}, True),
    ],
)
async def test_nobody_is_evicted_for_cpu_that_another_schedulers_pod_would_take(rival, evicts):
    stage = await Stage(a=1).lead()
    stage.add("low", CARD, cpu=8)
    await stage.settle()
    stage.add_cpu_pod("rival", **rival)
    stage.add("urgent", CARD, cpu=4, **HIGH)
    await stage.settle()
    assert (bool(stage.evicted), ("urgent", "PreemptionBlocked") in stage.events) == (evicts, not evicts)
    await stage.step(3)
    stage.end("rival")
    await stage.step(3)
    assert stage.evicted == ["low"]


@pytest.mark.parametrize("rival_is_bound", [True, False])
async def test_a_preemptor_does_not_race_a_late_rival_to_the_kubelet(rival_is_bound):
    stage = await Stage(a=1).lead()
    stage.add("low", CARD, cpu=8)
    await stage.settle()
    stage.add("urgent", CARD, cpu=4, **HIGH)
    await stage.settle(victims_end=False)
    stage.add_cpu_pod("rival", cpu=6)
    await stage.settle()
    assert not stage.bound()
    if rival_is_bound:
        stage.pods["rival"]["spec"]["nodeName"] = "a"
        stage.touch("rival")
    await stage.step(2)
    await stage.settle()
    assert stage.bound() == {"rival" if rival_is_bound else "urgent"}


async def test_a_budget_does_not_shield_a_pod_that_never_started():
    stage = await Stage(a=1).lead()
    stage.set_budget("team", "web", 0)
    stage.add("stuck", CARD, labels={"app": "web"})
    await stage.settle()
    stage.pods["stuck"]["status"] = {}
    stage.touch("stuck")
    stage.add("urgent", CARD, **HIGH)
    await stage.settle()
    assert stage.bound() == {"urgent"}


@pytest.mark.parametrize(
    ("spec", "neighbour", "objects", "evicted"),
    [
        ({}, {}, {}, ["on-a"]),
        ({"nodeSelector": {"kubernetes.io/hostname": "b"}}, {}, {}, ["on-b"]),
        ({"affinity": {"nodeAffinity": {REQUIRED: LOCAL}}}, {}, {}, ["on-b"]),
        ({"affinity": {"podAntiAffinity": {REQUIRED: [WEB]}}}, {}, {}, ["on-b"]),
        ({"labels": {"app": "web"}}, {"affinity": {"podAntiAffinity": {REQUIRED: [WEB]}}}, {}, ["on-b"]),
        (
            {
                "labels": {"app": "web"},
                "topologySpreadConstraints": [WEB | {"whenUnsatisfiable": "DoNotSchedule"}],
            },
            {},
            {},
            ["on-b"],
        ),
        (
            VOLUME,
            {},
            {"data": {"spec": {"volumeName": "pv"}}, "pv": {"spec": {"nodeAffinity": {"required": LOCAL}}}},
            ["on-b"],
        ),
        (VOLUME, {}, {"data": {"spec": {}}}, []),
        (
            VOLUME,
            {},
            {"data": {"spec": {"volumeName": "pv", "accessModes": ["ReadWriteOncePod"]}}, "pv": {}},
            [],
        ),
        (VOLUME, {}, {}, []),
        ({"preemptionPolicy": "Never"}, {}, {}, []),
        ({"schedulingGates": [{}]}, {}, {}, []),
    ],
)
async def test_on_nodes_short_of_cpu_victims_go_only_where_the_pod_could_run(
    spec, neighbour, objects, evicted
):
    stage = await Stage(a=1, b=1).lead()
    stage.others = objects
    stage.add_cpu_pod("web", labels={"app": "web"}, nodeName="a", **neighbour)
    for node, priority in [("a", 1), ("b", 2)]:
        stage.add(f"on-{node}", CARD, cpu=8, priority=priority)
        stage.term.filter(stage.pod(f"on-{node}"), [node])
        await stage.term.binder.bind(stage.pod(f"on-{node}").metadata, node)
    stage.add("urgent", CARD, cpu=4, **HIGH, **spec)
    await stage.step()
    assert stage.evicted == evicted


@pytest.mark.parametrize(
    ("node", "tolerations", "evicts"),
    [
        ({"spec": {"unschedulable": True}}, [], False),
        (
            {"spec": {"taints": [{"key": "team", "value": "x", "effect": "NoSchedule"}]}},
            [{"key": "team", "value": "y"}],
            False,
        ),
        (
            {"spec": {"taints": [{"key": "team", "value": "x", "effect": "NoSchedule"}]}},
            [{"operator": "Exists"}],
            True,
        ),
        ({"metadata": {"name": "a", "annotations": {CORDON_ANNOTATION: "a-0"}}}, [], False),
    ],
)
async def test_taints_and_cordons_keep_victims_safe(node, tolerations, evicts):
    stage = await full(a=1)
    stage.nodes["a"] |= node
    stage.term.pool.node_changed(msgspec.convert(stage.nodes["a"], Node))
    stage.add("urgent", CARD, cpu=8, tolerations=tolerations, **HIGH)
    await stage.step()
    assert bool(stage.evicted) == evicts


async def test_an_agent_can_have_only_an_elastic_pod_of_its_own_node_make_way():
    stage = await Stage(a=1).lead()
    stage.add("reserved", HALF)
    stage.add("elastic", request(share(8000), elastic=True))
    await stage.settle()
    states = tuple(
        TenantState(
            pod_uid=f"uid-{name}", container="main", layer=Layer.SHIM, must_leave="a reserved pod starts"
        )
        for name in stage.pods
    )
    for node, evicted in [("b", []), ("a", ["elastic"])]:
        stage.term.evictor.cards_changed(GpuNode(Metadata(name=node), GpuNodeStatus(tenants=states)))
        await stage.term.evictor.evict_all()
        assert stage.evicted == evicted


async def test_a_preemptor_gets_past_many_nodes_that_fail_its_checks():
    stage = await full(**{f"n{number:02}": 1 for number in range(30)})
    dearest = stage.pod("low-0").spec.node_name
    stage.pods["low-0"]["spec"]["priority"] = 50
    stage.touch("low-0")
    stage.nodes[dearest]["status"]["allocatable"]["example.com/rdma"] = "1"
    stage.add("urgent", CARD, **HIGH)
    stage.pods["urgent"]["spec"]["containers"][0]["resources"]["requests"]["example.com/rdma"] = "1"
    for _ in range(4):
        await stage.step(3)
    assert stage.evicted == ["low-0"]


async def test_a_node_that_failed_a_check_is_tried_again_while_the_bid_goes_on_failing():
    stage = await full(a=1, b=1)
    stage.others = {
        "data": {"spec": {"volumeName": "pv"}},
        "pv": {"spec": {"nodeAffinity": {"required": LOCAL}}},
    }
    stage.add("urgent", CARD, **HIGH, **VOLUME)
    stage.pods["urgent"]["spec"]["containers"][0]["resources"]["requests"]["example.com/rdma"] = "1"
    await stage.step()
    stage.nodes["b"]["status"]["allocatable"]["example.com/rdma"] = "1"
    for _ in range(11):
        await stage.step(3)
    assert [stage.pod(name).spec.node_name for name in stage.evicted] == ["b"]


async def test_a_successor_takes_back_a_nomination_that_no_longer_holds():
    stage = await full(a=1)
    stage.add("left-over", CARD, status={"nominatedNodeName": "a"})
    await stage.lead()
    await stage.settle()
    assert "nominatedNodeName" not in stage.pods["left-over"]["status"]
