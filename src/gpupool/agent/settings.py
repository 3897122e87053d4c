"""The agent's settings, as the chart writes them."""

from enum import StrEnum
from typing import Annotated

import msgspec

from gpupool.dialects import DialectSettings
from gpupool.model.migration import Migration
from gpupool.shim.limits import MAX_WAIT_S


class Delivery(StrEnum):
    """Who puts the driver's files into a container."""

    AUTO = "auto"
    RUNTIME = "runtime"
    CDI = "cdi"
    AGENT = "agent"


class ComputeMode(StrEnum):
    CAP = "cap"
    LEND = "lend"


class WatchdogSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    # The shim sees the driver's own growth, such as a lazily loaded module, only after the fact.
    tolerance_mib: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(default=128, name="toleranceMiB")
    grace_seconds: Annotated[float, msgspec.Meta(ge=0)] = 5


class HealthSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    recovery_seconds: Annotated[float, msgspec.Meta(gt=0)] = 120
    ignored_xids: frozenset[int] = frozenset()


class ElasticTerms(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    idle_seconds: Annotated[float, msgspec.Meta(ge=0, le=MAX_WAIT_S)] = 30
    wait_seconds: Annotated[float, msgspec.Meta(ge=1, le=MAX_WAIT_S)] = 300
    parking: bool = False


class ElasticSettings(ElasticTerms, frozen=True, kw_only=True):
    # Well above the kubelet's default threshold for evictions, 100 MiB.
    host_margin_mib: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(default=1024, name="hostMarginMiB")


class AgentSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    namespace: str = "gpupool-system"
    # Where the node's root is mounted. `state_dir` and `kubelet_dir` are mounted at their own paths.
    host_root: str = "/host"
    state_dir: str = "/var/lib/gpupool"
    kubelet_dir: str = "/var/lib/kubelet"
    driver_root: str | None = None
    driver_delivery: Delivery = Delivery.AUTO
    compute_mode: ComputeMode = ComputeMode.CAP
    watchdog: WatchdogSettings = WatchdogSettings()
    health: HealthSettings = HealthSettings()
    # mig-parted's `mig-configs`. Each is checked when a node asks for it, so that a bad one stops no agent.
    mig_configs: dict[str, object] = {}
    elastic: ElasticSettings = ElasticSettings()
    dialects: DialectSettings = DialectSettings()
    migration: Migration = Migration.NONE
