"""However `up` ends, the host is as it was."""

import os
import signal
import subprocess
import sys

import pytest

from gpupool.errors import GpupoolError
from gpupool.sandbox import Sandbox
from gpupool.sandbox.cluster import control_plane
from tests.sandbox.host_snapshot import cgroups_named, descendants, snapshot, still_running

pytestmark = pytest.mark.cluster


@pytest.fixture
def sandbox(tmp_path):
    sandbox = Sandbox(tmp_path / "state")
    yield sandbox
    sandbox.down()


def start_up_until(sandbox, service):
    """Returns the `up` process, in a group of its own as under a terminal, once node1 runs the service."""
    command = [sys.executable, "-m", "gpupool", "sandbox", "up", "--nodes=1", "--no-install"]
    environment = os.environ | {"GPUPOOL_SANDBOX_DIR": str(sandbox.state.folder)}
    process = subprocess.Popen(command, env=environment, start_new_session=True)
    while not (sandbox.state.logs / "node1" / f"{service}.pid").exists():
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.02)
    return process


def assert_gone(sandbox, before, processes):
    assert still_running(processes) == {}
    assert cgroups_named(sandbox.state.cgroup_name) == []
    assert not sandbox.state.running.exists()
    assert snapshot() == before


@pytest.mark.parametrize(("number", "service"), [(signal.SIGINT, "kubelet"), (signal.SIGTERM, "containerd")])
def test_a_signal_during_up_even_if_repeated(sandbox, number, service):
    before = snapshot()
    process = start_up_until(sandbox, service)
    processes = descendants(sandbox.state.cgroup_name)
    assert any("kube-apiserver" in command for command in still_running(processes).values())

    for _ in range(3):
        os.killpg(process.pid, number)

    assert process.wait() == 128 + number
    assert_gone(sandbox, before, processes)


def test_down_after_a_killed_up(sandbox):
    before = snapshot()
    process = start_up_until(sandbox, "containerd")
    process.kill()
    process.wait()
    processes = descendants(sandbox.state.cgroup_name)
    assert still_running(processes)
    assert not sandbox.is_up()

    assert sandbox.down()

    assert_gone(sandbox, before, processes)


def test_a_part_that_fails_is_named_with_its_log(sandbox, monkeypatch):
    before = snapshot()
    monkeypatch.setattr(control_plane, "API_SERVER", [*control_plane.API_SERVER, "--no-such-flag"])

    with pytest.raises(
        GpupoolError, match=r"(?s)kube-apiserver on control ended.*unknown flag: --no-such-flag"
    ):
        sandbox.up(nodes=1, gpus="none", install=False)

    assert_gone(sandbox, before, ())


def test_down_with_pods_running(sandbox):
    before = snapshot()
    sandbox.up(nodes=1, install=False)
    for arguments in (
        "run idle --image gpupool.local/workload -- sleep 987",
        "wait --for=condition=Ready pod/idle --timeout=120s",
    ):
        subprocess.run(sandbox.command(["kubectl", *arguments.split()]), check=True)
    processes = descendants(sandbox.state.cgroup_name)
    assert "sleep\x00987\x00" in still_running(processes).values()
    assert snapshot() == before

    assert sandbox.down()

    assert_gone(sandbox, before, processes)
    assert not sandbox.down()
