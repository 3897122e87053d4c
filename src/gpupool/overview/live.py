"""The overview, kept current: watches on nodes and pods, and a slow round of the agents.

Each node is joined alone and the result kept, so a reader pays only for the nodes that have changed.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.gpu_nodes import GPU_NODES, GpuNode, GpuNodeStatus, StagedGpuNode
from gpupool.kube.leases import AGENT_LEASE_SELECTOR
from gpupool.kube.pods import PODS, UNFINISHED
from gpupool.kube.quotas import GPU_QUOTAS, GpuQuota
from gpupool.kube.watch import Watch
from gpupool.model.sizes import count_of
from gpupool.model.usage import NodeUsage
from gpupool.overview.agents import AgentPod, ReadUsage
from gpupool.overview.cluster import agent_leases
from gpupool.overview.join import NodeReport, join_node, live_agents, whole_report
from gpupool.overview.pacing import paced
from gpupool.overview.pods import BoundPod, OwnedPod, on_each_node, pending_pod
from gpupool.overview.quotas import QuotaRow, quota_row
from gpupool.overview.report import PendingPod, Report
from gpupool.service import background

# A round of the agents takes the longest of what these allow, which bounds its CPU in any cluster.
SHORTEST_ROUND_S = 2
AGENTS_PER_S = 50
PODS_PER_S = 2500
AGENTS_AT_ONCE = 32
USAGE_TIMEOUT_S = 3
# Usage older than two rounds and this much is unknown.
STALE_MARGIN_S = 10
# Leases are listed, since a watch would bring every renewal of every node.
LEASES_PER_S = 500


class LiveView:
    def __init__(
        self,
        api: ApiClient,
        namespace: str,
        read_usage: ReadUsage,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`namespace` is gpupool's own: a pod elsewhere that calls itself an agent is not believed."""
        self._api, self._namespace, self._read_usage, self._clock = api, namespace, read_usage, clock
        self._statuses: dict[str, GpuNodeStatus] = {}
        self._agents: dict[str, AgentPod] = {}
        self._alive: set[str] | None = None
        self._bound: defaultdict[str, dict[str, BoundPod]] = defaultdict(dict)
        # Of the pods that have remote cards.
        self._card_nodes: dict[str, list[str]] = {}
        self._pending: dict[str, PendingPod] = {}
        self._usages: dict[str, tuple[float, NodeUsage]] = {}
        self._usage_errors: dict[str, str] = {}
        self._api_error: str | None = None
        self._quota_rows: dict[tuple[str, str], QuotaRow] = {}
        self._quota_watch = Watch(
            api, GPU_QUOTAS, GpuQuota, changed=self._quota_changed, removed=self._quota_removed, optional=True
        )
        self.quotas_read = self._quota_watch.synced
        self._joined: dict[str, NodeReport] = {}
        self._round_s: float = SHORTEST_ROUND_S
        self._leases_read = asyncio.Event()
        self.synced = asyncio.Event()
        # Set once every agent has been asked.
        self.measured = asyncio.Event()

    async def run(self) -> None:
        nodes = Watch(
            self._api, GPU_NODES, StagedGpuNode, changed=self._node_changed, removed=self._node_removed
        )
        pods = Watch(
            self._api,
            PODS,
            OwnedPod,
            query={"fieldSelector": UNFINISHED},
            only=lambda pod: pod.asks_for_cards,
            slim=OwnedPod.identity,
            changed=self._pod_changed,
            removed=self._pod_removed,
        )
        agents = Watch(
            self._api,
            f"/api/v1/namespaces/{self._namespace}/pods",
            AgentPod,
            query={"labelSelector": AGENT_LEASE_SELECTOR, "fieldSelector": "status.phase=Running"},
            changed=self._agent_changed,
            removed=self._agent_removed,
        )
        try:
            async with background(nodes.run(), pods.run(), agents.run(), self._follow_leases()):
                for event in (nodes.synced, pods.synced, agents.synced, self._leases_read):
                    await event.wait()
                self.synced.set()
                while True:
                    await self._ask_every_agent()
        finally:
            # Cancelled frames keep the view in a cycle, and a full collection may be hours away.
            watched = (nodes.objects, pods.objects, agents.objects)
            for table in (*watched, self._statuses, self._bound, self._pending, self._usages, self._joined):
                table.clear()

    async def follow_quotas(self) -> None:
        """Apart from `run`, since it takes a right that the rest does not."""
        await self._quota_watch.run()

    def quotas(self) -> dict[str, list[QuotaRow]] | None:
        """By namespace. None until they have been read."""
        rows = defaultdict(list)
        for namespace, name in sorted(self._quota_rows):
            rows[namespace].append(self._quota_rows[namespace, name])
        return dict(rows) if self.quotas_read.is_set() else None

    async def nodes(self) -> list[NodeReport]:
        names = sorted(self._statuses.keys() | self._bound.keys())
        return [report async for name in paced(names) if (report := self.node(name))]

    def node(self, name: str) -> NodeReport | None:
        if name not in self._statuses and name not in self._bound:
            return None
        measured_at, usage = self._usages.get(name, (0, None))
        if usage and self._clock() - measured_at > 2 * self._round_s + STALE_MARGIN_S:
            del self._usages[name]
            self._joined.pop(name, None)
            usage = None
        if name not in self._joined:
            pods, alive = self._bound.get(name, {}).values(), self._is_alive(name)
            report = join_node(name, self._statuses.get(name), pods, usage, alive=alive)
            # With the API server away every agent seems silent, and none should be blamed for it.
            self._joined[name] = msgspec.structs.replace(report, notes=[]) if self._api_error else report
        return self._joined[name]

    def pending(self) -> list[PendingPod]:
        return list(self._pending.values())

    def troubles(self) -> list[str]:
        """What keeps this view from being whole."""
        if self._api_error:
            return [f"The API server does not answer, so this may be out of date: {self._api_error}"]
        if not self._usage_errors:
            return []
        node, error = next(iter(self._usage_errors.items()))
        return [f"Use cannot be read on {count_of(len(self._usage_errors), 'node')}. {node}: {error}"]

    async def report(self) -> Report:
        report = whole_report(await self.nodes(), self.pending())
        report.notes.extend(self.troubles())
        return report

    async def measure(self, node: str, unless_younger_s: float = 0) -> None:
        """Asks one agent now. A failure leaves the last answer, until that is stale."""
        if node in self._usages and self._clock() - self._usages[node][0] < unless_younger_s:
            return
        if not self._is_serving(node):
            return
        try:
            if node not in self._agents:
                raise GpupoolError(f"it has no running agent in the namespace {self._namespace}")
            async with asyncio.timeout(USAGE_TIMEOUT_S):
                usage = await self._read_usage(self._agents[node])
            if usage.node != node:
                raise GpupoolError(f"its agent's address answers for {usage.node}")
        except (GpupoolError, TimeoutError) as error:
            self._usage_errors[node] = str(error) or f"its agent did not answer in {USAGE_TIMEOUT_S} s"
            return
        self._usage_errors.pop(node, None)
        self._usages[node] = (self._clock(), usage)
        self._joined.pop(node, None)
        self.node(node)  # joined now, so that readers do not wait for it

    async def _ask_every_agent(self) -> None:
        names = sorted(filter(self._is_serving, self._statuses))
        for gone in self._usage_errors.keys() - names:
            del self._usage_errors[gone]
        busy_s = max(len(names) / AGENTS_PER_S, sum(map(len, self._bound.values())) / PODS_PER_S)
        self._round_s = max(SHORTEST_ROUND_S, busy_s)
        slots, start = asyncio.Semaphore(AGENTS_AT_ONCE), time.monotonic()
        async with asyncio.TaskGroup() as group:
            for name in names:
                await slots.acquire()
                group.create_task(self.measure(name)).add_done_callback(lambda _: slots.release())
                await asyncio.sleep(busy_s / len(names))
        self.measured.set()
        await asyncio.sleep(self._round_s - (time.monotonic() - start))

    async def _follow_leases(self) -> None:
        while True:
            try:
                leases = await agent_leases(self._api, self._namespace)
                self._note_alive(None if leases is None else live_agents(leases, datetime.now(UTC)))
                self._note_api_error(None)
                self._leases_read.set()
            except (ApiError, msgspec.DecodeError) as error:
                self._note_api_error(str(error))
                self._note_alive(set())
            await asyncio.sleep(max(SHORTEST_ROUND_S, len(self._statuses) / LEASES_PER_S))

    def _note_api_error(self, error: str | None) -> None:
        if (error is None) != (self._api_error is None):
            self._joined.clear()
        self._api_error = error

    def _note_alive(self, alive: set[str] | None) -> None:
        before, self._alive = self._alive, alive
        if before is not None and alive is not None:
            for name in before ^ alive:
                self._joined.pop(name, None)
        elif before != alive:
            self._joined.clear()

    def _is_alive(self, node: str) -> bool:
        return self._alive is None or node in self._alive

    def _is_serving(self, node: str) -> bool:
        status = self._statuses.get(node)
        return bool(status and (status.ready or status.observed)) and self._is_alive(node)

    def _node_changed(self, node: GpuNode) -> None:
        self._statuses[node.metadata.name] = node.status
        self._joined.pop(node.metadata.name, None)

    def _node_removed(self, node: GpuNode) -> None:
        for by_node in (self._statuses, self._usages, self._joined):
            by_node.pop(node.metadata.name, None)

    def _quota_changed(self, quota: GpuQuota) -> None:
        self._quota_rows[quota.metadata.namespace, quota.metadata.name] = quota_row(quota)

    def _quota_removed(self, quota: GpuQuota) -> None:
        self._quota_rows.pop((quota.metadata.namespace, quota.metadata.name), None)

    def _agent_changed(self, agent: AgentPod) -> None:
        self._agents[agent.spec.node_name] = agent

    def _agent_removed(self, agent: AgentPod) -> None:
        if self._agents.get(agent.spec.node_name) == agent:  # and not its successor
            del self._agents[agent.spec.node_name]

    def _pod_changed(self, pod: OwnedPod) -> None:
        uid, node = pod.metadata.uid, pod.spec.node_name
        if not node:
            self._pending[uid] = pending_pod(pod)
            return
        self._pending.pop(uid, None)
        parts = on_each_node(pod)
        if parts[0].remote:
            self._card_nodes[uid] = [part.node for part in parts]
        for part in parts:
            if part != self._bound[part.node].get(uid):
                self._bound[part.node][uid] = part
                self._joined.pop(part.node, None)

    def _pod_removed(self, pod: OwnedPod) -> None:
        uid = pod.metadata.uid
        self._pending.pop(uid, None)
        for node in self._bound.keys() & self._card_nodes.pop(uid, [pod.spec.node_name]):
            self._bound[node].pop(uid, None)
            self._joined.pop(node, None)
            if not self._bound[node]:
                del self._bound[node]
