"""The watches that keep the reconciler's view of the cluster current."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from gpupool.bringup.state import objects
from gpupool.bringup.state.objects import Node, Pod
from gpupool.bringup.state.snapshot import Clearing, NodeView
from gpupool.bringup.validation.outcome import Outcome
from gpupool.kube.client import ApiClient
from gpupool.kube.gpu_nodes import GPU_NODES
from gpupool.kube.gpu_pools import GPU_POOLS
from gpupool.kube.nodes import NODES
from gpupool.kube.objects import ConfigMap, ObjectT, selector_of
from gpupool.kube.watch import Watch
from gpupool.model.names import COMPONENT_LABEL, NAME_LABELS

OURS = {"labelSelector": selector_of(NAME_LABELS)}
CLUSTER_POLICIES = "/apis/nvidia.com/v1/clusterpolicies"
IMAGE_STREAMS = "/apis/image.openshift.io/v1/namespaces/openshift/imagestreams"


class Paths:
    def __init__(self, namespace: str) -> None:
        self.pods = f"/api/v1/namespaces/{namespace}/pods"
        self.config_maps = f"/api/v1/namespaces/{namespace}/configmaps"
        self.daemon_sets = f"/apis/apps/v1/namespaces/{namespace}/daemonsets"
        self.revisions = f"/apis/apps/v1/namespaces/{namespace}/controllerrevisions"


class Collection(Watch[ObjectT]):
    """Objects by name. Calls `stirred` only when something that is read of one has changed."""

    def __init__(
        self, api: ApiClient, path: str, kind: type[ObjectT], stirred: Callable[[], None], **options: Any
    ) -> None:
        super().__init__(api, path, kind, changed=self.note, removed=self._drop, **options)
        self._stirred = stirred
        self.named: dict[str, ObjectT] = {}

    def note(self, item: ObjectT) -> None:
        """Also takes the answer to a write, which may be newer than what the watch has yet to bring."""
        own, known = item.metadata, self.named.get(item.metadata.name)
        if known and known.metadata.uid == own.uid and _version(known) > _version(item):
            return
        self.named[own.name] = item
        if known is None or _unversioned(known) != _unversioned(item):
            self._stirred()

    def _drop(self, item: ObjectT) -> None:
        self.named.pop(item.metadata.name, None)
        self._stirred()


class Watches:
    def __init__(self, api: ApiClient, paths: Paths) -> None:
        self.stirred = asyncio.Event()
        stir = self.stirred.set
        self.pools = Collection(api, GPU_POOLS, objects.Pool, stir, optional=True)
        self.nodes = Collection(api, NODES, Node, stir)
        self.gpu_nodes = Collection(api, GPU_NODES, objects.GpuNode, stir)
        self.pods = Collection(api, paths.pods, Pod, stir, query=OURS)
        self.config_maps = Collection(api, paths.config_maps, ConfigMap, stir)
        self.daemon_sets = Collection(api, paths.daemon_sets, objects.DaemonSet, stir)
        stored = {"labelSelector": f"{COMPONENT_LABEL}=revision"}
        self.revisions = Collection(api, paths.revisions, objects.StoredRevision, stir, query=stored)
        self.policies = Collection(api, CLUSTER_POLICIES, objects.ClusterPolicy, stir, optional=True)
        one = {"fieldSelector": "metadata.name=driver-toolkit"}
        self.image_streams = Collection(
            api, IMAGE_STREAMS, objects.ImageStream, stir, query=one, optional=True
        )

    @property
    def all(self) -> list[Collection[Any]]:
        return [each for each in vars(self).values() if isinstance(each, Collection)]

    def views(self, findings: Mapping[str, Mapping[str, Clearing | Outcome]]) -> list[NodeView]:
        pods: dict[str, dict[str, list[Pod]]] = defaultdict(lambda: defaultdict(list))
        for pod in self.pods.named.values():
            pods[pod.spec.node_name][pod.metadata.labels.get(COMPONENT_LABEL, "")].append(pod)
        return [
            NodeView(node, self.gpu_nodes.named.get(name), pods.get(name, {}), findings.get(name, {}))
            for name, node in sorted(self.nodes.named.items())
        ]


def _version(item: ObjectT) -> int:
    text = item.metadata.resource_version
    return int(text) if text.isdecimal() else 0


def _unversioned(item: ObjectT) -> ObjectT:
    return msgspec.structs.replace(item, metadata=msgspec.structs.replace(item.metadata, resource_version=""))
