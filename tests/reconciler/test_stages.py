"""Discovery, and who provides what, in a cluster in memory."""

import msgspec
import pytest

from gpupool.bringup.planning.discovery import MAX_PROBES, probe_name
from gpupool.bringup.state.objects import ClusterPolicySpec
from gpupool.bringup.state.record import HostFacts
from gpupool.bringup.state.snapshot import Site
from gpupool.bringup.validation.outcome import State
from gpupool.model.migration import Migration
from tests.reconciler.world import BAD, NO_CARD, UBUNTU, WITH_DRIVER, Machine, World, ended, own_pod

NFD = "feature.node.kubernetes.io/pci-{}.present"
DEPLOY = {f"nvidia.com/gpu.deploy.{each}": "true" for each in ("driver", "container-toolkit")}
IN_A_CONTAINER = msgspec.structs.replace(UBUNTU, driver_loaded=True)


def policy(driver=True, toolkit=True):
    return msgspec.convert(
        {"driver": {"enabled": driver}, "toolkit": {"enabled": toolkit}}, ClusterPolicySpec
    )


def installed(machine):
    return {"driver", "toolkit"} & machine.pods.keys()


def test_a_bare_node_goes_through_each_stage_and_is_closed_until_the_last():
    world, seen = World(Machine("a")), {}
    for _ in range(20):
        world.step()
        seen[world["a"].stage] = world["a"].is_open
    assert seen == {"Discovery": False, "Driver": False, "Toolkit": False, "Validation": False, "Ready": True}
    assert world["a"].pods["driver"].image == "nvcr.io/nvidia/driver:595.91.07-ubuntu24.04"
    assert (world.settle().state, world["a"].probes) == ("Ready", 1)


@pytest.mark.parametrize(
    ("machine", "spec", "snapshot", "expected"),
    [
        ({"host": WITH_DRIVER}, {}, {}, set()),
        ({"host": WITH_DRIVER}, {"toolkit": {"withHostDriver": True}}, {}, {"toolkit"}),
        ({"host": IN_A_CONTAINER}, {}, {}, set()),
        (
            {"host": msgspec.structs.replace(IN_A_CONTAINER, driver_is_ours=True)},
            {},
            {},
            {"driver", "toolkit"},
        ),
        ({"host": msgspec.structs.replace(UBUNTU, toolkit_installed=True)}, {}, {}, {"driver"}),
        ({}, {"driver": {"enabled": False}}, {}, set()),
        ({}, {"toolkit": {"enabled": False}}, {}, {"driver"}),
        ({}, {"driver": {"nodeSelector": {"pool": "new"}}}, {}, set()),
        ({}, {}, {"site": Site(driver_root="/opt/nvidia")}, set()),
        ({}, {}, {"gpu_operator": policy()}, set()),
        ({"labels": DEPLOY}, {}, {}, set()),
        ({"labels": DEPLOY}, {}, {"gpu_operator": policy(driver=False)}, {"driver"}),
        ({"labels": DEPLOY}, {}, {"gpu_operator": policy(False, False)}, {"driver", "toolkit"}),
    ],
)
def test_only_what_nobody_else_provides_is_installed(machine, spec, snapshot, expected):
    world = World(Machine("a", **machine), **snapshot)
    world.spec = spec
    world.settle()
    assert installed(world["a"]) == expected


@pytest.mark.parametrize("site", [Site(migration=Migration.OBSERVE), Site(node_selector={"gpu": "on"})])
def test_a_node_that_is_not_gpupools_is_not_touched(site):
    world = World(Machine("a"), site=site)
    world.settle()
    assert (world["a"].labels, world["a"].annotations, world["a"].probes) == ({}, {}, 0)


def test_a_failing_driver_says_why_and_keeps_the_node_closed_until_the_version_changes():
    world = World(Machine("a"), Machine("b")).set("driver", version=BAD)
    status = world.settle()
    assert (status.state, status.failed_nodes, world["a"].is_open) == ("Failed", 2, False)
    assert "exited with status 1: make: Error 2" in world["a"].report["stageMessage"]
    assert world.set("driver", version="580.1").settle().ready_nodes == 2


def test_a_cpu_node_keeps_no_pod_until_it_gets_a_card():
    world = World(Machine("a", NO_CARD))
    assert world.settle().state == "NoGpuNodes"
    assert (world["a"].pods, world["a"].labels, world["a"].report) == (
        {},
        {"gpupool.io/stage": "NoGpu"},
        None,
    )
    world["a"].boot = "second"
    world.step()
    assert world["a"].labels == {"gpupool.io/stage": "NoGpu"}
    world.settle()
    world["a"].host, world["a"].boot = UBUNTU, "third"
    assert world.settle().ready_nodes == 1


@pytest.mark.parametrize(
    ("place", "entry"), [("labels", NFD.format("10de")), ("annotations", "gpupool.io/probe")]
)
def test_a_card_that_is_plugged_in_is_found_by_nfd_or_on_request(place, entry):
    world = World(Machine("a", NO_CARD))
    world.settle()
    world["a"].host = UBUNTU
    getattr(world["a"], place)[entry] = "true"
    assert world.settle().ready_nodes == 1


@pytest.mark.parametrize(("device", "probes"), [("0300_1a03", 0), ("8086", 0), ("0302", 1), ("0300", 1)])
def test_nfd_spares_a_probe_only_where_its_labels_name_vendors(device, probes):
    world = World(Machine("a", NO_CARD, {NFD.format(device): "true"}))
    world.settle()
    assert (world["a"].stage, world["a"].probes) == ("NoGpu", probes)


def test_many_nodes_are_probed_a_few_at_a_time():
    world = World(*(Machine(f"n{number}", NO_CARD) for number in range(3 * MAX_PROBES)))
    world.step()
    assert len(world.plan.to_probe) == MAX_PROBES
    world.settle()
    assert {(each.stage, each.probes) for each in world.machines.values()} == {("NoGpu", 1)}


def test_a_failed_probe_is_shown_and_tried_again():
    world = World(Machine("a"))
    failed = ended(1, "exec format error") | {"phase": "Failed"}
    world["a"].pods["probe"] = own_pod(probe_name(world["a"].view()), failed)
    assert "exec format error" in world.settle().message
    assert world.settle(later_s=60).state == "Ready"


def test_an_unreadable_bus_is_not_taken_for_a_cpu_node():
    world = World(Machine("a", HostFacts()))
    world.settle()
    assert (world["a"].stage, set(world["a"].pods)) == ("Discovery", {"agent"})


@pytest.mark.parametrize("version_known", [True, False])
@pytest.mark.parametrize("outcome", [State.FAILED, State.UNTESTED])
def test_a_node_from_before_validation_keeps_serving_until_it_reboots(outcome, version_known):
    report = {"ready": version_known, "cardCount": 1, "driverVersion": "550.1" if version_known else ""}
    old = Machine("a", WITH_DRIVER, report=report, reported_at="1970-01-01T00:00:01Z", validates=outcome)
    world = World(old, installed_at=100)
    world.settle()
    assert (world.most_closed, installed(old)) == (0, set())
    assert world.pool.status.state == ("Failed" if outcome is State.FAILED else "Ready")
    assert {each["type"]: each["status"] for each in old.report["conditions"]}["Validated"] != "True"
    old.boot = "second"
    world.settle()
    assert not old.is_open


def test_another_installers_driver_is_awaited_after_a_reboot_until_the_node_is_handed_over():
    world = World(Machine("a", IN_A_CONTAINER))
    assert world.settle().state == "Ready"
    world["a"].host, world["a"].boot = UBUNTU, "second"
    world.settle()
    assert "a new gpupool.io/probe annotation" in world.settle(later_s=600).message
    assert installed(world["a"]) == set()
    world["a"].annotations["gpupool.io/probe"] = "1"
    assert (world.settle().state, installed(world["a"])) == ("Ready", {"driver", "toolkit"})


def test_the_gpu_operators_device_plugin_is_named_as_a_fault():
    labels = DEPLOY | {"nvidia.com/gpu.deploy.device-plugin": "true"}
    world = World(Machine("a", IN_A_CONTAINER, labels), gpu_operator=policy())
    assert "devicePlugin.enabled to false" in world.settle().message
    world.snapshot["gpu_operator"] = msgspec.convert({"devicePlugin": {"enabled": False}}, ClusterPolicySpec)
    assert world.settle().state == "Ready"


@pytest.mark.parametrize(
    ("states", "tenants_after_each"),
    [
        (["upgrade-required", "wait-for-jobs-required", "pod-restart-required"], [1, 1, 0]),
        (["pod-deletion-required"], [0]),
        (["upgrade-required", "pod-restart-required"], [1, 1]),  # a restart that keeps the driver loaded
    ],
)
def test_shares_are_drained_when_the_gpu_operator_replaces_the_driver(states, tenants_after_each):
    node = Machine("a", IN_A_CONTAINER, dict(DEPLOY), tenants=1)
    world = World(node, gpu_operator=policy())
    world.settle()
    for state, tenants in zip(states, tenants_after_each, strict=True):
        node.labels["nvidia.com/gpu-driver-upgrade-state"] = state
        world.settle()
        assert node.tenants == tenants
    node.labels["nvidia.com/gpu-driver-upgrade-state"] = "validation-required"
    assert (world.settle().state, node.is_open) == ("Ready", True)


def test_validation_can_be_turned_off_and_is_then_not_claimed():
    world = World(Machine("a", validates=State.FAILED))
    assert (world.settle().message, world["a"].is_open) == ("a: the sum is wrong", False)
    assert (world.set("validation", enabled=False).settle().state, world["a"].is_open) == ("Ready", True)
    assert {each["type"]: each["status"] for each in world["a"].report["conditions"]}[
        "Validated"
    ] == "Unknown"


def test_a_node_left_without_a_driver_fails_after_a_while():
    world = World(Machine("a")).set("driver", enabled=False)
    assert world.settle().state == "Progressing"
    assert "spec.driver.enabled is false" in world.settle(later_s=600).message


@pytest.mark.parametrize("damage", ["{", '{"host": {"osId": "x y"}}', '{"upgrade": {"step": "?"}}'])
def test_a_damaged_record_is_made_anew_without_touching_the_driver(damage):
    world = World(Machine("a", tenants=1))
    world.settle()
    world["a"].annotations["gpupool.io/bringup"] = damage
    world["a"].host = IN_A_CONTAINER
    assert (world.settle().state, world["a"].tenants, installed(world["a"])) == (
        "Ready",
        1,
        {"driver", "toolkit"},
    )


def test_a_driver_that_appears_on_the_host_replaces_gpupools_only_at_a_reboot():
    """A package such as nvtop brings NVML along, and a new NFD has every node probed again."""
    node = Machine("a", tenants=1)
    world = World(node)
    world.settle()
    node.host = msgspec.structs.replace(WITH_DRIVER, driver_is_ours=True)
    node.labels[NFD.format("10de")] = "true"
    assert (world.settle().state, node.probes, installed(node)) == ("Ready", 2, {"driver", "toolkit"})
    node.host, node.boot, node.tenants = WITH_DRIVER, "second", 0
    node.labels["gpupool.io/agent"] = "paused"
    node.pods.clear()
    world.settle()
    assert "driver" not in installed(node)


@pytest.mark.parametrize("labels", [{}, DEPLOY])
def test_a_driver_that_was_loaded_after_the_probe_is_not_replaced_while_the_agent_is_away(labels):
    node = Machine("a", labels=dict(labels))
    world = World(node, gpu_operator=policy() if labels else None).set("driver", enabled=False)
    world.settle()
    node.host = IN_A_CONTAINER
    assert (world.settle().state, node.probes) == ("Ready", 1)
    world.snapshot["gpu_operator"] = policy(False, False) if labels else None
    world.set("driver", enabled=True).settle()
    node.labels["gpupool.io/agent"] = "paused"
    world.settle()
    assert installed(node) == set()


def test_a_gpu_operator_that_would_install_over_gpupools_driver_is_named_as_a_fault():
    world = World(Machine("a"))
    world.settle()
    world["a"].labels |= DEPLOY
    world.snapshot["gpu_operator"] = policy()
    assert "driver.enabled to false" in world.settle().message
    world.snapshot["gpu_operator"] = policy(driver=False)
    assert world.settle().state == "Ready"
