"""How a container is held to its Grant, as its agent sees it."""

from enum import StrEnum

import msgspec


class Layer(StrEnum):
    """The strongest thing that limits a container's memory."""

    CARD = "card"  # it has whole cards, so there is nothing to limit
    DRIVER = "driver"
    SHIM = "shim"
    WATCHDOG = "watchdog"  # one of its GPU processes has not loaded the shim


class TenantState(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pod_uid: str = msgspec.field(name="podUID")
    container: str
    layer: Layer
    # What the watchdog saw, while the container is over its Grant.
    overrun: str | None = None
