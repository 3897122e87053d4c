"""Takes up resizes, from GpuResize objects and from elastic containers, and tells of their outcomes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from weakref import WeakValueDictionary

from gpupool.controller.placing.binder import StillLeading
from gpupool.controller.placing.pool import Pool
from gpupool.controller.resizing.steps import (
    POD_GONE,
    Change,
    NotLeadingError,
    ResizeSteps,
    Wish,
    has_proposal,
    patiently,
)
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.events import EventRecorder
from gpupool.kube.gpu_nodes import GpuNode
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import Pod
from gpupool.kube.resizes import GPU_RESIZES, GpuResize, Phase, ResizeStatus
from gpupool.kube.watch import Watch
from gpupool.model.enforcement import WantedSize
from gpupool.scheduling.refusals.refusal import Refusal
from gpupool.scheduling.resizing import describe_size
from gpupool.scheduling.settings import PlacementSettings
from gpupool.service import background

log = logging.getLogger(__name__)
# So that a flood of requests leaves connections for Bindings.
PODS_AT_ONCE = 16
KEEP_FINISHED = timedelta(hours=1)
SWEEP_S = 60


class _Job(NamedTuple):
    namespace: str
    pod: str
    work: Callable[[], Awaitable[None]]
    created: str = ""


class Resizer:
    """`pod_changed` and `cards_changed` must directly follow the Pool's, with no await between."""

    def __init__(
        self,
        api: ApiClient,
        events: EventRecorder,
        pool: Pool,
        settings: PlacementSettings,
        still_leading: StillLeading,
    ) -> None:
        self._api, self._events, self._pool = api, events, pool
        self.steps = ResizeSteps(api, pool, settings, still_leading)
        self.requests = Watch(
            api,
            GPU_RESIZES,
            GpuResize,
            added=self._requested,
            changed=_ignore,
            removed=_ignore,
            optional=True,
        )
        self._jobs: list[_Job] = []
        self._job_added = asyncio.Event()
        self._slots = asyncio.Semaphore(PODS_AT_ONCE)
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        # What the agents say that containers want: by node, then by pod UID and container.
        self._wanted: dict[str, dict[tuple[str, str], WantedSize]] = {}
        self._newly_wanted: set[tuple[str, str, str]] = set()

    def pod_changed(self, pod: Pod) -> None:
        self.steps.pod_changed(pod)
        if has_proposal(pod) and pod.metadata.uid not in self.steps.pinned:
            self._add(_Job(pod.metadata.namespace, pod.metadata.name, partial(self._drop_leftover, pod)))

    def cards_changed(self, node: GpuNode) -> None:
        """Each size is tried once, when it first appears."""
        self.steps.cards_changed(node)
        name = node.metadata.name
        before = self._wanted.pop(name, {})
        if now := {(t.pod_uid, t.container): t.wanted for t in node.status.tenants if t.wanted}:
            self._wanted[name] = now
            self._newly_wanted |= {(name, *key) for key, size in now.items() if before.get(key) != size}
            self._job_added.set()

    async def run(self, pods: Mapping[str, Pod]) -> None:
        """`pods` is the watch's live view, by UID."""
        self.steps.watched = pods
        async with background(self.requests.run(), self._keep_sweeping()):
            await self.work()

    async def work(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                self._take_up_wanted_sizes()
                self._job_added.clear()
                jobs, self._jobs = self._jobs, []
                # A list comes in the order of names, and the latest request for a pod should win.
                for job in sorted(jobs, key=lambda job: job.created):
                    group.create_task(self._in_turn(job))
                await self._job_added.wait()

    async def sweep(self, now: datetime) -> None:
        for request in list(self.requests.objects.values()):
            if request.status.finished_at and now - request.status.finished_at > KEEP_FINISHED:
                with suppress(ApiError):
                    await self._api.delete(request.path)

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_S)
            await self.sweep(datetime.now(UTC))

    def _add(self, job: _Job) -> None:
        self._jobs.append(job)
        self._job_added.set()

    async def _in_turn(self, job: _Job) -> None:
        turn = self._turns.setdefault((job.namespace, job.pod), asyncio.Lock())
        async with turn, self._slots:
            with suppress(NotLeadingError):
                await job.work()

    async def _drop_leftover(self, pod: Pod) -> None:
        """The request behind it has no outcome yet, so it is taken up from the start."""
        await self.steps.settle(pod)

    def _requested(self, request: GpuResize) -> None:
        if not request.status.phase:
            own = request.metadata
            work = partial(self._serve, request)
            self._add(_Job(own.namespace, request.spec.pod, work, own.creation_timestamp or ""))

    async def _serve(self, request: GpuResize) -> None:
        spec, own = request.spec, request.metadata
        wish = Wish(spec.container, spec.wanted, lambda: own.uid in self.requests.objects)
        if not wish.stands():
            return
        pod = await patiently(partial(self._find_pod, own.namespace, spec.pod))
        if pod is None:
            missing = f"namespace {own.namespace} has no pod {spec.pod}. Check both names."
            status = _status(Refusal("NoSuchPod", missing))
        elif spec.pod_uid not in ("", pod.metadata.uid):
            status = _status(POD_GONE)
        else:
            status = await self._resize(pod, wish, f"GpuResize {own.name}")
        await patiently(partial(self._write_status, request, status))

    async def _find_pod(self, namespace: str, name: str) -> Pod | None:
        try:
            return await self._api.get(Pod(Metadata(name, namespace)).path, Pod)
        except ApiError as error:
            if error.not_found:
                return None
            raise

    async def _write_status(self, request: GpuResize, status: ResizeStatus) -> None:
        # The UID keeps it off a later request of the same name.
        patch = {"metadata": {"uid": request.metadata.uid}, "status": status}
        try:
            await self._api.patch(f"{request.path}/status", patch)
        except ApiError as error:
            if not error.changed_nothing or error.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise
            if not error.not_found:
                log.warning("recording the outcome of %s: %s", request.path, error)

    def _take_up_wanted_sizes(self) -> None:
        for node, uid, container in self._newly_wanted:
            pod, grant = self.steps.watched.get(uid), self._pool.ledger.grant(uid)
            own = grant.of(container) if grant else None
            # An agent speaks only for its own node, and only an elastic share may size itself.
            if pod and own and own.elastic and pod.spec.node_name == node:
                work = partial(self._serve_wanted, pod, container)
                self._add(_Job(pod.metadata.namespace, pod.metadata.name, work))
        self._newly_wanted.clear()

    async def _serve_wanted(self, pod: Pod, container: str) -> None:
        if size := self._wanted.get(pod.spec.node_name, {}).get((pod.metadata.uid, container)):
            await self._resize(pod, Wish(container, size), "the container's own variables")

    async def _resize(self, pod: Pod, wish: Wish, asked_by: str) -> ResizeStatus:
        outcome = await self.steps.resize(pod, wish)
        status = _status(outcome)
        if isinstance(outcome, Refusal):
            # A deposed leader's books are out of date.
            await self.steps.require_lead()
            self._events.record("Pod", pod.metadata, "ResizeRefused", f"{outcome} Asked by {asked_by}.")
        elif outcome.new != outcome.old:
            message = f"{status.message} Asked by {asked_by}."
            self._events.record("Pod", pod.metadata, "Resized", message, warning=False)
        return status


def _status(outcome: Change | Refusal) -> ResizeStatus:
    now = datetime.now(UTC).replace(microsecond=0)
    if isinstance(outcome, Refusal):
        return ResizeStatus(Phase.REFUSED, outcome.code, outcome.detail, now)
    old, new = map(describe_size, outcome.shares)
    if outcome.new == outcome.old:
        return ResizeStatus(Phase.SUCCEEDED, "Unchanged", f"{outcome.container} already has {new}.", now)
    return ResizeStatus(Phase.SUCCEEDED, "Resized", f"{outcome.container} has {new}; it had {old}.", now)


def _ignore(_: GpuResize) -> None:
    pass
