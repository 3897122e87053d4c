"""The benchmark's own network and /run, and the processes that it starts in them."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.sandbox import host
from gpupool.sandbox.cluster.network import CONTROL_ADDRESS
from gpupool.sandbox.isolation import syscalls
from gpupool.sandbox.isolation.machine import log_tail
from gpupool.sandbox.supply.binaries import Binaries

STOP_S = 20  # a profiler needs a moment to write
WAIT_S = 600


def isolate(binaries: Binaries) -> None:
    """From here on, this process and its children can reach only each other."""
    syscalls.unshare("net", "mnt")
    syscalls.set_mount_flags(Path("/"), syscalls.MS_REC | syscalls.MS_PRIVATE)
    syscalls.mount("tmpfs", Path("/run"))  # where the controller looks for its service account
    for arguments in ("link set lo up", f"address add {CONTROL_ADDRESS}/32 dev lo"):
        subprocess.run([*debian_program(binaries, "ip"), *arguments.split()], check=True)


def debian_program(binaries: Binaries, name: str) -> list[str]:
    """One of the sandbox's Debian programs, with its own libraries instead of the host's."""
    architecture = host.architecture()
    base, machine = (root / "usr/lib" / architecture.triplet for root in (binaries.base, binaries.machine))
    program = binaries.machine / "usr/bin" / name
    return [str(base / architecture.loader), "--library-path", f"{base}:{machine}", str(program)]


class Processes:
    """Each runs in a session of its own, so that a profiler and what it starts count and end together."""

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, argv: Sequence[str], **variables: str) -> None:
        with (self._logs / f"{name}.log").open("w") as log:
            self._running[name] = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | variables,
                start_new_session=True,
                preexec_fn=syscalls.die_with_parent,
            )

    def stop(self, name: str, gently: bool = True) -> None:
        process = self._running.pop(name)
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            if gently:
                os.killpg(process.pid, signal.SIGINT)
                process.wait(STOP_S)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def stop_all(self) -> None:
        for name in reversed(list(self._running)):
            self.stop(name, gently=name == "controller")

    def require_running(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                raise GpupoolError(f"{name} has ended.\n{log_tail(self._logs / f'{name}.log')}")

    def wait_for(self, name: str, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + WAIT_S
        while time.monotonic() < deadline:
            self.require_running()
            with suppress(OSError):
                if is_ready():
                    return
            time.sleep(0.05)
        raise GpupoolError(f"{name} is not ready after {WAIT_S} s.\n{log_tail(self._logs / f'{name}.log')}")

    def cpu_s(self) -> dict[str, float]:
        ticks = dict.fromkeys(self._running, 0)
        for name, _, stat in self._members():
            ticks[name] += int(stat[11]) + int(stat[12])
        return {name: count / os.sysconf("SC_CLK_TCK") for name, count in ticks.items()}

    def cpu_s_since(self, before: dict[str, float]) -> dict[str, float]:
        return {name: cpu_s - before.get(name, 0) for name, cpu_s in self.cpu_s().items()}

    def memory_mib(self, name: str, figure: str) -> float:
        """`figure` is a field of /proc/PID/status."""
        statuses = [
            (folder / "status").read_text() for member, folder, _ in self._members() if member == name
        ]
        return sum(int(status.partition(f"{figure}:")[2].split()[0]) for status in statuses) / 1024

    def _members(self) -> Iterator[tuple[str, Path, list[str]]]:
        sessions = {str(process.pid): name for name, process in self._running.items()}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                stat = (folder / "stat").read_text().rpartition(")")[2].split()
                if stat[3] in sessions:
                    yield sessions[stat[3]], folder, stat
