"""Rolling upgrades in a cluster in memory, which also checks that no driver leaves while it is in use."""

import random

import pytest

from gpupool.bringup.validation.outcome import State
from tests.reconciler.world import BAD, Machine, World

OLD, NEW = "595.91.07", "600.1"


def serving(count=4, **snapshot):
    world = World(*(Machine(f"n{number}") for number in range(count)), **snapshot)
    assert world.settle().ready_nodes == count
    for machine in world.machines.values():
        machine.tenants = 1
    return world


def drivers(world):
    return [each.driver for each in world.machines.values()]


@pytest.mark.parametrize(
    ("policy", "at_once"),
    [
        ({}, 1),
        ({"maxParallel": 0}, 2),
        ({"maxParallel": 3, "maxUnavailable": 5}, 3),
        ({"maxParallel": 0, "maxUnavailable": "100%"}, 6),
    ],
)
def test_no_more_nodes_are_closed_than_both_bounds_allow(policy, at_once):
    world = serving(6).set("upgrade", **policy).set("driver", version=NEW)
    assert world.settle().state == "Ready"
    assert (drivers(world), world.most_closed, len(world.images)) == ([NEW] * 6, at_once, 2)


def test_a_bad_version_stops_at_one_node_and_is_undone_by_setting_it_back():
    world = serving().set("upgrade", maxUnavailable=3).set("driver", version=BAD)
    assert world.settle().state == "UpgradeStopped"
    world.set("upgrade", maxParallel=3).settle()
    assert drivers(world) == ["", OLD, OLD, OLD]
    assert world.set("driver", version=OLD).settle().state == "Ready"
    assert [each.tenants for each in world.machines.values()] == [0, 1, 1, 1]


def test_a_failed_validation_stops_it_until_that_node_is_skipped():
    world = serving().set("driver", version=NEW)
    world["n1"].validates = State.FAILED
    assert "stopped at n1: the sum is wrong" in world.settle().message
    assert drivers(world) == [NEW, NEW, OLD, OLD]
    world["n1"].labels["gpupool.io/upgrade"] = "skip"
    world.settle()
    assert (drivers(world), world["n1"].is_open) == ([NEW] * 4, False)


@pytest.mark.parametrize("way_out", ["set back", "budget lifted"])
def test_a_drain_that_times_out_stops_it_and_harms_no_pod(way_out):
    world = serving().set("driver", version=NEW)
    world["n0"].guarded = True
    assert world.settle().state == "Upgrading"
    assert "pod team/train" in world.settle(later_s=301).message
    assert (world.pool.status.state, drivers(world)) == ("UpgradeStopped", [OLD] * 4)
    if way_out == "set back":
        world.set("driver", version=OLD)
    world["n0"].guarded = False
    assert (world.settle().state, world["n0"].tenants) == ("Ready", int(way_out == "set back"))


def test_named_jobs_get_their_time_before_the_drain():
    wait = {"podSelector": "app=train", "timeoutSeconds": 1000}
    world = serving(1).set("upgrade", waitForCompletion=wait).set("driver", version=NEW)
    world.settle()
    assert (world.settle(later_s=500).state, world["n0"].tenants) == ("Upgrading", 1)
    assert (world.settle(later_s=500).state, drivers(world)) == ("Ready", [NEW])


def test_a_node_that_is_down_counts_against_the_bound():
    world = serving().set("driver", version=NEW)
    world["n2"].up = False
    assert "such as n2" in world.settle().message
    assert drivers(world) == [OLD] * 4


def test_an_agent_that_an_administrator_paused_stays_paused():
    world = serving(1)
    world["n0"].labels["gpupool.io/agent"] = "paused"
    world.set("driver", version=NEW).settle()
    assert (drivers(world), world["n0"].labels["gpupool.io/agent"]) == ([NEW], "paused")


def test_by_hand_only_labelled_nodes_are_upgraded():
    world = serving(2).set("upgrade", automatic=False).set("driver", version=NEW)
    world["n1"].labels["gpupool.io/upgrade"] = "now"
    assert (world.settle().state, drivers(world)) == ("UpgradeWaiting", [OLD, NEW])


def test_a_new_toolkit_evicts_nobody():
    world = serving().set("toolkit", version="v2")
    assert (world.settle().state, world.most_closed) == ("Ready", 1)
    assert {(each.tenants, each.pods["toolkit"].image[-2:]) for each in world.machines.values()} == {
        (1, "v2")
    }


@pytest.mark.parametrize(("part", "state"), [("toolkit", "Ready"), ("driver", "Upgrading")])
def test_a_node_with_no_room_for_a_validator_holds_up_a_new_driver_but_not_a_new_toolkit(part, state):
    world = serving(2).set(part, version="2")
    world["n0"].validates = State.UNTESTED
    assert (world.settle().state, world["n0"].is_open) == (state, state == "Ready")
    assert ("not validated yet" in world["n0"].report["stageMessage"]) == (state == "Ready")
    world["n0"].validates = State.PASSED
    assert (world.settle().state, world["n0"].labels["gpupool.io/validated"]) == ("Ready", "true")


def test_no_node_is_drained_for_a_pod_that_cannot_be_made():
    world = serving().set("driver", version=NEW, repoConfig="mirror")
    assert "the ConfigMap mirror" in world.settle().message
    world.snapshot["config_maps"] = {"mirror": {"a.list": ""}}
    world.step()
    new = next(name for name, image in world.images.items() if NEW in image)
    del world.images[new]
    world.snapshot["refusals"] = {new: "a label is invalid"}
    assert (world.settle().message, world.most_closed) == ("a label is invalid", 0)


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_meanwhile_the_bound_holds_and_the_last_version_wins(seed):
    chance, world = random.Random(seed), serving(5).set("upgrade", maxParallel=2, maxUnavailable=2)
    world.most_closed = 0
    for _ in range(120):
        if chance.random() < 0.1:
            world.set("driver", version=chance.choice([OLD, NEW, BAD, "601.2"]))
        machine = chance.choice(list(world.machines.values()))
        machine.guarded, machine.tenants = chance.random() < 0.2, machine.tenants or int(machine.is_open)
        if chance.random() < 0.1:  # the controller restarts
            for each in world.machines.values():
                each.findings = {}
        world.step()
    assert world.most_closed <= 2
    for machine in world.machines.values():
        machine.guarded = False
    assert (world.set("driver", version=NEW).settle().state, drivers(world)) == ("Ready", [NEW] * 5)
    assert all("gpupool.io/agent" not in each.labels for each in world.machines.values())


@pytest.mark.parametrize("crashing", ["driver", "toolkit"])
def test_pods_that_crash_under_tenants_are_no_reason_to_drain_every_node_at_once(crashing):
    world = serving()
    for machine in world.machines.values():
        machine.crashing = {machine.pods[crashing].image}
    assert world.settle().failed_nodes == 4
    world.set("driver", version=BAD).set("toolkit", version="v2")
    assert world.settle().state == "UpgradeStopped"
    assert [each.tenants for each in world.machines.values()] == [0, 1, 1, 1]
    assert world.set("driver", version=NEW).settle().state == "Ready"


def test_nor_is_a_new_toolkit_that_failed_on_all_of_them():
    world = serving()
    for machine in world.machines.values():
        machine.crashing = {machine.pods["toolkit"].image}
    world.settle()
    assert world.set("toolkit", version=BAD).settle().failed_nodes == 4
    world.set("driver", version=NEW).settle()
    assert [each.tenants for each in world.machines.values()] == [0, 1, 1, 1]
    assert (world.set("toolkit", version="v2").settle().state, drivers(world)) == ("Ready", [NEW] * 4)


def test_a_node_that_a_new_driver_takes_down_stops_it_after_a_while():
    world = serving().set("driver", version=NEW)
    while world["n0"].stage != "Driver":
        world.step()
    world["n0"].up = False
    assert world.settle().state == "Upgrading"
    assert "stopped at n0: the node is not Ready" in world.settle(later_s=301).message
    world["n0"].up = True
    assert (world.settle().state, drivers(world)) == ("Ready", [NEW] * 4)


@pytest.mark.parametrize("policy", [{"maxUnavailable": 4}, {"maxParallel": 4}])
def test_no_node_is_closed_before_the_last_one_has_really_been_opened(policy):
    world = serving().set("upgrade", **policy).set("driver", version=NEW)
    while '"validated":"600' not in world["n0"].annotations["gpupool.io/bringup"]:
        before = dict(world["n0"].labels), dict(world["n0"].annotations)
        world.step()
    world["n0"].labels, world["n0"].annotations = before  # that write was refused
    assert [each.is_open for each in world.machines.values()] == [False, True, True, True]
    assert (world.settle().state, world.most_closed) == ("Ready", 1)


def test_the_pool_is_not_ready_between_two_nodes():
    world = serving().set("driver", version=NEW)
    world.step()
    while world.pool.status.state != "Ready":
        world.step()
    assert drivers(world) == [NEW] * 4
