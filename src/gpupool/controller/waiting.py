"""Refused pods. kube-scheduler cannot see room appear on a card, so gpupool wakes those that now fit."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from gpupool.controller.pool import Pool
from gpupool.controller.stamps import Stamper, StampRefusedError
from gpupool.kube.client import ApiError
from gpupool.kube.events import EventRecorder
from gpupool.kube.objects import Pod
from gpupool.model.request import Request
from gpupool.scheduling.refusal import Refusal
from gpupool.service import wait_at_most

log = logging.getLogger(__name__)
# A woken pod may not come back, for lack of CPU, say. After this long its room is offered to the next.
OFFER_S = 0.5
# The numbers in a refusal change with each pod that comes or goes; an event for each would be noise.
REPEAT_EVENT_S = 60


@dataclass
class _Waiter:
    pod: Pod
    request: Request
    nodes: Sequence[str]
    told: Refusal
    told_at: float
    woken: bool = False


class WaitingRoom:
    def __init__(self, pool: Pool, stamper: Stamper, events: EventRecorder) -> None:
        self._pool, self._stamper, self._events = pool, stamper, events
        self._waiters: dict[str, _Waiter] = {}

    def add(self, pod: Pod, request: Request, nodes: Sequence[str], refusal: Refusal) -> None:
        now, before = self._pool.clock(), self._waiters.get(pod.metadata.uid)
        waiter = self._waiters[pod.metadata.uid] = _Waiter(pod, request, nodes, refusal, now)
        if before and before.told.code == refusal.code and now - before.told_at < REPEAT_EVENT_S:
            waiter.told, waiter.told_at = before.told, before.told_at
        else:
            self._events.record("Pod", pod.metadata, refusal.code, refusal.detail)

    def discard(self, pod: Pod) -> None:
        self._waiters.pop(pod.metadata.uid, None)

    async def run(self) -> None:
        while True:
            await self._pool.room_appeared.wait()
            self._pool.room_appeared.clear()
            while await self.wake_those_that_fit():
                await wait_at_most(self._pool.room_appeared, OFFER_S)
                self._pool.room_appeared.clear()

    async def wake_those_that_fit(self) -> int:
        fitting = []
        with ExitStack() as what_if:
            for waiter in sorted(self._waiters.values(), key=_queue_order):
                if not waiter.woken and (grant := self._pool.find(waiter.request, waiter.nodes)):
                    what_if.enter_context(self._pool.ledger.supposing(waiter.pod.metadata.uid, grant))
                    waiter.woken = True
                    fitting.append(waiter)
        await asyncio.gather(*map(self._wake, fitting))
        return len(fitting)

    async def _wake(self, waiter: _Waiter) -> None:
        try:
            if await self._stamper.stamp(waiter.pod) is None:
                self.discard(waiter.pod)
        except ApiError as error:
            log.warning("waking %s: %s", waiter.pod.full_name, error)
            # One that no write can wake is left to kube-scheduler, which tries it at the next cluster event.
            waiter.woken = isinstance(error, StampRefusedError)


def _queue_order(waiter: _Waiter) -> tuple[int, str]:
    return -waiter.pod.spec.priority, waiter.pod.metadata.creation_timestamp or ""
