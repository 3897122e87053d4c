"""One term of leadership: fence the predecessor, rebuild the ledger from pods, then serve."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

from gpupool.bringup.reconciler import Reconciler
from gpupool.controller import metrics
from gpupool.controller.eviction.broken_gangs import BrokenGangs
from gpupool.controller.eviction.evictions import Evictions
from gpupool.controller.eviction.overruns import OverrunEvictor
from gpupool.controller.eviction.preemptor import Preemptor
from gpupool.controller.eviction.usher import Usher
from gpupool.controller.placing.binder import Binder, StillLeading
from gpupool.controller.placing.filtering import Filter
from gpupool.controller.placing.gangs import Gangs
from gpupool.controller.placing.pool import Pool
from gpupool.controller.placing.pricing import keep_prices_fresh
from gpupool.controller.placing.setbacks import Setbacks
from gpupool.controller.placing.stamps import REQUEST_LIFE_S, Stamper
from gpupool.controller.placing.waiting import WaitingRoom
from gpupool.controller.placing.watches import Watches
from gpupool.controller.quota_status import keep_quota_status
from gpupool.controller.remote.cards import RemoteCards
from gpupool.controller.resizing.resizes import Resizer
from gpupool.controller.settings import ControllerSettings
from gpupool.controller.volcano import keep_groups_queued
from gpupool.dialects import gpu_resource_names
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.events import EventRecorder
from gpupool.kube.gpu_nodes import GpuNode
from gpupool.kube.pod_groups import VOLCANO_API
from gpupool.kube.pods import Pod
from gpupool.model.migration import Migration
from gpupool.picture.other_stack import as_bystander
from gpupool.picture.vetting import Vetting
from gpupool.service import background, wait_at_most

log = logging.getLogger(__name__)
RETRY_S = 1
# For nodes that joined while nobody led to be closed until they are validated.
GATE_WAIT_S = 1
DEFAULT_SCHEDULER = "default-scheduler"


class Term:
    def __init__(
        self,
        api: ApiClient,
        events: EventRecorder,
        settings: ControllerSettings,
        still_leading: StillLeading,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._api, self._events, self._settings = api, events, settings
        self._stamper = Stamper(api)
        pool = self.pool = Pool(settings, clock)
        pool.readiness.release_namespace = settings.namespace
        setbacks, evictions = Setbacks(clock), Evictions(api, pool, events)
        self._gangs = Gangs(pool, setbacks)
        self.binder = Binder(api, pool, self._stamper, still_leading)
        self.waiting = WaitingRoom(pool, self._gangs, self._stamper, events)
        answers = Filter(pool, self._gangs, self.waiting)
        self.filter, self.rank = answers.filter, answers.rank
        self.usher = Usher(api, pool, self.waiting, setbacks, events)
        self.preemptor = Preemptor(
            pool,
            evictions,
            events,
            setbacks,
            still_leading,
            lambda: Vetting(api, pool.rules, gpu_resource_names(settings.admission.dialects)),
            self.waiting.offered,
        )
        self.broken_gangs = BrokenGangs(pool, evictions, still_leading)
        self.evictor = OverrunEvictor(evictions, events, pool, settings.evict_over_grant)
        self.resizer = Resizer(api, events, pool, settings.placement, still_leading)
        self.remote = RemoteCards(api, pool, events, settings.admission)
        self.serving = asyncio.Event()

    async def run(self) -> None:
        reconciler = Reconciler(self._api, self._events, self._settings.namespace)
        async with background(reconciler.run()):
            await self.fence()
            await wait_at_most(reconciler.has_passed, GATE_WAIT_S)
            await self._serve()

    async def _serve(self) -> None:
        watches = Watches(
            self._api,
            self._settings.namespace,
            self.pool,
            pod_changed=self.pod_changed,
            pod_removed=self.pod_removed,
            cards_changed=self.cards_changed,
        )
        async with watches.running():
            log.info(
                "leading, with %d pods and %d GPU nodes",
                len(watches.pods.objects),
                len(watches.cards.objects),
            )
            self.resume()
            async with background(*self._loops(watches)):
                with metrics.leading(self.pool, self.waiting, self.remote.tenants):
                    self.serving.set()
                    await asyncio.Future()

    async def fence(self) -> None:
        while True:
            try:
                refused = await self._stamper.stamp_all_unbound()
                break
            except ApiError as error:
                log.error("cannot place pods until every unbound GPU pod is stamped: %s", error)
                await asyncio.sleep(RETRY_S)
        for pod, refusal in refused:
            delay = f"delays each start of gpupool's controller by {REQUEST_LIFE_S} s"
            message = f"this pod cannot be annotated, which {delay}. Delete it. {refusal}"
            self._events.record("Pod", pod.metadata, "CannotBeFenced", message)
        if refused:
            await asyncio.sleep(REQUEST_LIFE_S)

    def resume(self) -> None:
        """What the predecessor left half done gets its room back before any other pod is placed."""
        self.pool.placer.catch_up()
        self.usher.resume()
        for gang in self.broken_gangs.broken():
            if isinstance(rooms := self._gangs.rooms(gang), list):
                self._gangs.start(gang, rooms)
        if self._settings.preemption.enabled:
            self.preemptor.restore()

    def pod_changed(self, pod: Pod) -> None:
        if self._settings.admission.migration is not Migration.NONE:
            pod = as_bystander(pod)
        if pod.spec.node_name:
            self._no_longer_waiting(pod)
        elif not pod.asks_for_cards and pod.spec.scheduler_name != DEFAULT_SCHEDULER:
            # It may be in our kube-scheduler's queue, and must never be held back.
            self.waiting.pacer.expect(pod.metadata.uid, math.inf)
        elif pod.asks_for_cards and pod.untried:
            self.waiting.pacer.expect(pod.metadata.uid)
        self.pool.pod_changed(pod)
        self.resizer.pod_changed(pod)
        self.remote.pod_changed(pod)

    def pod_removed(self, pod: Pod) -> None:
        self._no_longer_waiting(pod)
        self.pool.pod_removed(pod)
        self.remote.pod_removed(pod)

    def cards_changed(self, node: GpuNode) -> None:
        self.pool.cards_changed(node)
        self.resizer.cards_changed(node)
        self.evictor.cards_changed(node)

    def _no_longer_waiting(self, pod: Pod) -> None:
        self.waiting.discard(pod)
        self._gangs.forget(pod.metadata.uid)

    def _loops(self, watches: Watches) -> list[Coroutine[Any, Any, None]]:
        api, settings, pods = self._api, self._settings, watches.pods.objects
        loops = [
            *(
                part.run()
                for part in (self.binder, self.waiting, self.usher, self.broken_gangs, self.evictor)
            ),
            self.resizer.run(pods),
            self.remote.run(),
            keep_prices_fresh(self.pool.placer),
            keep_quota_status(api, self.pool, watches.quotas.objects),
        ]
        if settings.preemption.enabled:
            loops.append(self.preemptor.run())
        if settings.replaces_volcano:
            loops.append(keep_groups_queued(api, watches.pod_groups[VOLCANO_API].objects))
        return loops
