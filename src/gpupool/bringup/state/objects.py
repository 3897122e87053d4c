"""The Kubernetes objects that the reconciler reads, cut down to what it needs."""

from datetime import datetime
from typing import Any, Self

import msgspec

from gpupool.kube.gpu_pools import GpuPool, TimedCondition
from gpupool.kube.objects import Metadata, Object, Part
from gpupool.kube.pods import Condition
from gpupool.model.names import GROUP

REVISION_LABEL = f"{GROUP}/revision"
DRIVER, TOOLKIT, AGENT, PROBE, VALIDATOR = "driver", "toolkit", "agent", "probe", "validator"
_STUCK = ("ErrImage", "ImagePullBackOff", "InvalidImageName", "CreateContainer", "RunContainerError")
# NVIDIA's driver image prints these on its way out, after the cause.
_TIDYING = ("Stopping NVIDIA ", "Stopping NVLink ", "Unloading NVIDIA ", "Unmounting NVIDIA ")
_LAST_LINES = 3
_MAX_MESSAGE = 500

Manifest = dict[str, Any]


class Trouble(Part, frozen=True):
    reason: str
    message: str


class GenerationMetadata(Metadata, frozen=True):
    generation: int = 0


class Pool(GpuPool, frozen=True):
    metadata: GenerationMetadata = GenerationMetadata()


class DaemonSet(Object, frozen=True):
    metadata: GenerationMetadata = GenerationMetadata()


class StoredRevision(Object, frozen=True):
    data: Manifest = msgspec.field(default_factory=dict)


class NodeInfo(Part, frozen=True):
    boot_id: str = msgspec.field(default="", name="bootID")
    kernel_version: str = ""
    container_runtime_version: str = ""
    kubelet_version: str = ""
    operating_system: str = "linux"


class NodeSpec(Part, frozen=True):
    unschedulable: bool = False


class NodeStatus(Part, frozen=True):
    node_info: NodeInfo = NodeInfo()
    conditions: tuple[TimedCondition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        return _holds(self.status.conditions, "Ready")

    def seconds_as_it_is(self, now: int) -> float:
        """Since it last became Ready, or ceased to be."""
        times = (each.last_transition_time for each in self.status.conditions if each.type == "Ready")
        return now - datetime.fromisoformat(since).timestamp() if (since := next(times, "")) else 0


class Report(Part, frozen=True):
    """A GpuNode's status: the agent's part, then the reconciler's."""

    ready: bool = False
    message: str = ""
    driver_version: str = ""
    card_count: int = 0
    stage: str = ""
    stage_message: str = ""
    conditions: tuple[TimedCondition, ...] = ()


class GpuNode(Object, frozen=True):
    status: Report = Report()

    @classmethod
    def in_place_of_unreadable(cls, metadata: Metadata, cause: str) -> Self:
        return cls(metadata, Report(message=f"its report cannot be read: {cause}"))


class Ending(Part, frozen=True):
    exit_code: int = 0
    reason: str = ""
    message: str = ""


class ContainerState(Part, frozen=True):
    waiting: Ending | None = None
    terminated: Ending | None = None


class ContainerStatus(Part, frozen=True):
    name: str = ""
    ready: bool = False
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()

    @property
    def trouble(self) -> Trouble | None:
        """A crash counts until the container is ready, so that a crash loop reads as one failure."""
        waiting, ended = self.state.waiting, self.state.terminated or self.last_state.terminated
        if self.ready:
            return None
        if waiting and waiting.reason.startswith(_STUCK):
            reason = "ImagePullFailed" if "Image" in waiting.reason else "CannotStart"
            return Trouble(reason, _end_of(waiting.message) or waiting.reason)
        # A container that was running when its node went down ended for an Unknown reason.
        if ended and ended.exit_code and ended.reason != "Unknown":
            said = _end_of(ended.message) or ended.reason
            return Trouble("Crashed", f"exited with status {ended.exit_code}: {said}")
        return None


class PodStatus(Part, frozen=True):
    phase: str = "Pending"
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Container(Part, frozen=True):
    image: str = ""


class PodSpec(Part, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = (Container(),)


class Pod(Object, frozen=True):
    """One of gpupool's own."""

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def image(self) -> str:
        return self.spec.containers[0].image

    @property
    def unstarted(self) -> bool:
        return self.status.phase == "Pending"

    @property
    def ready(self) -> bool:
        return not self.metadata.deletion_timestamp and _holds(self.status.conditions, "Ready")

    @property
    def trouble(self) -> Trouble | None:
        if self.metadata.deletion_timestamp:
            return None
        for container in (*self.status.init_container_statuses, *self.status.container_statuses):
            if found := container.trouble:
                return Trouble(found.reason, f"{found.message} (pod {self.metadata.name})")
        if self.status.phase == "Failed":
            return Trouble("CannotStart", f"{_end_of(self.status.message)} (pod {self.metadata.name})")
        return None


class _Switch(Part, frozen=True):
    enabled: bool = True


class ClusterPolicySpec(Part, frozen=True):
    driver: _Switch = _Switch()
    toolkit: _Switch = _Switch()
    device_plugin: _Switch = _Switch()


class ClusterPolicy(Object, frozen=True):
    spec: ClusterPolicySpec = ClusterPolicySpec()


class _Source(Part, frozen=True):
    name: str = ""


class _Tag(Part, frozen=True):
    name: str = ""
    source: _Source | None = msgspec.field(default=None, name="from")


class _ImageStreamSpec(Part, frozen=True):
    tags: tuple[_Tag, ...] = ()


class ImageStream(Object, frozen=True):
    spec: _ImageStreamSpec = _ImageStreamSpec()

    @property
    def images(self) -> dict[str, str]:
        return {tag.name: tag.source.name for tag in self.spec.tags if tag.source}


def created_at(item: Object) -> float:
    stamp = item.metadata.creation_timestamp
    return datetime.fromisoformat(stamp).timestamp() if stamp else 0


def owned_by(kind: str, owner: Metadata) -> list[Manifest]:
    return [{"apiVersion": "v1", "kind": kind, "name": owner.name, "uid": owner.uid}]


def _holds(conditions: tuple[Condition | TimedCondition, ...], kind: str) -> bool:
    return any(each.type == kind and each.status == "True" for each in conditions)


def _end_of(log: str) -> str:
    lines = [
        " ".join(line.split()) for line in log.splitlines() if line.strip() and not line.startswith(_TIDYING)
    ]
    text = " | ".join(lines[-_LAST_LINES:])[-_MAX_MESSAGE:]
    return "".join(each for each in text if each.isprintable())
