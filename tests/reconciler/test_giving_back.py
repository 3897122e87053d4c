"""A node that goes back to another stack in the middle of an upgrade."""

import pytest

from gpupool.bringup.state.snapshot import Site
from gpupool.model.migration import Migration
from tests.reconciler.world import BAD, Machine, World

OLD, NEW = "595.91.07", "600.1"
STACK = "gpupool.io/stack"


def upgrading(version, **first):
    machines = [Machine(name, labels={STACK: "gpupool"}) for name in "ab"]
    world = World(*machines, site=Site(migration=Migration.TAKEOVER))
    world.settle()
    vars(world["a"]).update(first)
    return world.set("driver", version=version)


def assert_works_for_others(machine):
    assert machine.is_open
    assert machine.stage in ("Observed", "Ready")
    assert machine.view().record.upgrade is None
    assert machine.report["stage"] == "Observed"
    assert sorted(machine.pods) == ["agent", "driver", "toolkit"]
    assert all(pod.ready for pod in machine.pods.values())


@pytest.mark.parametrize("passes", range(1, 14))
def test_at_any_step_it_is_left_open_with_a_driver_and_its_agent(passes):
    world = upgrading(NEW)
    for _ in range(passes):
        world.step()
    had_old_driver = world["a"].driver == OLD
    del world["a"].labels[STACK]
    assert world.settle().state == "Ready"
    assert_works_for_others(world["a"])
    assert (world["a"].driver, world["b"].driver) == (OLD if had_old_driver else NEW, NEW)


def test_its_drain_ends_at_once_and_begins_again_if_it_is_taken_back():
    world = upgrading(NEW, tenants=1, guarded=True)
    world.settle()
    del world["a"].labels[STACK]
    world["a"].guarded = False
    world.settle()
    assert_works_for_others(world["a"])
    assert (world["a"].tenants, world["a"].driver) == (1, OLD)

    world["a"].labels[STACK] = "gpupool"
    assert world.settle().ready_nodes == 2
    assert world["a"].driver == NEW


def test_a_new_driver_that_fails_is_still_reported_and_can_be_set_back():
    world = upgrading(BAD)
    world.settle()
    del world["a"].labels[STACK]
    assert (world.settle().state, world["b"].driver) == ("UpgradeStopped", OLD)

    assert world.set("driver", version=OLD).settle().state == "Ready"
    assert_works_for_others(world["a"])
    assert world["a"].driver == OLD
