"""Small values for tests of the ledger, the controller and the agent."""

import msgspec

from gpupool.kube.pods import Pod
from gpupool.model import names, stored
from gpupool.model.card import Card
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from gpupool.model.request import ContainerRequest, Request


def cards(node, *sizes_mib, model="Tesla T4", **fields):
    return tuple(
        Card(uuid=f"{node}-{index}", index=index, model=model, memory_mib=size, **fields)
        for index, size in enumerate(sizes_mib)
    )


def share(memory_mib=None, compute=None, *, name="main", gpus=1, **fields):
    return ContainerRequest(
        container=name, gpus=gpus, memory_mib=memory_mib, compute_percent=compute, **fields
    )


def whole(gpus=1, *, name="main", **fields):
    return ContainerRequest(container=name, gpus=gpus, whole=True, **fields)


def request(*containers, **fields):
    return Request(containers=containers, **fields)


def container_grant(uuid, memory_mib, compute=None, *, name="main", **fields):
    card = CardShare(uuid=uuid, memory_mib=memory_mib, compute_percent=compute)
    return ContainerGrant(container=name, cards=(card,), **fields)


def grant(uuid, memory_mib, compute=None, **fields):
    node = uuid.rpartition("-")[0]
    return Grant(node=node, containers=(container_grant(uuid, memory_mib, compute, **fields),))


def pod_json(name, *, uid=None, asks=None, granted=None, containers=("main",), init=(), status=None, **spec):
    annotations = {}
    if asks:
        annotations[names.REQUEST_ANNOTATION] = stored.encode(asks)
    if granted:
        annotations[names.GRANT_ANNOTATION] = stored.encode(granted)
        spec["nodeName"] = granted.node
    resources = {"limits": {names.SHARE_RESOURCE: "1"}}
    return {
        "metadata": {
            "name": name,
            "namespace": "team",
            "uid": uid or f"uid-{name}",
            "annotations": annotations,
        },
        "spec": {
            "initContainers": [{"name": each, "resources": resources} for each in init],
            "containers": [{"name": each, "resources": resources} for each in containers],
            **spec,
        },
        "status": status or {},
    }


def pod(name, **fields):
    return msgspec.convert(pod_json(name, **fields), Pod)


class Clock:
    def __init__(self, now=1000.0):
        self.now = now

    def __call__(self):
        return self.now
