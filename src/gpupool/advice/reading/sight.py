"""Builds the scheduler's Picture from the API server, as it is at one moment."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from gpupool.advice.reading.lookups import is_forbidden, pages, read_settings
from gpupool.advice.settings import PoolSettings
from gpupool.errors import GpupoolError
from gpupool.kube.budgets import DISRUPTION_BUDGETS, DisruptionBudget
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.gpu_nodes import GPU_NODES, NOT_INSTALLED, GpuNode
from gpupool.kube.leases import AGENT_LEASE_SELECTOR, Lease, LeaseSpec, leases_path
from gpupool.kube.nodes import NODES, Node
from gpupool.kube.objects import Metadata
from gpupool.kube.pod_groups import POD_GROUP_APIS, PodGroup
from gpupool.kube.pods import PODS, UNFINISHED, Pod, PodStatus
from gpupool.kube.quotas import GPU_QUOTAS, GpuQuota
from gpupool.kube.release import release_namespace
from gpupool.picture.bids import bid_of
from gpupool.picture.departures import OVERDUE_S
from gpupool.picture.picture import Picture
from gpupool.picture.remote_reach import RemoteTerms
from gpupool.scheduling.claim import Stage

T = TypeVar("T")
MOST_HOLDS = 100


class _Status(PodStatus, frozen=True):
    nominated_node_name: str = ""


class _Pod(Pod, frozen=True):
    status: _Status = _Status()


@dataclass
class Sight:
    """The pool as far as one user may see it. With no right to list nodes or pods, there is no Picture."""

    picture: Picture | None
    settings: PoolSettings
    # What could not be read, and the right that would show it.
    gaps: list[str] = field(default_factory=list)
    # What points kubectl at this cluster, in the commands that are suggested.
    flags: Sequence[str] = ()
    knows_settings: bool = True


async def read_sight(api: ApiClient, namespace: str | None, flags: Sequence[str] = ()) -> Sight:
    """For a command, which must first find the release, in `namespace` if that is given, and its settings."""
    namespace = namespace or await release_namespace(api)
    settings = await read_settings(api, namespace)
    sight = await read_picture(api, settings or PoolSettings(namespace=namespace))
    if settings is None and sight.picture:
        sight.gaps.append(
            f"The chart's defaults are assumed: configmap/gpupool-controller in {namespace} cannot be read."
        )
    sight.flags, sight.knows_settings = flags, settings is not None
    return sight


async def read_picture(api: ApiClient, settings: PoolSettings) -> Sight:
    reader = _Reader(api, settings)
    try:
        await reader.read()
    except ApiError as error:
        if not is_forbidden(error):
            raise
        gap = (
            "The pool is hidden from you, so no change could be tried on it. That takes the right to list "
            "nodes, gpunodes.gpupool.io and the pods of all namespaces."
        )
        return Sight(None, settings, [gap])
    return Sight(reader.picture, settings, reader.gaps)


class _Reader:
    def __init__(self, api: ApiClient, settings: PoolSettings) -> None:
        self._api, self._settings = api, settings
        # The clock stands still, or every agent would fall silent while the Picture is studied.
        name, remote = settings.admission.scheduler_name, RemoteTerms.of(settings.admission)
        self.picture = Picture(settings.placement, settings.preemption, name, lambda: 0.0, remote)
        self.gaps: list[str] = []
        self._ready: list[str] = []
        self._nominated: dict[str, str] = {}

    async def read(self) -> None:
        """Pods come last, as for the controller."""
        picture = self.picture
        try:
            await self._feed(GPU_NODES, GpuNode, self._note_cards)
        except ApiError as error:
            if error.not_found:
                raise GpupoolError(NOT_INSTALLED) from error
            raise
        await self._feed(NODES, Node, picture.node_changed)
        await self._read_agents()
        await self._try("GpuQuotas", GPU_QUOTAS, GpuQuota, picture.quota_changed)
        await self._try("Disruption budgets", DISRUPTION_BUDGETS, DisruptionBudget, picture.budget_changed)
        for name in POD_GROUP_APIS:
            await self._try("", f"/apis/{name}/podgroups", PodGroup, picture.groups.group_changed)
        await self._feed(PODS, _Pod, self._note_pod, {"fieldSelector": UNFINISHED})
        if picture.groups.keys:
            succeeded = {"fieldSelector": "status.phase=Succeeded"}
            await self._feed(PODS, Pod, picture.groups.pod_succeeded, succeeded)
        await self._hold_for_the_nominated()

    async def _feed(
        self, path: str, kind: type[T], take: Callable[[T], None], query: Mapping[str, str] | None = None
    ) -> None:
        async for page in pages(self._api, path, kind, query):
            for item in page:
                take(item)

    async def _try(self, what: str, path: str, kind: type[T], take: Callable[[T], None]) -> None:
        try:
            await self._feed(path, kind, take)
        except ApiError as error:
            if not (error.not_found or is_forbidden(error)):
                raise
            if what and is_forbidden(error):
                resource = path.rpartition("/")[2]
                self.gaps.append(f"{what} are not counted: you may not list {resource} in all namespaces.")

    async def _read_agents(self) -> None:
        namespace, agents = self._settings.namespace, self.picture.agents
        query = {"labelSelector": AGENT_LEASE_SELECTOR}
        try:
            await self._feed(leases_path(namespace), Lease, agents.changed, query)
        except ApiError as error:
            if not is_forbidden(error):
                raise
            self.gaps.append(
                f"A silent agent or controller would go unnoticed: you may not list leases in {namespace}."
            )
            for node in self._ready:
                agents.changed(Lease(Metadata(name=node), LeaseSpec(node, 60, datetime.now(UTC))))

    def _note_cards(self, node: GpuNode) -> None:
        self.picture.cards_changed(node)
        if node.status.ready:
            self._ready.append(node.metadata.name)

    def _note_pod(self, pod: _Pod) -> None:
        self.picture.pod_changed(pod)
        uid, deadline = pod.metadata.uid, pod.metadata.deletion_timestamp
        if deadline and datetime.now(UTC) - datetime.fromisoformat(deadline) > timedelta(seconds=OVERDUE_S):
            self.picture.books.restage(uid, Stage.STUCK)
        if pod.status.nominated_node_name and uid in self.picture.unbound:
            self._nominated[uid] = pod.status.nominated_node_name

    async def _hold_for_the_nominated(self) -> None:
        """The room that the controller keeps for a preemptor is free for nobody else."""
        picture = self.picture
        for uid in list(self._nominated)[:MOST_HOLDS]:
            if uid in picture.books.tenancies or not (bid := bid_of(picture, picture.unbound[uid])):
                continue
            promised = {self._nominated.get(each.claim.uid) for each in bid.members}
            bid.barred_nodes = set(picture.ledger.nodes()) - promised
            if (plan := bid.plan()) and not plan.victims:
                for room in plan.rooms:
                    picture.books.hold(room)
            await asyncio.sleep(0)
