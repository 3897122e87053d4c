"""Reads the memory cgroups of a process, of either version."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gpupool.agent.containers.processes import PROC
from gpupool.model.sizes import MIB

# By the cgroup version: the files of the limits and of the use, and the prefix of the statistics.
_V1 = (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_")
_V2 = (("memory.max", "memory.high"), "memory.current", "")
_V1_UNLIMITED_BYTES = 2**62


class Charge(NamedTuple):
    limit_mib: int
    working_mib: int  # less the page cache that the kernel can drop at no cost
    firm_mib: int  # less all page cache: what the kernel kills for


@dataclass(frozen=True)
class MemoryCgroups:
    mount: Path
    # Inside a container, the mount starts part of the way down a process's path, and that is all there is.
    may_be_nested: bool = False
    proc: Path = PROC

    def of(self, pid: int) -> list[Path]:
        """Its own, then each above it. Raises OSError or ValueError."""
        text = (self.proc / str(pid) / "cgroup").read_text(errors="replace")
        first_version = re.search(r"^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:/(.*)", text, re.MULTILINE)
        found = first_version or re.search(r"^0::/(.*)", text, re.MULTILINE)
        root = self.mount / "memory" if first_version else self.mount
        path = PurePosixPath(found[1] if found else "")
        folders = [root / each for each in (path, *path.parents)]
        if self.may_be_nested:
            folders = [folder for folder in folders if folder.is_dir()] or [root]
        if ".." in path.parts or not (self.may_be_nested or folders[0].is_dir()):
            raise ValueError("its cgroup is out of sight")
        return folders

    def available_mib(self) -> int:
        return _figure((self.proc / "meminfo").read_text(), "MemAvailable:") // 1024


def charge_of(folder: Path) -> Charge | None:
    """None if it has no limit. Raises OSError or ValueError."""
    for limit_names, use_name, prefix in (_V1, _V2):
        try:
            limits = [_read(folder, name) for name in limit_names]
        except FileNotFoundError:
            continue
        lowest = min((int(limit) for limit in limits if limit != "max"), default=_V1_UNLIMITED_BYTES)
        if lowest < _V1_UNLIMITED_BYTES:
            statistics = _read(folder, "memory.stat")
            working = int(_read(folder, use_name)) - _figure(statistics, f"{prefix}inactive_file")
            firm = working - _figure(statistics, f"{prefix}active_file")
            return Charge(lowest // MIB, working // MIB, firm // MIB)
        break
    return None


def _read(folder: Path, name: str) -> str:
    """At a third of the cost of Path.read_text, since it is done for each tenant at each look."""
    with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(2**14).decode().strip()


def _figure(text: str, name: str) -> int:
    _, found, rest = f"\n{text}".partition(f"\n{name} ")
    return int(rest.split(maxsplit=1)[0]) if found else 0
