"""The watches that keep one term's pool current."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from gpupool.controller.placing.pool import Pool
from gpupool.kube.budgets import DISRUPTION_BUDGETS, DisruptionBudget
from gpupool.kube.client import ApiClient
from gpupool.kube.gpu_nodes import GPU_NODES, GpuNode
from gpupool.kube.leases import AGENT_LEASE_SELECTOR, Lease, leases_path
from gpupool.kube.nodes import NODES, Node
from gpupool.kube.pod_groups import POD_GROUP_APIS, PodGroup
from gpupool.kube.pods import PODS, UNFINISHED, Pod
from gpupool.kube.quotas import GPU_QUOTAS, GpuQuota
from gpupool.kube.watch import Watch
from gpupool.service import background

LOOK_FOR_GANGS_S = 1


class Watches:
    def __init__(
        self,
        api: ApiClient,
        namespace: str,
        pool: Pool,
        *,
        pod_changed: Callable[[Pod], None],
        pod_removed: Callable[[Pod], None],
        cards_changed: Callable[[GpuNode], None],
    ) -> None:
        self._groups = groups = pool.groups
        self.pods = Watch(
            api,
            PODS,
            Pod,
            query={"fieldSelector": UNFINISHED},
            slim=Pod.slim,
            added=pool.pod_arrived,
            changed=pod_changed,
            removed=pod_removed,
        )
        self.cards = Watch(api, GPU_NODES, GpuNode, changed=cards_changed, removed=pool.cards_removed)
        self.quotas = Watch(
            api, GPU_QUOTAS, GpuQuota, changed=pool.quota_changed, removed=pool.quota_removed, optional=True
        )
        self.pod_groups = {
            name: Watch(
                api,
                f"/apis/{name}/podgroups",
                PodGroup,
                changed=groups.group_changed,
                removed=groups.group_removed,
                optional=True,
            )
            for name in POD_GROUP_APIS
        }
        self._nodes = Watch(
            api, NODES, Node, slim=Node.slim, changed=pool.node_changed, removed=pool.node_removed
        )
        self._budgets = Watch(
            api,
            DISRUPTION_BUDGETS,
            DisruptionBudget,
            changed=pool.budget_changed,
            removed=pool.budget_removed,
        )
        self._agents = Watch(
            api,
            leases_path(namespace),
            Lease,
            query={"labelSelector": AGENT_LEASE_SELECTOR},
            changed=pool.agents.changed,
            removed=pool.agents.removed,
        )
        self._succeeded = Watch(
            api,
            PODS,
            Pod,
            query={"fieldSelector": "status.phase=Succeeded"},
            only=lambda pod: pod.group is not None,
            slim=Pod.slim,
            changed=groups.pod_succeeded,
            removed=groups.succeeded_pod_removed,
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Pods come last, since the ledger counts a pod's CPU by whether its node has cards."""
        first: tuple[Watch[Any], ...] = (
            self._nodes,
            self.cards,
            self._agents,
            self.quotas,
            self._budgets,
            *self.pod_groups.values(),
        )
        async with background(*(watch.run() for watch in first)):
            for watch in first:
                await watch.synced.wait()
            async with background(self.pods.run(), self._follow_succeeded()):
                await self.pods.synced.wait()
                yield

    async def _follow_succeeded(self) -> None:
        """Finished pods can be very many, and matter only to gangs."""
        while not self._groups.keys:  # noqa: ASYNC110
            await asyncio.sleep(LOOK_FOR_GANGS_S)
        await self._succeeded.run()
