"""Examines a cluster through its API server alone, so that it works while the controller is down."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from gpupool.doctor.catalogue import conclude, finding
from gpupool.doctor.facts import Cluster, ClusterNode, ClusterPod
from gpupool.doctor.remote import remote_tenants
from gpupool.doctor.rules.cluster import judge_cluster
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.gpu_nodes import GPU_NODES, StagedGpuNode
from gpupool.kube.leases import AGENT_LEASE_SELECTOR, Lease
from gpupool.kube.nodes import NODES
from gpupool.kube.objects import Object, ObjectT, Part
from gpupool.kube.pods import PODS, UNFINISHED, Container, Pod, PodSpec
from gpupool.kube.release import WEBHOOKS
from gpupool.kube.watch import list_all
from gpupool.model.finding import Finding
from gpupool.model.names import COMPONENT_LABEL, SHARE_RESOURCE
from gpupool.overview.join import live_agents

_PROBE = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"generateName": "gpupool-doctor-"},
    "spec": {
        "containers": [{"name": "probe", "image": "probe", "resources": {"limits": {SHARE_RESOURCE: "1"}}}]
    },
}
# Refusals that come only after every mutating webhook has answered.
_AFTER_THE_WEBHOOK = ("violates PodSecurity", "exceeded quota", "failed quota", "ValidatingAdmissionPolicy")


class _NodeStatus(Part, frozen=True):
    capacity: dict[str, str] = msgspec.field(default_factory=dict)
    allocatable: dict[str, str] = msgspec.field(default_factory=dict)


class _Node(Object, frozen=True):
    status: _NodeStatus = _NodeStatus()


class _Container(Container, frozen=True):
    image: str = ""


class _Volume(Part, frozen=True):
    host_path: dict[str, str] = msgspec.field(default_factory=dict)


class _PodSpec(PodSpec, frozen=True):
    containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class _Pod(Pod, frozen=True):
    spec: _PodSpec = _PodSpec()


async def examine_cluster(api: ApiClient) -> list[Finding]:
    server = await api.get("/version", dict[str, Any])
    reader = _Reader(api)
    nodes, gpu_nodes, pods, leases, chart_version = await asyncio.gather(
        reader.every(NODES, _Node),
        reader.every(GPU_NODES, StagedGpuNode),
        reader.every(PODS, _Pod, {"fieldSelector": UNFINISHED}),
        reader.every("/apis/coordination.k8s.io/v1/leases", Lease, {"labelSelector": AGENT_LEASE_SELECTOR}),
        reader.chart_version(),
    )
    statuses = {node.metadata.name: node.status for node in nodes or ()}
    alive = None if leases is None else live_agents(leases, datetime.now(UTC))
    cluster = Cluster(
        nodes=tuple(
            _node(each, statuses.get(each.metadata.name, _NodeStatus()), alive) for each in gpu_nodes or ()
        ),
        pods=tuple(map(_pod, pods or ())),
        server_version=str(server.get("gitVersion", "")),
        chart_version=chart_version or "",
        webhook_failure=await reader.webhook_failure() if chart_version is not None else None,
        remote_tenants=remote_tenants(pods or (), alive, datetime.now(UTC)),
    )
    if gpu_nodes == []:
        reader.gaps.append("the nodes: no agent has found a driver; run `gpupool doctor` on a GPU node")
    if silent := [node.metadata.name for node in gpu_nodes or () if node.status.findings is None]:
        reader.gaps.append(f"{', '.join(silent)}: the agent has published no examination")
    published = (
        msgspec.structs.replace(each, node=node.metadata.name)
        for node in gpu_nodes or ()
        for each in node.status.findings or ()
    )
    return conclude(
        [*judge_cluster(cluster), *published, *(finding("not-checked", gap) for gap in reader.gaps)]
    )


class _Reader:
    """Turns each request that fails into a gap."""

    def __init__(self, api: ApiClient) -> None:
        self._api = api
        self.gaps: list[str] = []

    async def every(
        self, path: str, kind: type[ObjectT], query: Mapping[str, str] | None = None
    ) -> list[ObjectT] | None:
        try:
            return (await list_all(self._api, path, kind, query))[0]
        except (ApiError, msgspec.DecodeError) as error:
            absent = isinstance(error, ApiError) and error.not_found and path == GPU_NODES
            reason = "gpupool is not installed; run `gpupool doctor` on each GPU node" if absent else error
            self.gaps.append(f"{path.rpartition('/')[2]}: {reason}")
            return None

    async def chart_version(self) -> str | None:
        """None if there is no webhook, and empty if it cannot be seen."""
        try:
            configuration = await self._api.get(WEBHOOKS, Object)
        except ApiError as error:
            self.gaps.append(f"the webhook's configuration: {error}")
            return None if error.not_found else ""
        return configuration.metadata.labels.get("app.kubernetes.io/version", "")

    async def webhook_failure(self) -> str | None:
        """A dry run takes the API server's own path to the webhook, and creates nothing."""
        try:
            await self._api.create("/api/v1/namespaces/default/pods?dryRun=All", _PROBE)
        except ApiError as error:
            message = str(error)
            if "failed calling webhook" in message and "gpupool.io" in message:
                return f"a dry run of a GPU pod: {message}"
            if not any(sign in message for sign in (*_AFTER_THE_WEBHOOK, 'gpupool.io" denied')):
                self.gaps.append(f"the webhook, by a dry run of a GPU pod: {message}")
        return None


def _node(gpu_node: StagedGpuNode, own: _NodeStatus, alive: set[str] | None) -> ClusterNode:
    name, status = gpu_node.metadata.name, gpu_node.status
    return ClusterNode(
        name=name,
        capacity=own.capacity,
        allocatable=own.allocatable,
        agent_version=status.agent_version,
        agent_alive=None if alive is None else name in alive,
        not_ready=None if status.ready or status.observed else status.message or "no reason given",
        observed=bool(status.observed),
        stage=status.stage,
        stage_message=status.stage_message,
        stage_failed=status.has_failed,
        unhealthy_cards=tuple(
            f"{card.name} ({card.uuid}): {card.unhealthy_reason}" for card in status.cards if not card.healthy
        ),
        cordoned_cards=tuple(f"{card.name} ({card.uuid})" for card in status.cards if card.cordoned),
    )


def _pod(pod: _Pod) -> ClusterPod:
    labels = pod.metadata.labels
    is_own = labels.get("app.kubernetes.io/name") == "gpupool"
    return ClusterPod(
        name=f"{pod.metadata.namespace}/{pod.metadata.name}",
        node=pod.spec.node_name,
        images=tuple(dict.fromkeys(container.image for container in pod.spec.containers)),
        host_paths=tuple(volume.host_path.get("path", "") for volume in pod.spec.volumes),
        component=labels.get(COMPONENT_LABEL) if is_own else None,
    )
