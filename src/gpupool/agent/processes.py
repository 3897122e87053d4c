"""From a GPU process to its pod and container, by way of its cgroup."""

import re
from dataclasses import dataclass
from pathlib import Path

# cgroupfs writes pod<uid>/<id>; systemd writes ...-pod<uid, with underscores>.slice/<runtime>-<id>.scope.
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_CONTAINER = re.compile(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])")


@dataclass(frozen=True)
class Origin:
    pod_uid: str | None = None
    container_id: str | None = None


def origin_of(pid: int, proc: Path = Path("/proc")) -> Origin | None:
    """None if there is no such process here: it has ended, or NVML's PIDs are of another namespace."""
    try:
        return parse_cgroups((proc / str(pid) / "cgroup").read_text(errors="replace"))
    except OSError:
        return None


def unified_cgroup(pid: int, mounts: Path, proc: Path = Path("/proc")) -> Path | None:
    """The cgroup v2 folder of a process, if that belongs to its container alone."""
    try:
        lines = (proc / str(pid) / "cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return None
    path = next((line.removeprefix("0::/") for line in lines if line.startswith("0::/")), "")
    if not parse_cgroups(path).container_id or path.startswith(".."):
        return None
    return next((root / path for root in (mounts, mounts / "unified") if (root / path).is_dir()), None)


def parse_cgroups(text: str) -> Origin:
    for line in text.splitlines():
        # The first match is the kubelet's; a tenant that may make cgroups can name only deeper ones.
        if pod := _POD.search(line):
            container = _CONTAINER.search(line, pod.end())
            return Origin(pod[1].replace("_", "-"), container[0] if container else None)
    return Origin()
