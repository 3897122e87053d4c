"""Makes the reconciler's writes a few at a time, and holds back those that have just failed."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from gpupool.kube.client import ApiError

log = logging.getLogger(__name__)
AT_ONCE = 8
RETRY_S = 10
QUICK_RETRIES = 20


class Attempts:
    def __init__(self, stir: Callable[[], None]) -> None:
        self._stir = stir
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._not_before: dict[str, float] = {}
        self._conflicts: Counter[str] = Counter()
        # What the API server last said, by what was being written.
        self.refusals: dict[str, str] = {}

    async def make(self, subject: str, write: Callable[[], Awaitable[object]]) -> bool:
        if time.monotonic() < self._not_before.get(subject, 0):
            return False
        try:
            async with self._turns:
                await write()
        except ApiError as error:
            # Decided on a view that was out of date. A watch brings the news, or has already.
            self._conflicts[subject] += error.conflict
            if error.conflict and self._conflicts[subject] <= QUICK_RETRIES:
                self._stir()
            elif not error.not_found:
                self._refused(subject, error)
            return False
        del self._conflicts[subject]
        self._not_before.pop(subject, None)
        self.refusals.pop(subject, None)
        return True

    def put_off(self, subject: str, seconds: float) -> None:
        self._not_before[subject] = time.monotonic() + seconds

    def _refused(self, subject: str, error: ApiError) -> None:
        self.put_off(subject, RETRY_S if error.changed_nothing else 1)
        if self.refusals.get(subject) != str(error):
            log.warning("writing %s: %s", subject, error)
            if error.changed_nothing:
                self.refusals[subject] = str(error)
                self._stir()
