"""The sandbox as its users see it. The cluster's modules are imported on use, to keep `exec` quick."""

import contextlib
import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gpupool.errors import GpupoolError
from gpupool.files import write_atomically
from gpupool.sandbox import host
from gpupool.sandbox.interruption import undone_on_failure, uninterrupted
from gpupool.sandbox.isolation.cgroups import Cgroups
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.plan import DEFAULT_GPUS, Plan, make_plan
from gpupool.sandbox.state import CONTROL, INSIDE_VARIABLE, STATE_VARIABLE, State

if TYPE_CHECKING:
    from gpupool.sandbox.cluster.node import Node
    from gpupool.sandbox.cluster.portal import PortalAccess


def _silent(_: str) -> None:
    pass


class Sandbox:
    """The sandbox whose state is in `folder`: by default $GPUPOOL_SANDBOX_DIR, or one in the home folder."""

    def __init__(self, folder: Path | None = None) -> None:
        self.state = State.at(folder)

    def up(
        self,
        nodes: int | None = None,
        gpus: str | Sequence[str] = DEFAULT_GPUS,
        nvidia_smi: Path | None = None,
        values: Sequence[Path] = (),
        install: bool = True,
        progress: Callable[[str], None] = _silent,
        driver_memory_limits: Sequence[str] = (),
        old_driver: Sequence[str] = (),
        bare: Sequence[str] = (),
        remote_engine: Path | None = None,
        quick_restarts: bool = False,
    ) -> None:
        """Returns when GPU pods can be scheduled. A sandbox that already runs as asked is kept."""
        plan = make_plan(
            nodes, gpus, nvidia_smi, values, install, driver_memory_limits, old_driver, bare, remote_engine
        )
        plan = msgspec.structs.replace(plan, quick_restarts=quick_restarts)
        if os.pathsep in str(self.state.folder):
            raise GpupoolError(
                f"{self.state.folder} cannot go in KUBECONFIG. Set {STATE_VARIABLE} to a path with no colon."
            )
        host.require_suitable_host()
        cgroups = Cgroups.of_this_process()
        cgroups.require_usable()
        with self._exclusively("start the sandbox", progress):
            if self.is_up():
                self._require_plan(plan)
                progress("The sandbox is already up")
                return
            from gpupool.sandbox.cluster.startup import start_cluster

            with undone_on_failure(self._remove):
                self._remove()  # what a killed `up` or a reboot left
                shutil.rmtree(self.state.logs, ignore_errors=True)
                for folder in (self.state.running, self.state.logs):
                    folder.mkdir(mode=0o700)
                start_cluster(self.state, plan, cgroups.create(self.state.cgroup_name), progress)
                self._record(plan)

    def down(self, progress: Callable[[str], None] = _silent) -> bool:
        """Says whether there was anything to remove."""
        host.require_root()
        if not self.state.folder.is_dir():
            return Cgroups.of_this_process().destroy(self.state.cgroup_name)
        with self._exclusively("stop the sandbox", progress), uninterrupted():
            return self._remove()

    def is_up(self) -> bool:
        plan = self.plan()
        return plan is not None and all(
            Machine(self.state, name).init_pid() for name in (CONTROL, *plan.gpus)
        )

    def plan(self) -> Plan | None:
        """What the last `up` started, if it finished."""
        try:
            return msgspec.json.decode(self.state.plan.read_bytes(), type=Plan)
        except (OSError, msgspec.DecodeError):
            return None

    def command(self, argv: Sequence[str], node: str | None = None) -> list[str]:
        """An argv that runs `argv` on the cluster's network with the caller's own files, or on a node."""
        plan = self._running_plan()
        if node is None:
            return Machine(self.state, CONTROL).command(argv, "network")
        _require_name(node, [*plan.gpus, CONTROL])
        return Machine(self.state, node).command(argv, "login")

    def rerun_inside(self) -> None:
        """Replaces this process with the same gpupool command inside the sandbox.

        Returns instead if the sandbox is down, or this process is inside one already.
        """
        if INSIDE_VARIABLE not in os.environ and self.is_up():
            command = self.command([sys.executable, "-P", "-m", "gpupool", *sys.argv[1:]])
            sys.stdout.flush()
            os.execv(command[0], command)

    def inject_fault(self, node: str, card: int, fault: str) -> None:
        from gpupool.simulated_driver import inject_fault

        target = self._node(node)
        if target.gpus is None:
            raise GpupoolError(f"{node} has no cards. There are {self._running_plan().describe_nodes()}.")
        inject_fault(target.driver_root, card, fault)

    def restart_kubelet(self, node: str) -> None:
        """Returns when the new kubelet answers."""
        from gpupool.sandbox.cluster.startup import restart_kubelet

        restart_kubelet(self.state, self._node(node))

    def kubelet_killed(self, node: str) -> contextlib.AbstractContextManager[None]:
        """The block's end starts it again, and does not wait for it."""
        from gpupool.sandbox.cluster import outages

        return outages.kubelet_killed(self._node(node))

    def api_server_killed(self) -> contextlib.AbstractContextManager[None]:
        """The block's end starts it again, and does not wait for it."""
        from gpupool.sandbox.cluster import outages

        return outages.api_server_killed(self._control())

    def link_cut(self, node: str) -> contextlib.AbstractContextManager[None]:
        """Within the block, the node and its pods reach no other machine."""
        from gpupool.sandbox.cluster import outages

        return outages.link_cut(self._control(), self._node(node))

    def expire_watches(self) -> None:
        from gpupool.sandbox.cluster import outages

        outages.expire_watches(self._control())

    def open_portal(self, port: int | None = None) -> "PortalAccess":
        """Forwards a port of 127.0.0.1 to the portal, until `down`. By default it finds a free one."""
        from gpupool.sandbox.cluster.portal import open_portal

        self._running_plan()
        if INSIDE_VARIABLE in os.environ:
            raise GpupoolError("from inside the sandbox no port of the host can be opened. Run this outside.")
        with self._exclusively("open the portal", _silent):
            return open_portal(Machine(self.state, CONTROL), port)

    def reload(self, progress: Callable[[str], None] = _silent) -> None:
        """Installs or upgrades to the current code and chart. A failure leaves the cluster up."""
        from gpupool.sandbox.cluster.startup import reload_gpupool

        plan = self._running_plan()
        with self._exclusively("reload gpupool", progress):
            reload_gpupool(self.state, plan, progress)
            self._record(msgspec.structs.replace(plan, install=True))

    def _running_plan(self) -> Plan:
        host.require_root()
        if (plan := self.plan()) is None or not self.is_up():
            raise GpupoolError(f"no sandbox is up in {self.state.folder}. Run `gpupool sandbox up`.")
        return plan

    def _require_plan(self, wanted: Plan) -> None:
        running = self._running_plan()
        if running != wanted:
            difference = running.describe_nodes() if running.gpus != wanted.gpus else "other options"
            raise GpupoolError(
                f"the sandbox is already up, with {difference}. Run `gpupool sandbox down` first."
            )

    def _control(self) -> Machine:
        self._running_plan()
        return Machine(self.state, CONTROL)

    def _node(self, name: str) -> "Node":
        from gpupool.sandbox.cluster.startup import nodes_of

        nodes = {node.name: node for node in nodes_of(self.state, self._running_plan())}
        _require_name(name, list(nodes))
        return nodes[name]

    def _record(self, plan: Plan) -> None:
        write_atomically(self.state.plan, msgspec.json.encode(plan))

    def _remove(self) -> bool:
        self.state.plan.unlink(missing_ok=True)
        had_processes = Cgroups.of_this_process().destroy(self.state.cgroup_name)
        had_files = self.state.running.exists()
        if had_files:
            shutil.rmtree(self.state.running)
        return had_processes or had_files

    @contextlib.contextmanager
    def _exclusively(self, action: str, progress: Callable[[str], None]) -> Iterator[None]:
        callers_umask = os.umask(0o022)  # pods of any UID read what is written here
        try:
            self.state.folder.mkdir(parents=True, exist_ok=True)
            with self.state.lock.open("w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    progress("Waiting for another command that is working on this sandbox")
                    fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise GpupoolError(f"could not {action}: {error}") from error
        finally:
            os.umask(callers_umask)


def _require_name(name: str, names: Sequence[str]) -> None:
    if name not in names:
        raise GpupoolError(f"the sandbox has no node {name!r}. It has {', '.join(names)}.")
