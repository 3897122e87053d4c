"""How a container is held to its Grant, as its agent sees it."""

from enum import StrEnum

import msgspec


class Layer(StrEnum):
    """The strongest thing that limits a container's memory."""

    CARD = "card"  # it has whole cards, so there is nothing to limit
    DRIVER = "driver"
    SHIM = "shim"
    WATCHDOG = "watchdog"  # one of its GPU processes has not loaded the shim
    OTHER_STACK = "other-stack"  # another stack placed it, and gpupool limits nothing; never in a GpuNode


class ElasticState(StrEnum):
    ACTIVE = "active"
    IDLE = "idle"
    PARKED = "parked"
    WAITING = "waiting"


class LinkState(StrEnum):
    """Of a pod's tunnel to its remote cards."""

    CONNECTING = "connecting"
    CONNECTED = "connected"
    UNREACHABLE = "unreachable"


class WantedSize(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """A new size for each card of a share. What is None stays as it is."""

    memory_mib: int | None = msgspec.field(default=None, name="memoryMiB")
    memory_percent: float | None = None
    compute_percent: int | None = None


class ResizeAnswer(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The agent's word on one proposed size."""

    proposal: str
    agreed: bool
    # Of a refusal: the card, and what the container holds there, which is None if the driver does not say.
    uuid: str | None = None
    used_mib: int | None = msgspec.field(default=None, name="usedMiB")


class TenantState(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pod_uid: str = msgspec.field(name="podUID")
    container: str
    layer: Layer
    # What the watchdog saw, while the container is over its Grant.
    overrun: str | None = None
    # An ElasticState, or one that a later release adds. None for a reserved share.
    state: str | None = None
    # Why it cannot be parked, or what it waits for.
    note: str | None = None
    # The cause, when it cannot make way and should be evicted.
    must_leave: str | None = None
    # What an elastic container's own variables ask for.
    wanted: WantedSize | None = None
    resize: ResizeAnswer | None = None
