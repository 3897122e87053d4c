"""ORION_GMEM and ORION_RATIO, when they have changed at a CUDA start, ask for a resize."""

from gpupool.agent.elastic.protocol import Report
from gpupool.model.enforcement import WantedSize
from gpupool.model.grant import CardShare
from gpupool.model.quantity import parse_quantity
from gpupool.model.sizes import MIB
from gpupool.shim.limits import MAX_MEMORY_MIB

# How long a start waits for its new size, and how long the controller has to see the request.
DELAY_S, LASTS_S = 5, 60


class Wishes:
    """A variable is compared with its last value, not the Grant, or it would undo any other resize."""

    def __init__(self, started_with: CardShare) -> None:
        self._last = self._before = started_with.memory_mib, started_with.compute_percent
        self._granted, self._made_at = started_with, 0.0
        self.wanted: WantedSize | None = None

    def hear(self, report: Report, now: float) -> None:
        memory_mib = _memory_mib(report.memory_variable) or self._last[0]
        percent = _percent(report.compute_variable) or self._last[1]
        wanted = WantedSize(
            memory_mib=None if memory_mib in (self._last[0], self._granted.memory_mib) else memory_mib,
            compute_percent=None if percent in (self._last[1], self._granted.compute_percent) else percent,
        )
        if wanted != WantedSize():
            self.wanted, self._made_at, self._before = wanted, now, self._last
        elif (memory_mib, percent) != self._last:
            self.wanted = None
        self._last = memory_mib, percent

    def follow(self, granted: CardShare, now: float) -> None:
        if granted != self._granted:
            self.wanted = None
        elif self.wanted and now > self._made_at + LASTS_S:
            self.wanted, self._last = None, self._before  # refused or unheard, so the next start asks again
        self._granted = granted

    def delays_start(self, now: float) -> bool:
        return self.wanted is not None and now < self._made_at + DELAY_S


def _memory_mib(text: str) -> int | None:
    """A bare number is MiB, and 4Gi means what it says."""
    amount = parse_quantity(text) or 0
    mib: int = int(amount) if text.isdigit() and amount <= MAX_MEMORY_MIB else amount // MIB
    return mib if 0 < mib <= MAX_MEMORY_MIB else None


def _percent(text: str) -> int | None:
    return int(text) if text.isdigit() and 0 < int(text) <= 100 else None
