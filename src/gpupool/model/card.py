"""A card, as its node's agent reports it in a GpuNode."""

from collections.abc import Container
from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec import UNSET, UnsetType

from gpupool.model.names import MIG_RESOURCE_PREFIX, WHOLE_CARD_RESOURCE

# Shares on one card. The agent advertises this many `gpupool.io/vgpu` for each card.
SLOTS_PER_CARD = 100
BACKGROUND_USE = 0.02


class Cause(StrEnum):
    """How a process came to use a card without a Grant."""

    HOST_PROCESS = "host-process"
    HOST_GRAPHICS = "host-graphics"
    DOCKER_CONTAINER = "docker-container"
    OTHER_CONTAINER = "other-container"
    PRIVILEGED_POD = "privileged-pod"
    POD_VARIABLE = "pod-variable"
    IMAGE_VARIABLE = "image-variable"
    POD_DEVICE = "pod-device"
    OTHER_PLUGIN = "other-plugin"
    DELETED_POD = "deleted-pod"


class Outsider(msgspec.Struct, frozen=True, kw_only=True):
    """A program, a container or a namespace/pod that uses a card without a Grant."""

    cause: str  # a Cause, or one that a later release adds
    owner: str
    memory_mib: int | None = msgspec.field(default=None, name="memoryMiB")  # rounded up


class Guest(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """A container that another stack put on a card, with what that stack promised it there."""

    namespace: str
    pod: str
    pod_uid: str = msgspec.field(name="podUID")
    container: str
    memory_mib: int = msgspec.field(name="memoryMiB")
    compute_percent: Annotated[int, msgspec.Meta(ge=0)] | None = None
    whole: bool = False
    # Why it is counted as more than it may have been promised.
    doubt: str | None = None


class MigStrategy(StrEnum):
    """The name under which instances are asked for."""

    SINGLE = "single"  # nvidia.com/gpu
    MIXED = "mixed"  # nvidia.com/mig-PROFILE


class MigInstance(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What makes a Card an instance. It goes to one container at a time, with no shim."""

    profile: str  # as NVML spells it: 1g.10gb+me
    strategy: MigStrategy
    parent_uuid: str = msgspec.field(name="parentUUID")
    gpu_instance_id: int = msgspec.field(name="gpuInstanceID")
    compute_instance_id: int = msgspec.field(name="computeInstanceID")
    # Its compute slices, and the whole card's slices and memory.
    slices: int
    parent_slices: int
    parent_memory_mib: int = msgspec.field(name="parentMemoryMiB")

    @property
    def number(self) -> str:
        """Among its card's instances. Compute instances that divide a GPU instance are 1.0, 1.1 and so on."""
        part = f".{self.compute_instance_id}" if "c." in self.profile else ""
        return f"{self.gpu_instance_id}{part}"

    @property
    def resource(self) -> str:
        if self.strategy is MigStrategy.SINGLE:
            return WHOLE_CARD_RESOURCE
        return MIG_RESOURCE_PREFIX + self.profile.replace("+", ".")


class NodePool(msgspec.Struct, frozen=True):
    """A Node label that keeps the node's cards for one use."""

    whole: bool  # whole cards only, or else shares only
    label: str  # KEY=VALUE


# The pool of an exclusive card, whatever its node's is.
EXCLUSIVE_POOL = NodePool(True, "exclusive-process compute mode")


class Card(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    uuid: str
    index: int
    model: str
    # The card's total less the driver's reserve.
    memory_mib: int = msgspec.field(name="memoryMiB")
    # Held by processes and pods that have no Grant on this card.
    unaccounted_mib: int = msgspec.field(default=0, name="unaccountedMiB")
    outsiders: tuple[Outsider, ...] = ()
    numa_node: int | None = None
    # The link to each card of the node, by index, as `nvidia-smi topo -m` names it. Empty where unknown.
    links: tuple[Annotated[str, msgspec.Meta(max_length=8)], ...] = ()
    healthy: bool = True
    unhealthy_reason: str | None = None
    # It takes no new pods. That says nothing of its health.
    cordoned: bool = False
    # What is UNSET is false and is not written, so an older CRD takes the report of any plain card.
    mig: MigInstance | UnsetType = UNSET
    # Its MIG layout changes once it is empty, so it takes no new pods. Of instances and plain cards alike.
    reshaping: bool | UnsetType = UNSET
    # In exclusive-process compute mode, where a second share could not open it.
    exclusive: bool | UnsetType = UNSET
    # Their memory is part of `unaccounted_mib`.
    guests: tuple[Guest, ...] | UnsetType = UNSET
    # Set from the Node by whoever places pods, and never stored.
    pool: NodePool | UnsetType = UNSET

    @property
    def name(self) -> str:
        """Among the cards of its node."""
        instance = f" instance {self.mig.number}" if self.mig else ""
        return f"card {self.index}{instance}"

    @property
    def card_uuid(self) -> str:
        """Of an instance, its card's."""
        return self.mig.parent_uuid if self.mig else self.uuid

    @property
    def grantable_mib(self) -> int:
        return max(0, self.memory_mib - self.unaccounted_mib)

    @property
    def has_outside_user(self) -> bool:
        """Whether the card is in use without a Grant, beyond the little that a display server holds."""
        if self.guests:
            return True
        if self.outsiders and any(each.cause != Cause.HOST_GRAPHICS for each in self.outsiders):
            return True
        return self.unaccounted_mib > self.memory_mib * BACKGROUND_USE

    @property
    def nominal_mib(self) -> int:
        """What 100% means. Background use lowers it, so that two halves still fit."""
        return self.memory_mib if self.has_outside_user else self.grantable_mib


def is_cordoned(card: Card, cordoned_uuids: Container[str]) -> bool:
    """A card's cordon holds for its instances too."""
    return card.uuid in cordoned_uuids or card.card_uuid in cordoned_uuids
