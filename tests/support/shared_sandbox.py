"""A sandbox that a folder of tests shares. Once a part of it has died, each test fails with its log."""

import os
import shutil
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpupool.sandbox import Sandbox
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.state import CONTROL
from tests.support.waiting import giving_up_when

KEPT_LOGS = Path(__file__).parents[2] / "build/test-logs"
ONE_OFF_SERVICES = ("first-container",)
# A test may stop a service in order to start it again.
RESTART_S = 10


@contextmanager
def shared_sandbox(name, session, **options):
    """With GPUPOOL_TEST_SANDBOX set to a folder, the cluster there is kept from run to run."""
    kept, started = os.environ.get("GPUPOOL_TEST_SANDBOX"), False
    with tempfile.TemporaryDirectory(prefix="gpupool-") as scratch:
        sandbox = Sandbox(Path(kept or scratch))
        try:
            sandbox.up(**options)
            started = True
            with giving_up_when(lambda: require_alive(sandbox, RESTART_S)):
                yield sandbox
        finally:
            if not kept:
                sandbox.down()
                if (session.testsfailed or not started) and sandbox.state.logs.is_dir():
                    keep_logs(sandbox, KEPT_LOGS / name)


def require_alive(sandbox, dead_for_s=0):
    for machine in (Machine(sandbox.state, name) for name in (CONTROL, *sandbox.plan().gpus)):
        if machine.init_pid() is None:
            pytest.fail(f"the sandbox's {machine.name} has died", pytrace=False)
        for service, status in machine.ended_services().items():
            if service not in ONE_OFF_SERVICES and _ended_s_ago(machine, service) >= dead_for_s:
                ended = f"{service} on {machine.name} ended with status {status}"
                pytest.fail(f"{ended}.\n{machine.log_tail(service)}", pytrace=False)


def keep_logs(sandbox, folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(sandbox.state.logs, folder, symlinks=True)
    print(f"The sandbox's logs are in {folder}")


def _ended_s_ago(machine, service):
    try:
        return time.time() - (machine.logs / f"{service}.exit").stat().st_mtime
    except FileNotFoundError:  # it has just been started again
        return -1
