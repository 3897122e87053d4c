"""The nodes and pods that belong to another GPU stack, while one runs beside gpupool."""

from collections.abc import Callable

from msgspec.structs import replace

from gpupool.kube.gpu_nodes import GpuNode
from gpupool.kube.objects import NO_ENTRIES
from gpupool.kube.pods import Container, Pod, Resources
from gpupool.model.names import GRANT_ANNOTATION, REQUEST_ANNOTATION


class ObservedNodes:
    """Their agents live and report, yet they take no pods."""

    def __init__(self, reopened: Callable[[str], None]) -> None:
        self._reopened = reopened
        self.reasons: dict[str, str] = {}

    def changed(self, node: GpuNode) -> None:
        name, status = node.metadata.name, node.status
        if status.observed:
            self.reasons[name] = status.message.removesuffix(".") or "observed only"
        # An agent that stops says neither, and its Lease may be seen to end a moment later.
        elif status.ready and name in self.reasons:
            del self.reasons[name]
            self._reopened(name)

    def removed(self, node: GpuNode) -> None:
        self.reasons.pop(node.metadata.name, None)


def is_admitted(pod: Pod) -> bool:
    return REQUEST_ANNOTATION in pod.metadata.annotations or GRANT_ANNOTATION in pod.metadata.annotations


def as_bystander(pod: Pod) -> Pod:
    """The other stack's GPU pod as one that takes only CPU and RAM, in no gang: so it is never evicted."""
    if not pod.asks_for_cards or is_admitted(pod):
        return pod

    def bare(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            replace(each, resources=Resources(requests=each.resources.requests)) for each in containers
        )

    spec = replace(
        pod.spec, init_containers=bare(pod.spec.init_containers), containers=bare(pod.spec.containers or ())
    )
    return replace(pod, spec=spec, metadata=replace(pod.metadata, annotations=NO_ENTRIES, labels=NO_ENTRIES))
