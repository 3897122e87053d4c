"""Programs under `gpupool run --elastic` on one simulated T4, with the machine's real agent."""

import itertools
import os
import shutil
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from gpupool.agent.elastic.tenant_socket import peer_of
from gpupool.cli.sites import AGENT
from gpupool.local.claims import agent_address
from gpupool.local.connection import Site
from gpupool.local.share import read_report
from gpupool.simulated_driver import SimulatedMachine
from tests.shim.harness import Puppet
from tests.support.waiting import eventually


class Tenant(Puppet):
    def fill(self, mib=1024):
        """Does not wait for the answer."""
        self.send(f"from notebook import Notebook; data = Notebook(cuda.start(), {mib}, seed={self.pid})")
        return self

    def end(self):
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        self.process.communicate()


class Bench:
    def __init__(self, machine, folder):
        self.machine, self._folder, self._numbers = machine, folder, itertools.count()
        self._environment = os.environ | machine.environment | {"GPUPOOL_RUN_DIR": str(folder)}
        self.tenants = []
        nvml = machine.library_dir / f"libnvidia-ml.so.{machine.driver_version}"
        self.site = Site(nvml, folder, [*AGENT, f"--nvml={nvml}", f"--folder={folder}"], {})
        self.outsider = Puppet(machine.environment, folder / "outsider")
        self.outsider("nvml = Nvml()")

    def start(self, *options):
        runner = [sys.executable, "-m", "gpupool", "run", *options, "--"]
        tenant = Tenant(self._environment, self._folder / f"stderr-{next(self._numbers)}", runner)
        tenant.pid = tenant("os.getpid()")
        self.tenants.append(tenant)
        return tenant

    def elastic(self, *options, memory="12Gi", idle_s=0):
        return self.start("--elastic", f"--memory={memory}", f"--idle-seconds={idle_s}", *options)

    def row(self, tenant):
        rows = read_report(self.site).cards[0].tenants
        return next((row for row in rows if row.pod == str(tenant.process.pid)), None)

    def wait_for(self, tenant, state=None, note=""):
        def matches():
            row = self.row(tenant)
            return row and state in (None, row.state) and note in (row.note or "") and row

        return eventually(matches, 60)

    def on_card(self):
        return {pid for pid, _ in self.outsider("nvml.processes_mib()")}

    def agent_pid(self):
        def pid():
            with socket.socket(socket.AF_UNIX) as caller, suppress(ConnectionError):
                caller.connect(agent_address(self.site.pool))
                return peer_of(caller)[0]

        return eventually(pid)

    def kill_agent(self):
        os.kill(self.agent_pid(), signal.SIGKILL)

    def checkpoint_at(self, mib_per_s):
        self.machine.inject_fault(0, f"checkpoint:{mib_per_s}")


@pytest.fixture(scope="module")
def idle_bench():
    folder = Path(tempfile.mkdtemp(prefix="run-"))  # short, for the simulated driver's socket
    with SimulatedMachine(folder / "driver", "T4") as machine:
        bench = Bench(machine, folder)
        yield bench
        bench.outsider.kill()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def bench(idle_bench):
    """Afterwards, nothing may be left on the card or in the agent."""
    bench = idle_bench
    bench.machine.inject_fault(0, "checkpoint:sparse")
    bench.checkpoint_at(1_000_000)
    yield bench
    # Opened now, since an agent with no tenants soon ends.
    with Path(f"/proc/{bench.agent_pid()}/fd/2").open() as agents_log:
        while bench.tenants:
            bench.tenants.pop().end()
        bench.machine.inject_fault(0, "clear")
        eventually(lambda: not read_report(bench.site).cards[0].tenants and not bench.on_card())
        eventually(lambda: f"{bench.site.pool}/turns" not in Path("/proc/net/unix").read_text())
        assert "Traceback" not in agents_log.read()
