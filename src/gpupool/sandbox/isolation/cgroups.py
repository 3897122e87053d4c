"""The sandbox's cgroups, under v1, hybrid or v2. They are also how `down` finds every process.

<parent>/gpupool-sandbox-<hash>/<machine>/init      the machine's own processes
                                         /kubepods  made by its kubelet
"""

import contextlib
import errno
import os
import re
import signal
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpupool.errors import GpupoolError

LEAF = "init"
SANDBOX_PREFIX = "gpupool-sandbox-"
# An empty cgroup of this name says that a sandbox switched the controller on; the last switches it off.
BORROWED_PREFIX = "gpupool-borrowed-"
NEEDED_V1 = frozenset({"cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "pids"})
NEEDED_V2 = frozenset({"cpu", "cpuset", "memory", "pids"})
REMOVAL_TIMEOUT_S = 60
POLL_S = 0.02


@dataclass(frozen=True)
class Hierarchy:
    mount_point: Path
    own: Path  # the caller's cgroup
    controllers: frozenset[str]  # none under v2


@dataclass(frozen=True)
class Cgroups:
    hierarchies: tuple[Hierarchy, ...]

    @classmethod
    def of_this_process(cls) -> "Cgroups":
        return cls.parse(Path("/proc/self/mountinfo").read_text(), Path("/proc/self/cgroup").read_text())

    @classmethod
    def parse(cls, mountinfo: str, membership: str) -> "Cgroups":
        found: dict[frozenset[str], Hierarchy] = {}
        for line in membership.splitlines():
            _, names, path = line.split(":", 2)
            controllers = frozenset(filter(None, names.split(",")))
            for root, mount_point in _mounts(mountinfo, controllers):
                if Path(path).is_relative_to(root) and ".." not in Path(path).parts:
                    own = mount_point / Path(path).relative_to(root)
                    found.setdefault(controllers, Hierarchy(mount_point, own, controllers))
        # Some v2 hosts keep a named v1 hierarchy for old containers; it controls nothing.
        has_v1 = any(controllers & NEEDED_V1 for controllers in found)
        return cls(tuple(hierarchy for key, hierarchy in found.items() if has_v1 or not key))

    @property
    def is_v2(self) -> bool:
        return len(self.hierarchies) == 1 and not self.hierarchies[0].controllers

    def require_usable(self) -> None:
        if self.is_v2:
            missing = NEEDED_V2 - _words(self.hierarchies[0].mount_point / "cgroup.controllers")
        else:
            missing = NEEDED_V1.difference(*(hierarchy.controllers for hierarchy in self.hierarchies))
        advice = "In a container, start it with --privileged; otherwise use a Linux VM."
        if missing:
            raise GpupoolError(
                f"the sandbox needs the cgroup controllers {', '.join(sorted(missing))}. {advice}"
            )
        for hierarchy in self.hierarchies:
            if not os.access(hierarchy.mount_point, os.W_OK):
                raise GpupoolError(f"the sandbox needs to write to {hierarchy.mount_point}. {advice}")
        if self.is_v2:
            _require_no_members(_v2_parent(self.hierarchies[0]))

    def create(self, sandbox: str) -> dict[str, Path]:
        """Returns the new folders, by where a machine mounts each below /sys/fs/cgroup."""
        if self.is_v2:
            folder = _v2_parent(self.hierarchies[0]) / sandbox
            folder.mkdir()
            _borrow_controllers(folder.parent)
            delegate_controllers(folder)
            return {".": folder}
        return {each.mount_point.name: make_child(each.own, sandbox) for each in self.hierarchies}

    def find(self, sandbox: str) -> list[Path]:
        found = []
        for hierarchy in self.hierarchies:
            for folder, children, _ in os.walk(hierarchy.mount_point):
                if sandbox in children:
                    found.append(Path(folder, sandbox))
                children[:] = [child for child in children if not child.startswith(SANDBOX_PREFIX)]
        return found

    def destroy(self, sandbox: str) -> bool:
        """Kills the sandbox's processes, which ends its namespaces too. Says whether it had any cgroup."""
        folders = self.find(sandbox)
        deadline = time.monotonic() + REMOVAL_TIMEOUT_S
        while left := [folder for folder in folders if not _try_to_remove(folder)]:
            if time.monotonic() > deadline:
                raise GpupoolError(f"processes in {left[0]} do not end. Run `gpupool sandbox down` again.")
            time.sleep(POLL_S)
        for folder in folders if self.is_v2 else ():
            _return_controllers(folder.parent)
        return bool(folders)


def make_child(parent: Path, name: str) -> Path:
    child = parent / name
    child.mkdir()
    if not (parent / "cgroup.controllers").exists():
        for setting in ("cpuset.cpus", "cpuset.mems"):  # a new v1 cpuset is empty, and takes no process
            if (parent / setting).exists():
                (child / setting).write_text((parent / setting).read_text())
    return child


def join(folders: Iterable[Path]) -> None:
    for folder in folders:
        (folder / "cgroup.procs").write_text("0")


def delegate_controllers(folder: Path) -> None:
    """Under v2, hands the folder's controllers to its children. It must hold no process itself."""
    _switch(folder, "+", _words(folder / "cgroup.controllers"))


def _mounts(mountinfo: str, controllers: frozenset[str]) -> Iterator[tuple[str, Path]]:
    for line in mountinfo.splitlines():
        mount, filesystem = (part.split() for part in line.split(" - ", 1))
        kind = "cgroup" if controllers else "cgroup2"
        if filesystem[0] == kind and controllers <= set(filesystem[-1].split(",")):
            yield _unescape(mount[3]), Path(_unescape(mount[4]))


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _v2_parent(hierarchy: Hierarchy) -> Path:
    """The nearest ancestor that hands out all that a kubelet needs, so that its limits still apply."""
    for folder in (hierarchy.own, *hierarchy.own.parents):
        if folder == hierarchy.mount_point or _words(folder / "cgroup.subtree_control") >= NEEDED_V2:
            return folder
    return hierarchy.mount_point


def _require_no_members(parent: Path) -> None:
    # Only the true root, which has no cgroup.type, may both hold processes and hand out controllers.
    if (parent / "cgroup.type").exists() and _words(parent / "cgroup.procs"):
        raise GpupoolError(
            f"{parent} holds processes, as in a container, so cgroup v2 lets it hand out no controllers. "
            f"Move them with `cd {parent}; mkdir init; xargs -rn1 < cgroup.procs > init/cgroup.procs`."
        )


def _borrow_controllers(parent: Path) -> None:
    missing = NEEDED_V2 - _words(parent / "cgroup.subtree_control")
    for controller in missing:
        (parent / f"{BORROWED_PREFIX}{controller}").mkdir(exist_ok=True)
    _switch(parent, "+", missing)


def _return_controllers(parent: Path) -> None:
    if any(parent.glob(f"{SANDBOX_PREFIX}*")):
        return
    for marker in parent.glob(f"{BORROWED_PREFIX}*"):
        with contextlib.suppress(OSError):  # the host has begun to use it meanwhile
            _switch(parent, "-", {marker.name.removeprefix(BORROWED_PREFIX)})
        marker.rmdir()


def _switch(folder: Path, sign: str, controllers: Iterable[str]) -> None:
    if change := " ".join(sign + controller for controller in sorted(controllers)):
        (folder / "cgroup.subtree_control").write_text(change)


def _try_to_remove(top: Path) -> bool:
    for path, _, _ in os.walk(top, topdown=False):
        try:
            _kill_members(Path(path))
            Path(path).rmdir()
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.ENOENT, errno.ENODEV):
                raise
    return not top.exists()


def _kill_members(folder: Path) -> None:
    # A process of another PID namespace is listed as 0, which to kill() means the caller's own group.
    for pid in _words(folder / "cgroup.procs") - {"0"}:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    if (folder / "freezer.state").exists():  # under v1 a frozen process cannot die
        (folder / "freezer.state").write_text("THAWED")


def _words(path: Path) -> set[str]:
    return set(path.read_text().split())
