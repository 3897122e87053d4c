"""Runs `why` for viewers: one pod at a time, with rests between, since the same thread places pods."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple

from gpupool.advice.results import Advice
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiError
from gpupool.portal.refusals import RefusedError
from gpupool.service import wait_at_most

log = logging.getLogger(__name__)
FRESH_S = 5
# An older answer is still better than none while others are ahead in the queue.
KEPT_S = 60
MOST_QUEUED = 16
# Of the thread's CPU time while an answer was worked out, so `why` gets at most a fifth of a core.
REST_FACTOR = 4
BUSY = "The answer is being worked out, one pod at a time."

PodName = tuple[str, str]
Advise = Callable[[str, str], Awaitable[Advice]]


class _Outcome(NamedTuple):
    made_at: float
    advice: Advice | tuple[HTTPStatus, str]


class Advising:
    def __init__(self, advise: Advise, clock: Callable[[], float] = time.monotonic) -> None:
        self._advise, self._clock = advise, clock
        self._outcomes: dict[PodName, _Outcome] = {}
        self._answered: dict[PodName, asyncio.Event] = {}
        self._queue: asyncio.Queue[PodName] = asyncio.Queue()

    async def run(self) -> None:
        while True:
            pod = await self._queue.get()
            cpu_s = time.thread_time()
            advice = await self._work_out(*pod)
            self._outcomes[pod] = _Outcome(self._clock(), advice)
            self._outcomes = {key: each for key, each in self._outcomes.items() if self._age_s(key) < KEPT_S}
            self._answered.pop(pod).set()
            await asyncio.sleep(REST_FACTOR * (time.thread_time() - cpu_s))

    async def advice(self, namespace: str, name: str, patience_s: float) -> tuple[Advice, float]:
        """With its age in seconds."""
        pod = (namespace, name)
        if self._age_s(pod) > FRESH_S:
            if pod not in self._answered and len(self._answered) < MOST_QUEUED:
                self._answered[pod] = asyncio.Event()
                self._queue.put_nowait(pod)
            if pod in self._answered:
                await wait_at_most(self._answered[pod], patience_s)
        if (age_s := self._age_s(pod)) >= KEPT_S:
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, BUSY, retry_s=2)
        advice = self._outcomes[pod].advice
        if isinstance(advice, tuple):
            raise RefusedError(*advice)
        return advice, age_s

    def _age_s(self, pod: PodName) -> float:
        return self._clock() - self._outcomes[pod].made_at if pod in self._outcomes else KEPT_S

    async def _work_out(self, namespace: str, name: str) -> Advice | tuple[HTTPStatus, str]:
        try:
            return await self._advise(namespace, name)
        except GpupoolError as error:
            if isinstance(error, ApiError) and error.not_found:
                return HTTPStatus.NOT_FOUND, f"There is no pod {namespace}/{name} that asks for a GPU."
            return HTTPStatus.BAD_GATEWAY, f"The cluster could not be read: {error}"
        except Exception:  # nothing here may end the process that places pods
            log.exception("explaining %s/%s failed", namespace, name)
            return HTTPStatus.INTERNAL_SERVER_ERROR, "That failed. The controller's log says why."
