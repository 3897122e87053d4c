"""What a container meets: namespaces, real device nodes, the CDI hook and cgroup limits."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pynvml
import pytest

from gpupool.simulated_driver import SimulatedMachine, client, install_driver, parse_cards
from gpupool.simulated_driver.connection import is_running
from gpupool.simulated_driver.layout import LIBRARY_DIR
from tests.simulated_driver.gpu import GIB, MIB, T4_CONTEXT_MIB, card, cu, ok, outcome, process_mib, start
from tests.simulated_driver.programs import Program, run

pytestmark = pytest.mark.usefixtures("as_root")


def own_pids():
    start()
    yield os.getpid(), list(process_mib())


def test_a_pid_namespace_sees_its_own_processes_and_the_node_sees_all(own_machine):
    options = {"environment": own_machine.environment}
    with Program(own_pids, **options) as outer:
        on_node, _ = outer.step()
        with Program(own_pids, prefix=["unshare", "--pid", "--kill-child"], **options) as inner:
            assert inner.step() == (1, [1])
            latest, listed = run(own_pids, **options)
    assert len(set(listed) - {on_node, latest, 1}) == 1


def test_real_nodes_are_known_by_their_numbers(tmp_path):
    install_driver(tmp_path, parse_cards("1xT4,1xA100"), machine="node", device_nodes=True)
    # The nodes are copied to a /dev of the command's own, because the temporary folder may be mounted nodev.
    script = f'mount -t tmpfs dev /dev && cp -a {tmp_path}/dev/* /dev && eval "$0" && exec "$@"'

    def cards_after(change):
        command = ["unshare", "--mount", "sh", "-c", script, change, sys.executable, client.__file__, "info"]
        done = subprocess.run(
            command,
            env={"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": tmp_path / LIBRARY_DIR},
            capture_output=True,
        )
        return [each["name"] for each in json.loads(done.stdout)["cards"]]

    with subprocess.Popen([sys.executable, "-m", "gpupool.simulated_driver", f"--root={tmp_path}"]) as daemon:
        try:
            while daemon.poll() is None and not is_running(tmp_path):
                time.sleep(0.02)
            assert cards_after(":") == ["Tesla T4", "NVIDIA A100-SXM4-80GB"]
            assert cards_after("rm /dev/nvidia0 && touch /dev/nvidia0") == ["Tesla T4"]
            assert cards_after("mv /dev/nvidia1 /dev/nvidia0") == []
            assert cards_after("mount -o remount,nodev /dev") == []
        finally:
            daemon.terminate()
    assert daemon.returncode == 0


def test_the_cdi_hook_makes_links_inside_the_container_only(machine, tmp_path):
    outside, root = tmp_path / "outside", tmp_path / "rootfs"
    inside = root / outside.relative_to("/")
    for folder in (outside, inside):
        folder.mkdir(parents=True)
    (root / "lib").symlink_to(outside)
    (inside / "libcuda.so.595.45.04").touch()
    (tmp_path / "config.json").write_text(
        json.dumps({"annotations": {"note": '"root": {}'}, "root": {"path": "rootfs"}})
    )

    def hook(*arguments, state=json.dumps({"bundle": str(tmp_path)})):  # noqa: B008
        return subprocess.run(
            [machine.root / "usr/bin/nvidia-cdi-hook", *arguments], input=state, text=True
        ).returncode

    for _ in range(2):
        assert hook("create-symlinks", "--link", "libcuda.so.1::/lib/libcuda.so") == 0
        assert hook("update-ldcache", "--folder", "/lib") == 0
    assert (inside / "libcuda.so").resolve() == inside / "libcuda.so.595.45.04"
    assert list(outside.iterdir()) == []
    assert (
        hook(),
        hook("chmod"),
        hook("create-symlinks", "--link", "x"),
        hook("update-ldcache", state="{}"),
    ) == (2, 2, 1, 1)


@pytest.fixture
def cgroup():
    """A cgroup of the test's own with one child, in the version 2 hierarchy if there is one."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [each[1] for each in mounts if each[2] == "cgroup2"] or ["/sys/fs/cgroup/pids"]
    parent = Path(roots[0]) / f"gpupool-test-{os.getpid()}"
    (parent / "leaf").mkdir(parents=True)
    yield parent
    (parent / "leaf").rmdir()
    parent.rmdir()


def set_limit(path, hard_bytes):
    limits = pynvml.c_nvmlSetMemoryLimits_v1_t(nameSpace=str(path), softLimit=0, hardLimit=hard_bytes)
    try:
        pynvml.nvmlDeviceSetMemoryLimits_v1(card(), limits)
        stored = pynvml.c_nvmlGetMemoryLimits_v1_t(nameSpace=str(path))
        pynvml.nvmlDeviceGetMemoryLimits_v1(card(), stored)
    except pynvml.NVMLError as error:
        return error.value
    return stored.hardLimit, stored.currentUsed


def allocate_in(cgroup, size):
    if cgroup:
        (cgroup / "cgroup.procs").write_text(str(os.getpid()))
    start()
    while True:
        yield outcome(cu.cuMemAlloc(size)), ok(cu.cuMemGetInfo())[1]


def test_the_drivers_own_limit_holds_a_cgroup_and_its_children(tmp_path, cgroup, built):
    with SimulatedMachine(tmp_path, "T4", cgroup_memory_limits=True, built=built) as machine:
        options = {"environment": machine.environment}
        assert run(set_limit, cgroup, 2 * GIB, **options) == (2 * GIB, 0)
        with (
            Program(allocate_in, cgroup / "leaf", GIB, **options) as first,
            Program(allocate_in, cgroup / "leaf", GIB, **options) as second,
        ):
            assert first.step() == ("SUCCESS", 2 * GIB)
            assert second.step() == ("OUT_OF_MEMORY", 2 * GIB)
            assert run(allocate_in, None, 4 * GIB, **options)[0] == "SUCCESS"
            assert run(set_limit, cgroup, 3 * GIB, **options) == (3 * GIB, GIB + 2 * T4_CONTEXT_MIB * MIB)
            assert second.step() == ("SUCCESS", 3 * GIB)
            assert run(set_limit, cgroup, 2**64 - 1, **options) == pynvml.NVML_ERROR_NOT_FOUND
            assert second.step()[0] == "SUCCESS"
        assert run(set_limit, cgroup, 16 * GIB, **options) == pynvml.NVML_ERROR_INVALID_ARGUMENT
        assert run(set_limit, tmp_path, GIB, **options) == pynvml.NVML_ERROR_OPERATING_SYSTEM


def test_the_drivers_own_limit_is_off_by_default(machine, cgroup):
    assert run(set_limit, cgroup, GIB, environment=machine.environment) == pynvml.NVML_ERROR_NOT_SUPPORTED
