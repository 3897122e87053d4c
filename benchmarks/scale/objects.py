"""The cluster's objects, as the API server would have stored them. For speed, they go straight into etcd."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec

from gpupool.admission import AdmissionSettings, admit_pod
from gpupool.kube.gpu_nodes import GpuNodeStatus
from gpupool.kube.leases import AGENT_LEASE_LABELS
from gpupool.model import names, stored
from gpupool.model.card import SLOTS_PER_CARD, Card
from gpupool.model.grant import CardShare, ContainerGrant, Grant

Json = dict[str, Any]

SYSTEM_NAMESPACE, TENANT_NAMESPACE = "gpupool-system", "tenants"
CARDS_PER_NODE, CARD_MIB, MODEL = 8, 40_000, "NVIDIA A100-SXM4-40GB"
LEASE_S = 86_400  # so that nothing has to renew the agents' Leases
IMAGE = "registry.example.com/research/trainer:2025.01-cuda12.6"
_KEYS = {
    "Namespace": "namespaces",
    "Node": "minions",
    "Pod": "pods",
    "Lease": "leases",
    "GpuNode": f"{names.GROUP}/gpunodes",
}


def etcd_key(item: Json) -> str:
    parts = ("/registry", _KEYS[item["kind"]], item["metadata"].get("namespace"), item["metadata"]["name"])
    return "/".join(filter(None, parts))


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_name(number: int) -> str:
    return f"gpu-node-{number:05}"


def pod_path(name: str) -> str:
    return f"/api/v1/namespaces/{TENANT_NAMESPACE}/pods/{name}"


def card_uuid(node: int, index: int) -> str:
    return f"GPU-{uuid.UUID(int=node * CARDS_PER_NODE + index)}"


def machines(count: int, *, agents: bool) -> Iterator[Json]:
    """The namespaces and the Nodes, and with `agents` what gpupool's agents would have written."""
    for name in (SYSTEM_NAMESPACE, TENANT_NAMESPACE):
        yield _object("v1", "Namespace", name) | {"status": {"phase": "Active"}}
    for number in range(count):
        yield _node(number)
        if agents:
            yield _gpu_node(number)
            yield lease(node_name(number), node_name(number), AGENT_LEASE_LABELS)


def lease(name: str, holder: str, labels: dict[str, str]) -> Json:
    renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": holder, "leaseDurationSeconds": LEASE_S, "renewTime": renewed}
    head = _object("coordination.k8s.io/v1", "Lease", name, namespace=SYSTEM_NAMESPACE, labels=labels)
    return head | {"spec": spec}


class Ask(msgspec.Struct, frozen=True):
    cpu: int
    ram_gib: int
    percent: int | None = 100  # of one card's memory and compute. 100: the whole card. None: no GPU.

    @property
    def memory_mib(self) -> int:
        return CARD_MIB * (self.percent or 0) // 100


def pending_pod(name: str, ask: Ask, *, admitted: bool = True) -> Json:
    template = _pod_template(ask, admitted)
    metadata = template["metadata"] | {"name": name, "uid": str(uuid.uuid4()), "creationTimestamp": now()}
    return template | {"metadata": metadata, "status": {"phase": "Pending", "qosClass": "Burstable"}}


def running_pod(name: str, ask: Ask, node: int, card: int = 0) -> Json:
    pod = pending_pod(name, ask)
    metadata, (status, status_fields) = pod["metadata"], _running_status()
    metadata["managedFields"] = [*metadata["managedFields"], status_fields]
    if ask.percent:
        share = CardShare(uuid=card_uuid(node, card), memory_mib=ask.memory_mib, compute_percent=ask.percent)
        container = ContainerGrant(container="main", whole=ask.percent == 100, cards=(share,))
        grant = stored.encode(Grant(node=node_name(node), containers=(container,)))
        metadata["annotations"] = metadata["annotations"] | {names.GRANT_ANNOTATION: grant}
    return pod | {"spec": pod["spec"] | {"nodeName": node_name(node)}, "status": status}


def _object(version: str, kind: str, name: str, **metadata: object) -> Json:
    identity = {"name": name, "uid": str(uuid.uuid4()), "creationTimestamp": now()}
    return {"apiVersion": version, "kind": kind, "metadata": identity | metadata}


def _node(number: int) -> Json:
    name = node_name(number)
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    labels["topology.kubernetes.io/zone"] = f"zone-{number % 3}"
    room = {"cpu": "96", "memory": "768Gi", "ephemeral-storage": "2Ti", "pods": "110"}
    room[names.WHOLE_CARD_RESOURCE] = str(CARDS_PER_NODE)
    room[names.SHARE_RESOURCE] = str(CARDS_PER_NODE * SLOTS_PER_CARD)
    states = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    times = {"lastHeartbeatTime": now(), "lastTransitionTime": now()}
    conditions = [{"type": kind, "status": state, **times} for kind, state in states.items()]
    status = {"capacity": room, "allocatable": room, "conditions": conditions}
    return _object("v1", "Node", name, labels=labels) | {"spec": {}, "status": status}


def _gpu_node(number: int) -> Json:
    cards = tuple(
        Card(
            uuid=card_uuid(number, index),
            index=index,
            model=MODEL,
            memory_mib=CARD_MIB,
            numa_node=index // 4,
            links=tuple("X" if other == index else "NV12" for other in range(CARDS_PER_NODE)),
        )
        for index in range(CARDS_PER_NODE)
    )
    count = len(cards)
    status = GpuNodeStatus(ready=True, card_count=count, healthy_card_count=count, models=MODEL, cards=cards)
    return _object(names.API_VERSION, "GpuNode", node_name(number)) | {"status": msgspec.to_builtins(status)}


@cache
def _pod_template(ask: Ask, admitted: bool) -> Json:
    """A Job's pod, with what the API server's own admission adds."""
    gpu = {names.WHOLE_CARD_RESOURCE: "1"} if ask.percent == 100 else {}
    if ask.percent and ask.percent < 100:
        gpu = {f"{names.GROUP}/memory": f"{ask.memory_mib}Mi", f"{names.GROUP}/compute": str(ask.percent)}
    ram = {"memory": f"{ask.ram_gib}Gi"}
    container = {
        "name": "main",
        "image": IMAGE,
        "command": ["python", "train.py", "--config", "/data/experiments/baseline.yaml"],
        "env": [{"name": f"TRAINER_OPTION_{number}", "value": f"value-{number}"} for number in range(8)],
        "resources": {"requests": {"cpu": str(ask.cpu)} | ram | gpu, "limits": ram | gpu},
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    }
    sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]
    taints = (f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable"))
    spec = {
        "containers": [container],
        "restartPolicy": "Never",
        "serviceAccountName": "default",
        "priority": 0,
        "volumes": [{"name": "token", "projected": {"sources": sources}}],
        "tolerations": [{"key": key, "operator": "Exists", "effect": "NoExecute"} for key in taints],
    }
    labels = {
        "app.kubernetes.io/name": "trainer",
        "batch.kubernetes.io/job-name": "trainer",
        "team": "vision",
    }
    pod = _object("v1", "Pod", "template", namespace=TENANT_NAMESPACE, labels=labels) | {"spec": spec}
    written = {"metadata": {"labels": labels}, "spec": spec}
    pod["metadata"]["managedFields"] = [_managed_by("kube-controller-manager", written)]
    if not admitted:
        return pod
    decision = admit_pod(pod, AdmissionSettings())
    if not decision.ok:
        raise ValueError(f"the webhook would refuse {ask}: {decision.errors}")
    return dict(decision.mutated)


@cache
def _running_status() -> tuple[Json, Json]:
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    container = {
        "name": "main",
        "ready": True,
        "started": True,
        "restartCount": 0,
        "state": {"running": {"startedAt": now()}},
        "image": IMAGE,
        "imageID": f"{IMAGE}@sha256:{'5e' * 32}",
        "containerID": f"containerd://{'c7' * 32}",
    }
    status = {
        "phase": "Running",
        "qosClass": "Burstable",
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": now()} for kind in kinds],
        "hostIP": "192.0.2.1",
        "podIP": "198.51.100.1",
        "startTime": now(),
        "containerStatuses": [container],
    }
    return status, _managed_by("kubelet", {"status": status}) | {"subresource": "status"}


def _managed_by(manager: str, written: Json) -> Json:
    """managedFields are about half of a real pod's bytes, and every reader has to get past them."""

    def fields(value: object) -> Json:
        if isinstance(value, dict):
            return {f"f:{key}": fields(each) for key, each in value.items()}
        items = [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
        return {
            f'k:{{"{key}":"{item[key]}"}}': {".": {}} | fields(item)
            for item in items
            for key in item.keys() & {"name", "type"}
        }

    entry = {"manager": manager, "operation": "Update", "apiVersion": "v1", "time": now()}
    return entry | {"fieldsType": "FieldsV1", "fieldsV1": fields(written)}
