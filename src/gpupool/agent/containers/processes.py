"""From a GPU process to its pod and container, by way of its cgroup."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpupool.model.names import VISIBLE_DEVICES_VARIABLE

PROC = Path("/proc")
# cgroupfs writes pod<uid>/<id>; systemd writes ...-pod<uid, with underscores>.slice/<runtime>-<id>.scope.
# A static pod's UID is a hash with no dashes.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?![0-9a-f])")
_CONTAINER = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")
MAX_ENVIRONMENT_BYTES = 1024 * 1024
PF_EXITING = 0x4


@dataclass(frozen=True)
class Origin:
    pod_uid: str | None = None
    container_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What tells the ways to a card apart. A process can change some of it, so it serves only as a label."""

    name: str
    cgroups: str
    has_own_pids: bool
    visible_devices: str | None


def origin_of(pid: int, proc: Path = PROC) -> Origin | None:
    """None if there is no such process here: it is ending, or NVML's PIDs are of another namespace."""
    for thread in _threads(proc, pid):
        origin = parse_cgroups(_read(proc, thread, "cgroup"))
        # Cgroup v1 shows an ending thread at its root, and the driver may take seconds to let it go.
        if origin != Origin() or _is_alive(proc, thread):
            return origin
    return None


def pods_with_processes(proc: Path = PROC) -> set[str]:
    pids = (int(folder.name) for folder in proc.iterdir() if folder.name.isdigit())
    return {origin.pod_uid for pid in pids if (origin := origin_of(pid, proc)) and origin.pod_uid}


def traits_of(pid: int, proc: Path = PROC) -> Traits:
    pids = re.search(r"^NSpid:(.*)", _read(proc, pid, "status"), re.MULTILINE)
    variable = re.search(f"(?:^|\0){VISIBLE_DEVICES_VARIABLE}=([^\0]*)", _read(proc, pid, "environ"))
    return Traits(
        name=_read(proc, pid, "comm").strip(),
        cgroups=_read(proc, pid, "cgroup"),
        has_own_pids=pids is not None and len(pids[1].split()) > 1,
        visible_devices=variable[1] if variable else None,
    )


def unified_cgroup(pid: int, mounts: Path, proc: Path = PROC) -> Path | None:
    """The cgroup v2 folder of a process, if that belongs to its container alone."""
    line = next((line for line in _read(proc, pid, "cgroup").splitlines() if line.startswith("0::/")), "")
    origin, path = parse_cgroups(line), line.removeprefix("0::/")
    if not (origin.pod_uid and origin.container_id) or path.startswith(".."):
        return None
    return next((root / path for root in (mounts, mounts / "unified") if (root / path).is_dir()), None)


def parse_cgroups(text: str) -> Origin:
    for line in text.splitlines():
        # The first match is the kubelet's; a tenant that may make cgroups can name only deeper ones.
        if pod := _POD.search(line):
            container = _CONTAINER.search(line, pod.end())
            return Origin(pod[1].replace("_", "-"), container[0] if container else None)
    container = _CONTAINER.search(text)
    return Origin(None, container[0] if container else None)


def _threads(proc: Path, pid: int) -> Iterator[int]:
    """The first may end before the others."""
    yield pid
    with suppress(OSError):
        yield from (int(folder.name) for folder in (proc / str(pid) / "task").iterdir())


def _is_alive(proc: Path, thread: int) -> bool:
    after_name = _read(proc, thread, "stat").rpartition(")")[2].split()
    return bool(after_name) and not int(after_name[6]) & PF_EXITING


def _read(proc: Path, pid: int, name: str) -> str:
    try:
        with open(f"{proc}/{pid}/{name}", "rb") as file:  # noqa: PTH123 (pathlib would double the cost)
            return file.read(MAX_ENVIRONMENT_BYTES).decode(errors="replace")
    except OSError:
        return ""
