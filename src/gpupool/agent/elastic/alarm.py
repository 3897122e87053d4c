"""A timer on the running loop, in monotonic time."""

import asyncio
import time
from collections.abc import Callable


class Alarm:
    """Rings once, at the earliest time that was asked for."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._set: tuple[float, asyncio.TimerHandle] | None = None

    def now(self) -> None:
        self.by(0)

    def by(self, when: float | None) -> None:
        if when is None or (self._set and self._set[0] <= when):
            return
        if self._set:
            self._set[1].cancel()
        self._set = when, asyncio.get_running_loop().call_later(when - time.monotonic(), self._go_off)

    def _go_off(self) -> None:
        self._set = None
        self._ring()
