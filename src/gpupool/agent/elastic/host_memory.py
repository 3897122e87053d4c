"""Whether the host has room for a checkpoint, which lands in the process's own memory and cgroup.

A parked program's CPU threads run on, so the room is judged by the most that it has been seen to use, and
is watched while it is parked. The kernel's own peak would not do: it counts page cache and checkpoints.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpupool.agent.elastic.memory_cgroups import MemoryCgroups, charge_of
from gpupool.model.sizes import format_mib

# Left under each limit, for the driver's own bookkeeping and for the program to go on living.
CGROUP_MARGIN_MIB = 128


class _History(NamedTuple):
    """Of a cgroup with a limit. The peaks leave its checkpoints out."""

    peak_mib: int
    peak_before_parking_mib: int
    parked_mib: int


class HostMemory:
    def __init__(self, cgroups: MemoryCgroups, margin_mib: int) -> None:
        """The machine keeps `margin_mib` available."""
        self._cgroups, self._margin_mib = cgroups, margin_mib
        self._homes: dict[int, Path] = {}  # each process's own cgroup
        self._histories: dict[Path, _History] = {}

    def watch(self, parked_mib_by_pid: Mapping[int, int], moving: Collection[int]) -> set[int]:
        """Takes every process that may be parked, with 0 for one that is not; `moving` are in mid-step.
        Returns those that have used up half of the room that was left above their earlier peak."""
        self._find_homes(parked_mib_by_pid)
        parked_mib: Counter[Path] = Counter()
        for pid, home in self._homes.items():
            parked_mib[home] += parked_mib_by_pid[pid]
        self._histories = {home: each for home, each in self._histories.items() if home in parked_mib}
        steady = parked_mib.keys() - {self._homes.get(pid) for pid in moving}
        cramped = {home for home in steady if self._note_use(home, parked_mib[home])}
        return {pid for pid, home in self._homes.items() if home in cramped and parked_mib_by_pid[pid]}

    def shortage(self, mib_by_pid: Mapping[int, int], under_way: Mapping[int, int]) -> str | None:
        """What speaks against parking these processes, beside those that are being parked."""
        needed_mib, all_by_pid = sum(mib_by_pid.values()), {**under_way, **mib_by_pid}
        try:
            folders = {pid: self._cgroups.of(pid) for pid in mib_by_pid}
            for pid in under_way.keys() - folders.keys():
                with suppress(OSError):  # it has ended
                    folders[pid] = self._cgroups.of(pid)
            for folder in dict.fromkeys(folder for pid in mib_by_pid for folder in folders[pid]):
                coming_mib = sum(all_by_pid[pid] for pid in folders if folder in folders[pid])
                if (short_mib := self._short_mib(folder, coming_mib)) > 0:
                    return (
                        f"its {format_mib(needed_mib)} would pass a limit on its host memory. "
                        f"Raise the limit by {format_mib(short_mib)} or more"
                    )
            spare_mib = self._cgroups.available_mib()
        except (OSError, ValueError) as error:
            return f"its host memory cannot be read ({error})"
        if (short_mib := sum(all_by_pid.values()) + self._margin_mib - spare_mib) > 0:
            return f"the machine is {format_mib(short_mib)} short of memory for its {format_mib(needed_mib)}"
        return None

    def _short_mib(self, folder: Path, coming_mib: int) -> int:
        if (charge := charge_of(folder)) is None:
            return 0
        history = self._histories.get(folder)
        most_mib = max(charge.working_mib, history.peak_mib + history.parked_mib if history else 0)
        return most_mib + coming_mib + CGROUP_MARGIN_MIB - charge.limit_mib

    def _find_homes(self, pids: Collection[int]) -> None:
        known, self._homes = self._homes, {}
        for pid in pids:
            with suppress(OSError, ValueError):  # `shortage` tells of it
                self._homes[pid] = known.get(pid) or self._cgroups.of(pid)[0]

    def _note_use(self, home: Path, parked_mib: int) -> bool:
        """Returns whether it is running out."""
        try:
            charge = charge_of(home)
        except (OSError, ValueError):
            return False
        if charge is None:
            return False
        own_mib = charge.firm_mib - parked_mib
        history = self._histories.get(home, _History(own_mib, own_mib, 0))
        peak_mib = max(history.peak_mib, own_mib)
        before_mib = history.peak_before_parking_mib if parked_mib else peak_mib
        self._histories[home] = _History(peak_mib, before_mib, parked_mib)
        return own_mib - before_mib > charge.limit_mib - charge.firm_mib
