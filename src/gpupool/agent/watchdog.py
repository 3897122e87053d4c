"""The last layer: compares NVML's figures for a tenant's processes with its Grant."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpupool.agent.containers.tenants import Key, Tenant
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.settings import WatchdogSettings
from gpupool.model.enforcement import Layer, TenantState
from gpupool.model.sizes import MIB
from gpupool.shim import is_loaded_in

# Over 100,000 ordinary mappings. With long file names, a process can make its list hundreds of MiB.
MAX_MAPS_BYTES = 16 * MIB


@dataclass
class Use:
    pids: set[int] = field(default_factory=set)
    memory_mib_by_uuid: dict[str, int] = field(default_factory=dict)


def measure(machine: Machine, owner_of: Callable[[int], Key | None]) -> dict[Key, Use]:
    uses: dict[Key, Use] = {}
    for uuid, reading in machine.readings.items():
        for pid, mib in reading.memory_by_pid.items():
            if key := owner_of(pid):
                use = uses.setdefault(key, Use())
                use.pids.add(pid)
                use.memory_mib_by_uuid[uuid] = use.memory_mib_by_uuid.get(uuid, 0) + (mib or 0)
    return uses


class Watchdog:
    def __init__(self, settings: WatchdogSettings, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._clock = settings, clock
        # Since when, and what was first seen: a message that followed each allocation would never rest.
        self._overruns: dict[Key, tuple[float, str]] = {}
        # The shim cannot be unloaded, and a large program's maps are costly to read.
        self._pids_with_shim: set[int] = set()

    def inspect(self, tenants: Iterable[Tenant], uses: Mapping[Key, Use]) -> dict[Key, TenantState]:
        now, states, overruns = self._clock(), {}, {}
        self._pids_with_shim &= {pid for use in uses.values() for pid in use.pids}
        for tenant in tenants:
            use, overrun = uses.get(tenant.key, Use()), None
            if excess := self._excess(tenant, use):
                since, first_seen = overruns[tenant.key] = self._overruns.get(tenant.key, (now, excess))
                overrun = first_seen if now - since >= self._settings.grace_seconds else None
            states[tenant.key] = TenantState(
                pod_uid=tenant.uid,
                container=tenant.grant.container,
                layer=self._layer(tenant, use),
                overrun=overrun,
            )
        self._overruns = overruns
        return states

    def _layer(self, tenant: Tenant, use: Use) -> Layer:
        if tenant.grant.whole:
            return Layer.CARD
        for pid in use.pids - self._pids_with_shim:
            if maps := memory_maps(pid):
                if not is_loaded_in(maps):
                    return Layer.WATCHDOG
                self._pids_with_shim.add(pid)
        return Layer.SHIM

    def _excess(self, tenant: Tenant, use: Use) -> str | None:
        for uuid, used_mib in use.memory_mib_by_uuid.items():
            granted_mib = tenant.grant.memory_mib_on(uuid)
            if used_mib > granted_mib + self._settings.tolerance_mib and not tenant.grant.whole:
                return f"holds {used_mib} MiB on {uuid}, where its Grant is {granted_mib} MiB"
        return None


def memory_maps(pid: int) -> str | None:
    """None for a process that has ended, or that another user owns."""
    try:
        with Path(f"/proc/{pid}/maps").open("rb") as file:
            return file.read(MAX_MAPS_BYTES).decode(errors="replace") or None
    except OSError:
        return None
