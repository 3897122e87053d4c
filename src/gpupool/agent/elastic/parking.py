"""One parking, from the first order until every process is off the card or one has declined."""

from collections.abc import Callable
from typing import NamedTuple

from gpupool.agent.elastic.borrower import Borrower
from gpupool.agent.elastic.protocol import Phase, park_order
from gpupool.agent.elastic.tenant_socket import Link

# Published figures are about 2 GiB a second.
FINISH_S = 180
# Until the next try. A failure outlasts the wait before an eviction; a busy spell does not.
AFTER_FAILURE_S, AFTER_SHORTAGE_S, AFTER_BUSY_S = 30, 5, 1


class Setback(NamedTuple):
    cause: str | None  # None if it merely turned out to be busy
    pause_s: float


class Parking:
    def __init__(self, borrower: Borrower, now: float, *, even_if_busy: bool) -> None:
        self._borrower, self._began_at, self.even_if_busy = borrower, now, even_if_busy
        self._ordered_mib: dict[Link, int] = {}

    def advance(self, now: float, shortage: Callable[[Borrower], str | None]) -> Setback | None:
        """A process that is still being restored is ordered once that is over."""
        links = self._borrower.on_card
        for link in links:
            if link.is_silent(now):
                link.hang_up()
                return Setback("one of its GPU processes does not answer", AFTER_FAILURE_S)
        if now > self._began_at + FINISH_S:
            return Setback(f"it was still on the card after {FINISH_S} s", AFTER_FAILURE_S)
        ready = [link for link in links if link.is_current and link.report.phase is Phase.HOLDING]
        if ready and (obstacle := self._borrower.obstacle(now)):
            return Setback(obstacle, AFTER_BUSY_S)
        if any(self._has_declined(link) for link in ready):
            stuck = Setback("its calls or kernels do not end", AFTER_FAILURE_S)
            return stuck if self.even_if_busy else Setback(None, AFTER_BUSY_S)
        if ready and (cause := shortage(self._borrower)):
            return Setback(cause, AFTER_SHORTAGE_S)
        for link in ready:
            self._ordered_mib[link] = link.report.memory_mib
            link.order(park_order(link.report.memory_mib, even_if_busy=self.even_if_busy))
        return None

    def _has_declined(self, link: Link) -> bool:
        """A busy process that has only outgrown its order gets another."""
        grown = self.even_if_busy and link.report.memory_mib > self._ordered_mib.get(link, 0)
        return link in self._ordered_mib and not grown
