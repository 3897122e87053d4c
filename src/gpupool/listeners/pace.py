"""A rate limit that delays, and so loses nothing of a lawful burst."""

import asyncio
import time

# uvloop rounds anything less to no sleep at all.
SHORTEST_SLEEP_S = 0.001


class Pace:
    """Lets a client spend `per_s` a second, in any unit, and `burst` at once after a rest."""

    def __init__(self, per_s: float, burst: float) -> None:
        self._per_s, self._burst_s = per_s, burst / per_s
        self._paid_at = float("-inf")

    @property
    def is_rested(self) -> bool:
        return self._paid_at <= time.monotonic() - self._burst_s

    def charge(self, cost: float) -> None:
        self._paid_at = max(self._paid_at, time.monotonic() - self._burst_s) + cost / self._per_s

    async def wait(self) -> None:
        """Always yields, so that other clients get their turn."""
        await asyncio.sleep(0)
        while (owed_s := self._paid_at - time.monotonic()) > 0:  # noqa: ASYNC110 (others spend meanwhile)
            await asyncio.sleep(max(owed_s, SHORTEST_SLEEP_S))
