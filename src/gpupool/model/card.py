"""A card, as its node's agent reports it in a GpuNode."""

from enum import StrEnum

import msgspec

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
    links: tuple[str, ...] = ()
    healthy: bool = True
    unhealthy_reason: str | None = None
    # It takes no new pods. That says nothing of its health.
    cordoned: bool = False

    @property
    def grantable_mib(self) -> int:
        return max(0, self.memory_mib - self.unaccounted_mib)

    @property
    def has_outside_user(self) -> bool:
        """Whether the card is in use without a Grant, beyond the little that a display server holds."""
        if self.outsiders and any(each.cause != Cause.HOST_GRAPHICS for each in self.outsiders):
            return True
        return self.unaccounted_mib > self.memory_mib * BACKGROUND_USE

    @property
    def nominal_mib(self) -> int:
        """What 100% means. Background use lowers it, so that two halves still fit."""
        return self.memory_mib if self.has_outside_user else self.grantable_mib
