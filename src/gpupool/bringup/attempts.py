"""Makes the reconciler's writes a few at a time, and holds back those that have just failed."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from gpupool.kube.client import ApiError

log = logging.getLogger(__name__)
AT_ONCE = 8
RETRY_S = 10


class Attempts:
    def __init__(self, stir: Callable[[], None]) -> None:
        self._stir = stir
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._not_before: dict[str, float] = {}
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
            if not error.conflict and not error.not_found:
                self._refused(subject, error)
            elif error.conflict:
                self._stir()
            return False
        self._not_before.pop(subject, None)
        self.refusals.pop(subject, None)
        return True

    def put_off(self, subject: str, seconds: float) -> None:
        self._not_before[subject] = time.monotonic() + seconds

    def _refused(self, subject: str, error: ApiError) -> None:
        self.put_off(subject, RETRY_S)
        if self.refusals.get(subject) != str(error):
            log.warning("writing %s: %s", subject, error)
            if error.changed_nothing:
                self.refusals[subject] = str(error)
                self._stir()
