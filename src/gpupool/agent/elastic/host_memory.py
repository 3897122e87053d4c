"""Whether the host has room for a checkpoint, which lands in the process's own memory and cgroup."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpupool.agent.processes import PROC
from gpupool.model.sizes import MIB, format_mib

# Left under each limit, for the driver's own bookkeeping and for the program to go on living.
CGROUP_MARGIN_MIB = 128
# By the cgroup version: the limits, the use, and the part of that which the kernel can drop at no cost.
_V1 = (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_inactive_file")
_V2 = (("memory.max", "memory.high"), "memory.current", "inactive_file")


@dataclass(frozen=True)
class HostMemory:
    cgroups: Path  # where they are mounted
    margin_mib: int  # that the machine keeps available
    # Inside a container, the mount starts part of the way down a process's path, and that is all there is.
    may_be_nested: bool = False
    proc: Path = PROC

    def shortage(self, mib_by_pid: Mapping[int, int], under_way: Mapping[int, int]) -> str | None:
        """What speaks against parking these processes, beside those that are being parked."""
        needed_mib, all_by_pid = sum(mib_by_pid.values()), {**under_way, **mib_by_pid}
        try:
            limited = {pid: list(self._cgroups_of(pid, required=pid in mib_by_pid)) for pid in all_by_pid}
            for folder in dict.fromkeys(folder for pid in mib_by_pid for folder in limited[pid]):
                coming_mib = sum(mib for pid, mib in all_by_pid.items() if folder in limited[pid])
                if (short_mib := coming_mib + CGROUP_MARGIN_MIB - _spare_mib(folder)) > 0:
                    return (
                        f"its {format_mib(needed_mib)} would pass a limit on its host memory. "
                        f"Raise the limit by {format_mib(int(short_mib))} or more"
                    )
            spare_mib = _figure((self.proc / "meminfo").read_text(), "MemAvailable:") // 1024
        except (OSError, ValueError) as error:
            return f"its host memory cannot be read ({error})"
        if (short_mib := sum(all_by_pid.values()) + self.margin_mib - spare_mib) > 0:
            return f"the machine is {format_mib(short_mib)} short of memory for its {format_mib(needed_mib)}"
        return None

    def _cgroups_of(self, pid: int, *, required: bool) -> Iterator[Path]:
        """Its own, then each above it."""
        try:
            text = (self.proc / str(pid) / "cgroup").read_text(errors="replace")
        except OSError:
            if required:
                raise
            return
        first_version = re.search(r"^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:/(.*)", text, re.MULTILINE)
        found = first_version or re.search(r"^0::/(.*)", text, re.MULTILINE)
        root = self.cgroups / "memory" if first_version else self.cgroups
        path = PurePosixPath(found[1] if found else "")
        if ".." in path.parts or not (self.may_be_nested or (root / path).is_dir()):
            raise ValueError("its cgroup is out of sight")
        yield from (root / each for each in (path, *path.parents))


def _spare_mib(folder: Path) -> float:
    for limit_names, use_name, droppable in (_V1, _V2):
        if (folder / limit_names[0]).exists():
            limits = [(folder / name).read_text().strip() for name in limit_names]
            lowest = min((int(limit) for limit in limits if limit != "max"), default=None)
            if lowest is not None:
                droppable_bytes = _figure((folder / "memory.stat").read_text(), droppable)
                return (lowest - int((folder / use_name).read_text()) + droppable_bytes) // MIB
    return float("inf")


def _figure(text: str, name: str) -> int:
    found = re.search(rf"^{name} +(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else 0
