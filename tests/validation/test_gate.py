"""The gate, with the real controller on a cluster in memory."""

import msgspec

from gpupool.kube.nodes import Node
from gpupool.picture.readiness import COMPONENT_LABEL, VALIDATED_LABEL, VALIDATOR
from tests.controller.scenes import CARD, HALF, HIGH, full
from tests.controller.stage import Stage

AS_VALIDATOR = {COMPONENT_LABEL: VALIDATOR}
SYSTEM = Stage.settings.namespace


def label(stage, node, validated, **others):
    stage.nodes[node]["metadata"]["labels"] |= {VALIDATED_LABEL: validated, **others}
    stage.term.pool.node_changed(msgspec.convert(stage.nodes[node], Node))


async def test_a_pod_waits_for_validation_and_is_then_woken():
    stage = await Stage(a=1).lead()
    label(stage, "a", "false")
    stage.add("tenant", HALF)
    await stage.settle()
    assert not stage.bound()
    assert "a (it has not passed validation" in stage.refusals["tenant"].detail
    label(stage, "a", "true")
    await stage.settle()
    assert stage.bound() == {"tenant"}


async def test_only_a_validator_in_the_release_s_namespace_gets_through():
    stage = await Stage(a=2).lead()
    label(stage, "a", "false")
    stage.add("impostor", HALF, labels=AS_VALIDATOR)
    stage.add("unlabelled", HALF, namespace=SYSTEM)
    stage.add("validator", HALF, namespace=SYSTEM, labels=AS_VALIDATOR)
    stage.add_gang("gang", 2, HALF)
    await stage.settle()
    stage.add("later", HALF)
    await stage.settle()
    assert stage.bound() == {"validator"}


async def test_a_validator_waits_for_room_and_nobody_preempts_on_a_closed_node():
    stage = await full(a=1)
    label(stage, "a", "false")
    stage.add("urgent", CARD, **HIGH)
    stage.add("validator", HALF, namespace=SYSTEM, labels=AS_VALIDATOR, preemptionPolicy="Never")
    await stage.settle()
    assert not stage.evicted
    assert stage.refusals["validator"].code == "InsufficientMemory"
    stage.end("low-0")
    await stage.settle()
    assert stage.bound() == {"validator"}


async def test_a_node_that_closes_after_the_filter_is_not_bound_to():
    stage = await Stage(a=1).lead()
    stage.add("tenant", HALF)
    assert stage.term.filter(stage.pod("tenant"), ["a"]) == ["a"]
    label(stage, "a", "false", **{"gpupool.io/stage": "Upgrade"})
    assert "being upgraded" in stage.term.pool.obstacle(stage.term.pool.reservations["uid-tenant"].grant)


async def test_a_node_with_no_driver_is_not_blamed_on_its_agent():
    stage = await Stage(a=1).lead()
    label(stage, "a", "false", **{"gpupool.io/stage": "Driver"})
    assert "its driver is not running" in stage.term.pool.readiness.why_no_agent("a")
    label(stage, "a", "false", **{"gpupool.io/stage": "Agent"})
    assert stage.term.pool.readiness.why_no_agent("a") == "its agent is not serving"


async def test_other_nodes_serve_meanwhile():
    stage = await Stage(a=1, b=1).lead()
    label(stage, "a", "false")
    for name in ("first", "second", "third"):
        stage.add(name, HALF)
    await stage.settle()
    assert [stage.pods[name]["spec"]["nodeName"] for name in stage.bound()] == ["b", "b"]
