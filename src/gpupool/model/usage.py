"""What a node's cards and tenants use now, as its agent serves it at /usage. None is unknown, not zero."""

from enum import StrEnum

import msgspec

from gpupool.model.stored import Stored


class CardMode(StrEnum):
    FREE = "free"
    SHARED = "shared"
    WHOLE = "whole"


class TenantUsage(msgspec.Struct, frozen=True, kw_only=True):
    """One container on one card. Percentages are of the whole card."""

    namespace: str
    pod: str
    pod_uid: str
    container: str
    memory_used_mib: int | None = None
    compute_used_percent: float | None = None
    throttled_s: float | None = None
    refused_allocations: int | None = None
    # Of an elastic share: an ElasticState, and why it cannot be parked or what it waits for.
    state: str | None = None
    note: str | None = None


class UnaccountedUse(msgspec.Struct, frozen=True, kw_only=True):
    """Use of a card without a Grant. `owner` is a process, a Docker container, or namespace/pod."""

    cause: str
    owner: str
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    memory_used_mib: int | None = None
    compute_used_percent: float | None = None


class CardUsage(msgspec.Struct, frozen=True, kw_only=True):
    uuid: str
    mode: CardMode
    memory_used_mib: int | None = None
    # The part of that which belongs to no tenant and no unaccounted use.
    unattributed_mib: int | None = None
    compute_used_percent: float | None = None
    temperature_celsius: int | None = None
    power_watts: float | None = None
    tenants: tuple[TenantUsage, ...] = ()
    unaccounted: tuple[UnaccountedUse, ...] = ()


class NodeUsage(Stored, frozen=True, kw_only=True):
    node: str
    cards: tuple[CardUsage, ...] = ()
