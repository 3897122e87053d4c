"""The agent or a tenant dies at each step of a parking and a restore. `bench` checks that nothing is left."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.waiting import eventually

SLOW_MIB_PER_S = 2000  # a step takes 0.6 s


def parker_exists(tenant):
    """The shim's third thread lives from the order to park until the end of the restore."""
    return (
        sum(name.read_text() == "gpupool\n" for name in Path(f"/proc/{tenant.pid}/task").glob("*/comm")) == 3
    )


def test_the_agent_is_killed_at_each_step(bench):
    sleeper, waker = bench.elastic("--park"), bench.elastic()
    sleeper.fill().receive()
    bench.checkpoint_at(SLOW_MIB_PER_S)
    waker.fill()
    eventually(lambda: parker_exists(sleeper))
    bench.kill_agent()  # during the checkpoint
    waker.receive()
    assert bench.on_card() == {waker.pid}

    bench.kill_agent()  # while it is parked
    sleeper.send("data.is_intact()")
    bench.wait_for(sleeper, "waiting")
    assert bench.on_card() == {waker.pid}

    waker("cuda.cuDevicePrimaryCtxReset_v2(0)")
    eventually(lambda: sleeper.pid in bench.on_card())
    bench.kill_agent()  # during the restore
    waker.fill()
    assert sleeper.receive() is True
    waker.receive()
    assert bench.on_card() == {waker.pid}


@pytest.mark.parametrize("step", ["checkpoint", "parked", "waiting", "restore"])
def test_a_tenant_is_killed(bench, step):
    victim, other = bench.elastic("--park"), bench.elastic()
    victim.fill().receive()
    bench.checkpoint_at(SLOW_MIB_PER_S if step in ("checkpoint", "restore") else 1_000_000)
    other.fill()
    if step == "checkpoint":
        eventually(lambda: parker_exists(victim))
    else:
        other.receive()
    if step in ("waiting", "restore"):
        victim.send("data.is_intact()")
        bench.wait_for(victim, "waiting")
    if step == "restore":
        other("cuda.cuDevicePrimaryCtxReset_v2(0)")
        eventually(lambda: victim.pid in bench.on_card())
        other.fill()
    # Its share stays, as a pod outlives one of its processes.
    os.kill(victim.process.pid, signal.SIGSTOP)
    os.kill(victim.pid, signal.SIGKILL)
    try:
        if step in ("checkpoint", "restore"):
            other.receive()
        assert other("data.is_intact()")
        bench.wait_for(victim, "idle")
        assert bench.on_card() == {other.pid}
    finally:
        os.kill(victim.process.pid, signal.SIGCONT)


def test_a_stopped_tenant_holds_up_nobody_who_can_do_without_its_room(bench):
    stopped, idle, waker = (bench.elastic("--park", memory="6Gi") for _ in range(3))
    stopped.fill().receive()
    bench.wait_for(stopped, "idle")
    idle.fill().receive()
    os.kill(stopped.pid, signal.SIGSTOP)
    waker.fill().receive()
    assert bench.on_card() == {stopped.pid, waker.pid}
    bench.wait_for(stopped, note="does not answer")
    os.kill(stopped.pid, signal.SIGCONT)
    assert stopped("data.is_intact()")
