"""Refused pods. kube-scheduler cannot see room appear on a card, so gpupool wakes those that now fit."""

import asyncio
import logging
from contextlib import ExitStack
from dataclasses import dataclass

from gpupool.controller.placing.gangs import Gangs
from gpupool.controller.placing.pacing import Pacer
from gpupool.controller.placing.pool import Pool
from gpupool.controller.placing.stamps import Stamper, StampRefusedError
from gpupool.kube.client import ApiError
from gpupool.kube.events import EventRecorder
from gpupool.kube.pods import Pod
from gpupool.scheduling.claim import Claim, GangKey, Stage, Tenancy
from gpupool.scheduling.offers import Mask
from gpupool.scheduling.refusals.refusal import Refusal
from gpupool.service import wait_at_most

log = logging.getLogger(__name__)
# A woken pod may not come back, for lack of CPU, say. After this long its room is offered to the next.
OFFER_S = 0.5
# The numbers in a refusal change with each pod that comes or goes; an event for each would be noise.
# The wait grows with the crowd, so that all of them together get about one a second.
REPEAT_EVENT_S, LONGEST_REPEAT_EVENT_S = 60, 1800
# kube-scheduler tries every refused pod again at any event, and writes each new reason to the pod.
# With more pods than this waiting, retries are paced, and a reason is kept until its event is due again.
FEW_WAITERS = 20
# Every gang and every preemptor goes through these.
PASSING = ("GangIncomplete", "GangStarting", "WaitingForVictims")


@dataclass
class _Waiter:
    pod: Pod
    claim: Claim
    nodes: Mask
    told: Refusal
    told_at: float
    repeated: bool
    woken: bool = False


class WaitingRoom:
    def __init__(self, pool: Pool, gangs: Gangs, stamper: Stamper, events: EventRecorder) -> None:
        self._pool, self._gangs, self._stamper, self._events = pool, gangs, stamper, events
        self._waiters: dict[str, _Waiter] = {}
        self.pacer = Pacer(pool.clock, self._may_fit)

    def add(self, pod: Pod, claim: Claim, nodes: Mask, known: Refusal | None = None) -> Refusal:
        """For a pod that can go to none of `nodes`. Returns why, which the caller may have `known`."""
        now, before = self._pool.clock(), self._waiters.get(pod.metadata.uid)
        repeat_s = min(max(len(self._waiters), REPEAT_EVENT_S), LONGEST_REPEAT_EVENT_S)
        recent = before if before and now - before.told_at < repeat_s else None
        crowded = len(self._waiters) > FEW_WAITERS
        if recent and crowded and (known is None or known.code == recent.told.code):
            refusal = recent.told
        else:
            refusal = known or self._pool.explain(claim, nodes)
        waiter = self._waiters[pod.metadata.uid] = _Waiter(
            pod.slim(), claim, nodes, refusal, now, bool(before)
        )
        self.pacer.forget(pod.metadata.uid)
        if recent and recent.told.code == refusal.code:
            waiter.told_at = recent.told_at
        else:
            warning = refusal.code not in PASSING
            self._events.record("Pod", pod.metadata, refusal.code, refusal.detail, warning=warning)
        return refusal

    def reason(self, pod_uid: str) -> str | None:
        return waiter.told.code if (waiter := self._waiters.get(pod_uid)) else None

    def offered(self, pod_uid: str) -> list[str]:
        """The nodes that last passed kube-scheduler's own filters."""
        return self._pool.placer.names(waiter.nodes) if (waiter := self._waiters.get(pod_uid)) else []

    def discard(self, pod: Pod) -> None:
        self._waiters.pop(pod.metadata.uid, None)
        self.pacer.forget(pod.metadata.uid)

    def pause_s(self, pod: Pod) -> float:
        """How long to hold back this pod's refusal."""
        waiter = self._waiters.get(pod.metadata.uid)
        return self.pacer.pause_s() if waiter and waiter.repeated and len(self._waiters) > FEW_WAITERS else 0

    def _may_fit(self, pod_uid: str) -> bool:
        waiter = self._waiters.get(pod_uid)
        if waiter is None or pod_uid in self._pool.holds:
            return True
        return self._pool.allotter.place(waiter.claim, waiter.nodes) is not None

    async def run(self) -> None:
        while True:
            await self._pool.room_appeared.wait()
            self._pool.room_appeared.clear()
            while await self.wake_those_that_fit():
                await wait_at_most(self._pool.room_appeared, OFFER_S)
                self._pool.room_appeared.clear()

    async def wake_those_that_fit(self) -> int:
        """Returns how many single pods were woken. A gang gets a hold, and the usher calls its pods."""
        pool = self._pool
        fitting: list[Pod] = []
        starting: dict[GangKey, list[Tenancy]] = {}
        tried: set[object] = set()
        with ExitStack() as what_if:
            for waiter in sorted(self._waiters.values(), key=lambda each: each.claim.queue_order):
                claim = waiter.claim
                hold = pool.holds.of(claim.uid)
                movable = hold is not None and hold.may_move
                if (claim.uid in pool.books.tenancies and not movable) or claim.gang in tried:
                    continue
                if gang := self._gangs.must_start_together(claim):
                    tried.add(gang)
                    if rooms := self._rooms_for_gang(gang, supposing=bool(fitting or starting)):
                        starting[gang] = rooms
                        what_if.enter_context(pool.books.supposing(rooms))
                elif not waiter.woken and (asked := self._likeness(waiter)) not in tried:
                    if room := self._room_for(waiter):
                        what_if.enter_context(pool.books.supposing([room]))
                        fitting.append(waiter.pod)
                    else:
                        tried.add(asked)
        for gang, rooms in starting.items():
            if earlier := pool.holds.of_gang(gang):
                pool.holds.drop(earlier)
            self._gangs.start(gang, rooms)
        await asyncio.gather(*map(self.call, fitting))
        return len(fitting)

    async def call(self, pod: Pod) -> None:
        """Makes kube-scheduler try the pod again."""
        waiter, woken = self._waiters.get(pod.metadata.uid), True
        if waiter:
            waiter.woken = True
        self.pacer.expect(pod.metadata.uid)
        try:
            if await self._stamper.stamp(pod) is None:
                self.discard(pod)
        except ApiError as error:
            log.warning("waking %s: %s", pod.full_name, error)
            # One that no write can wake is left to kube-scheduler, which tries it at the next cluster event.
            woken = isinstance(error, StampRefusedError)
        if waiter:
            waiter.woken = woken

    def _room_for(self, waiter: _Waiter) -> Tenancy | None:
        with self._pool.books.supposing(gone=[waiter.claim.uid]):
            grant = self._pool.allotter.place(waiter.claim, waiter.nodes)
        return Tenancy(waiter.claim, grant.node, grant, Stage.HELD) if grant else None

    def _rooms_for_gang(self, gang: GangKey, *, supposing: bool) -> list[Tenancy]:
        hold = self._pool.holds.of_gang(gang)
        if hold and not hold.may_move:
            return []
        with self._pool.books.supposing(gone=hold.members if hold else ()):
            rooms = self._gangs.rooms(gang, remember=not (supposing or hold))
        return rooms if isinstance(rooms, list) else []

    def _likeness(self, waiter: _Waiter) -> object:
        claim = waiter.claim
        limited = claim.namespace in self._pool.books.quotas.namespaces
        return (
            claim.request,
            waiter.nodes.tobytes(),
            limited and claim.namespace,
            claim.uid in self._pool.holds and claim.uid,
        )
