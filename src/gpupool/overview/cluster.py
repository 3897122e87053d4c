"""Builds the report from the API server alone, so that it works while the controller is down."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from http import HTTPStatus

from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.gpu_nodes import GPU_NODES, NOT_INSTALLED, GpuNode, StagedGpuNode
from gpupool.kube.leases import AGENT_LEASE_SELECTOR, Lease, leases_path
from gpupool.kube.pods import PODS, UNFINISHED
from gpupool.kube.watch import list_all
from gpupool.overview.join import join_node, live_agents, whole_report
from gpupool.overview.pods import OwnedPod, on_each_node, pending_pod
from gpupool.overview.report import Report

ALL_LEASES = "/apis/coordination.k8s.io/v1/leases"


async def read_report(api: ApiClient) -> Report:
    try:
        (nodes, _), (pods, _), leases = await asyncio.gather(
            list_all(api, GPU_NODES, StagedGpuNode),
            list_all(api, PODS, OwnedPod, {"fieldSelector": UNFINISHED}),
            agent_leases(api),
        )
    except ApiError as error:
        if error.not_found:
            raise GpupoolError(NOT_INSTALLED) from error
        raise
    return build_report(nodes, pods, leases, datetime.now(UTC))


def build_report(
    nodes: Sequence[GpuNode], pods: Sequence[OwnedPod], leases: Sequence[Lease] | None, now: datetime
) -> Report:
    alive = None if leases is None else live_agents(leases, now)
    statuses = {node.metadata.name: node.status for node in nodes}
    pending, bound = [], defaultdict(list)
    for pod in (pod for pod in pods if pod.asks_for_cards):
        if pod.spec.node_name:
            for part in on_each_node(pod):
                bound[part.node].append(part)
        else:
            pending.append(pending_pod(pod))
    joined = [
        join_node(name, statuses.get(name), bound[name], None, alive=alive is None or name in alive)
        for name in sorted(statuses.keys() | bound.keys())
    ]
    return whole_report(joined, pending)


async def agent_leases(api: ApiClient, namespace: str | None = None) -> list[Lease] | None:
    """None for a user who may not read them."""
    path = leases_path(namespace) if namespace else ALL_LEASES
    try:
        return (await list_all(api, path, Lease, {"labelSelector": AGENT_LEASE_SELECTOR}))[0]
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            return None
        raise
