"""The unfinished pods of this node, with the fields that say how each could reach a card."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import msgspec

from gpupool.agent.containers.tenants import Tenant
from gpupool.kube.client import ApiClient
from gpupool.kube.objects import Part
from gpupool.kube.pods import PODS, UNFINISHED, Container, ContainerStatus, Pod, PodSpec, PodStatus
from gpupool.kube.watch import Watch
from gpupool.model import stored
from gpupool.model.names import GRANT_ANNOTATION, REQUEST_ANNOTATION, RESIZING_ANNOTATION
from gpupool.model.request import Request
from gpupool.overview.pods import OwnedPod

# On a static pod's mirror: the UID by which the kubelet, and so the cgroup, knows the pod.
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"


class Variable(Part, frozen=True):
    name: str
    value: str = ""
    value_from: dict[str, object] | None = None


class _SecurityContext(Part, frozen=True):
    privileged: bool = False


class LocalContainer(Container, frozen=True):
    env: tuple[Variable, ...] = ()
    env_from: tuple[dict[str, object], ...] = ()
    security_context: _SecurityContext = _SecurityContext()


class _Spec(PodSpec, frozen=True):
    init_containers: tuple[LocalContainer, ...] = ()
    containers: tuple[LocalContainer, ...] | None = None
    ephemeral_containers: tuple[LocalContainer, ...] = ()


class _Status(PodStatus, frozen=True):
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()


class LocalPod(OwnedPod, frozen=True):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def statuses(self) -> tuple[ContainerStatus, ...]:
        status = self.status
        return (
            status.init_container_statuses + status.container_statuses + status.ephemeral_container_statuses
        )

    def containers_with_id(self, container_id: str | None) -> tuple[LocalContainer, ...]:
        """The pod's status lags behind a container's start. Until it names the ID, any could have it."""
        spec = self.spec
        containers = spec.init_containers + (spec.containers or ()) + spec.ephemeral_containers
        for status in self.statuses:
            if container_id and status.container_id.endswith(container_id):
                return tuple(each for each in containers if each.name == status.name)
        return containers

    def dialects(self) -> dict[str, str]:
        with suppress(KeyError, stored.UnreadableError):
            request = stored.decode(self.metadata.annotations[REQUEST_ANNOTATION], Request)
            return {each.container: each.dialect for each in request.containers}
        return {}


class NodePods:
    def __init__(self, api: ApiClient, node: str, resized: Callable[[], None] = lambda: None) -> None:
        self._resized = resized
        # Live views, by the UID that their cgroups have.
        self.all: dict[str, LocalPod] = {}
        self.with_cards: dict[str, LocalPod] = {}
        query = {"fieldSelector": f"spec.nodeName={node},{UNFINISHED}"}
        self.watch = Watch(api, PODS, LocalPod, query=query, changed=self.add, removed=self.remove)

    def add(self, pod: LocalPod) -> None:
        self.all |= dict.fromkeys(_uids(pod), pod)
        if pod.asks_for_cards:
            before = self.with_cards.get(pod.metadata.uid, pod)
            self.with_cards[pod.metadata.uid] = pod
            if _sizes(before) != _sizes(pod):
                self._resized()

    def remove(self, pod: LocalPod) -> None:
        for uid in _uids(pod):
            self.all.pop(uid, None)
        self.with_cards.pop(pod.metadata.uid, None)


def in_start_order(tenants: Iterable[Tenant], pods: Mapping[str, Pod]) -> list[Tenant]:
    """By pod, and within one as its containers start. Those of an unknown pod keep their order."""

    def position(tenant: Tenant) -> tuple[str, int]:
        names = [each.name for each in pods[tenant.uid].all_containers] if tenant.uid in pods else []
        return tenant.uid, names.index(tenant.grant.container) if tenant.grant.container in names else 0

    return sorted(tenants, key=position)


def _sizes(pod: Pod) -> list[str | None]:
    return [pod.metadata.annotations.get(key) for key in (GRANT_ANNOTATION, RESIZING_ANNOTATION)]


def _uids(pod: LocalPod) -> list[str]:
    """Anyone can write the annotation, so it is believed only in the form that no other pod's UID has."""
    mirrored = pod.metadata.annotations.get(MIRROR_ANNOTATION, "")
    return [pod.metadata.uid, mirrored] if mirrored.isalnum() else [pod.metadata.uid]
