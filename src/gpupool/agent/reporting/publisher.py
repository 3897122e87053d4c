"""What the agent tells the cluster: its GpuNode, its node's labels, and that it is alive."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from gpupool import __version__
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.cordons import cordoned_cards
from gpupool.kube.gpu_nodes import GPU_NODES, GpuNodeStatus, in_each_definition
from gpupool.kube.leases import AGENT_LEASE_LABELS, leases_path
from gpupool.kube.nodes import NODES
from gpupool.kube.objects import Object, Part
from gpupool.kube.timestamps import format_micro_time
from gpupool.kube.watch import Watch
from gpupool.model.card import is_cordoned
from gpupool.model.finding import Finding
from gpupool.model.names import API_VERSION
from gpupool.service import background, wait_at_most

log = logging.getLogger(__name__)
RENEW_S = 2
LEASE_S = 8
# Written again even when unchanged, in case someone has deleted or edited it.
REWRITE_S = 60
# A sick card can hang NVML, and then the last report says nothing of the present.
STALE_S = 20
HUNG = f"the driver or the kubelet has not answered for {STALE_S} s"
# The API server gives this refusal no code of its own.
UNDECLARED_FIELD = "field not declared in schema"
OLD_DEFINITION_S = 10


class _NodeInfo(Part, frozen=True):
    container_runtime_version: str = ""


class _Endpoint(Part, frozen=True):
    port: int = msgspec.field(default=10250, name="Port")


class _Endpoints(Part, frozen=True):
    kubelet_endpoint: _Endpoint = _Endpoint()


class _NodeStatus(Part, frozen=True):
    node_info: _NodeInfo = _NodeInfo()
    daemon_endpoints: _Endpoints = _Endpoints()


class Node(Object, frozen=True):
    status: _NodeStatus = _NodeStatus()


async def read_node(api: ApiClient, name: str) -> Node:
    while True:
        try:
            return await api.get(f"{NODES}/{name}", Node)
        except ApiError as error:
            log.warning("reading node %s: %s", name, error)
            await asyncio.sleep(1)


class Publisher:
    def __init__(self, api: ApiClient, node: Node, namespace: str, clock: Callable[[], float]) -> None:
        self._api, self._name, self._clock = api, node.metadata.name, clock
        self._lease_path = f"{leases_path(namespace)}/{self._name}"
        self._owner = {"apiVersion": "v1", "kind": "Node", "name": self._name, "uid": node.metadata.uid}
        self._status: GpuNodeStatus | None = None
        self._labels: Mapping[str, str] | None = None
        self._findings: tuple[Finding, ...] | None = None
        self._cordoned = cordoned_cards(node.metadata.annotations)
        self.node_labels = node.metadata.labels
        self._updated_at = self._try_every_field_at = clock()
        self._definitions_behind = 0
        self._written: dict[str, tuple[Any, float]] = {}
        self._changed = asyncio.Event()
        self._lock = asyncio.Lock()

    def update(self, status: GpuNodeStatus, labels: Mapping[str, str] | None = None) -> None:
        self._updated_at = self._clock()
        if (status, labels) != (self._status, self._labels):
            self._status, self._labels = status, labels
            self._changed.set()

    def update_findings(self, findings: tuple[Finding, ...]) -> None:
        if findings != self._findings:
            self._findings = findings
            self._changed.set()

    def update_cordons(self, node: Object) -> None:
        self.node_labels = node.metadata.labels
        if (cordoned := cordoned_cards(node.metadata.annotations)) != self._cordoned:
            self._cordoned = cordoned
            self._changed.set()

    async def run(self) -> None:
        query = {"fieldSelector": f"metadata.name={self._name}"}
        own_node = Watch(
            self._api,
            NODES,
            Object,
            query=query,
            changed=self.update_cordons,
            removed=lambda _: None,
        )
        async with background(own_node.run()):
            while True:
                await wait_at_most(self._changed, RENEW_S)
                self._changed.clear()
                await self.flush()

    async def flush(self) -> None:
        """The Lease opens the node only after its cards are known, and closes it before anything else."""
        async with self._lock:
            if (status := self._status) is None:
                return
            cards = tuple(replace(card, cordoned=is_cordoned(card, self._cordoned)) for card in status.cards)
            status = replace(status, agent_version=__version__, findings=self._findings, cards=cards)
            if (status.ready or status.observed) and self._clock() - self._updated_at > STALE_S:
                status = replace(status, ready=False, observed=msgspec.UNSET, message=HUNG)
            try:
                if not (status.ready or status.observed):
                    await self._write(self._lease_path, self._lease(alive=False))
                await self._write_gpu_node(status)
                if status.ready or status.observed:
                    # Under an older CRD, nothing but the Lease could keep pods off an observed node.
                    alive = status.ready or not self._definitions_behind
                    await self._write(self._lease_path, self._lease(alive=alive))
                if self._labels is not None:
                    await self._write(f"{NODES}/{self._name}", self._node(self._labels))
            except ApiError as error:
                log.warning("publishing: %s", error)

    async def _write_gpu_node(self, status: GpuNodeStatus) -> None:
        """The CRD is old until the upgraded controller has started, which must not close every node."""
        if self._clock() >= self._try_every_field_at:
            self._definitions_behind = 0
        for body in islice(in_each_definition(status), self._definitions_behind, None):
            try:
                return await self._write(f"{GPU_NODES}/{self._name}", self._gpu_node(body))
            except ApiError as error:
                if UNDECLARED_FIELD not in str(error):
                    raise
            if not self._definitions_behind:
                log.warning("the GpuNode CRD is too old for some fields. The controller updates it.")
            self._definitions_behind += 1
            self._try_every_field_at = self._clock() + OLD_DEFINITION_S
        raise ApiError(None, "the GpuNode CRD lacks fields that every release has")

    async def _write(self, path: str, body: dict[str, Any]) -> None:
        last = self._written.pop(path, None)
        if last is None or last[0] != body or self._clock() - last[1] > REWRITE_S:
            await self._api.apply(path, body)
            last = (body, self._clock())
        self._written[path] = last

    def _gpu_node(self, status: GpuNodeStatus | dict[str, Any]) -> dict[str, Any]:
        metadata = {"name": self._name, "ownerReferences": [self._owner]}
        return {"apiVersion": API_VERSION, "kind": "GpuNode", "metadata": metadata, "status": status}

    def _node(self, labels: Mapping[str, str]) -> dict[str, Any]:
        # The UID keeps an apply from bringing a deleted Node back.
        metadata = {"name": self._name, "uid": self._owner["uid"], "labels": labels}
        return {"apiVersion": "v1", "kind": "Node", "metadata": metadata}

    def _lease(self, *, alive: bool) -> dict[str, Any]:
        spec: dict[str, Any] = {"holderIdentity": "", "leaseDurationSeconds": LEASE_S}
        if alive:
            now = format_micro_time(datetime.now(UTC))
            spec |= {"holderIdentity": self._name, "renewTime": now}
        metadata = {
            "name": self._name,
            "labels": AGENT_LEASE_LABELS,
            "ownerReferences": [self._owner],
        }
        return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
