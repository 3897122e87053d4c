"""Keeps each container on this node under every layer that the node offers."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import msgspec

from gpupool.agent.delivery import DriverDelivery
from gpupool.agent.machine import Machine
from gpupool.agent.processes import origin_of, unified_cgroup
from gpupool.agent.settings import AgentSettings, ComputeMode
from gpupool.agent.tenants import Tenant, TenantStore
from gpupool.agent.watchdog import Key, Use, Watchdog, measure
from gpupool.errors import GpupoolError
from gpupool.kube.objects import Pod
from gpupool.model.enforcement import Layer, TenantState
from gpupool.scheduling.booking import NOTHING, Booking, footprint
from gpupool.scheduling.compute import borrows_compute, with_compute_cap
from gpupool.shim import Limits, write_limits

log = logging.getLogger(__name__)


class Enforcer:
    def __init__(
        self, settings: AgentSettings, machine: Machine, tenants: TenantStore, pods: Mapping[str, Pod]
    ) -> None:
        """`pods` is a live view of the node's unfinished pods, by UID."""
        self._machine, self._tenants, self._pods = machine, tenants, pods
        self._lends = settings.compute_mode is ComputeMode.LEND
        self._cgroups = Path(settings.host_root) / "sys/fs/cgroup"
        self._watchdog = Watchdog(settings.watchdog)
        self._written: dict[Key, Limits] = {}
        # A restarted container has a new cgroup, so each is tried once.
        self._driver_limits: dict[Key, dict[Path, bool]] = {}

    def first_limits(self, tenant: Tenant, delivery: DriverDelivery) -> Limits:
        self._written.pop(tenant.key, None)
        live = [each for each in self._tenants if each.uid in self._pods or each.uid == tenant.uid]
        return self._limits(tenant, _bookings(live), delivery)

    async def enforce(self, delivery: DriverDelivery) -> tuple[TenantState, ...]:
        live = sorted((each for each in self._tenants if each.uid in self._pods), key=lambda each: each.key)
        shares = [tenant for tenant in live if not tenant.grant.whole]
        self._rewrite_limits(shares, _bookings(live), delivery)
        uses = measure(self._machine, partial(self._owner_of, live))
        states = await asyncio.to_thread(self._watchdog.inspect, live, uses)
        self._driver_limits = {t.key: self._driver_limits.get(t.key, {}) for t in shares if t.key in uses}
        for tenant in shares:
            if tenant.key in uses and await self._limit_in_driver(tenant, uses[tenant.key]):
                states[tenant.key] = msgspec.structs.replace(states[tenant.key], layer=Layer.DRIVER)
        return tuple(states.values())

    def _limits(self, tenant: Tenant, booked: Mapping[str, Booking], delivery: DriverDelivery) -> Limits:
        granted = tenant.grant.cards
        return Limits(
            cards=tuple(with_compute_cap(share, booked[share.uuid]) for share in granted),
            driver_version=delivery.driver_version,
            driver_dirs=delivery.library_dirs,
            lend_compute=borrows_compute(granted, lending=self._lends),
        )

    def _rewrite_limits(
        self, shares: Sequence[Tenant], booked: Mapping[str, Booking], delivery: DriverDelivery
    ) -> None:
        before, self._written = self._written, {}
        for tenant in shares:
            limits = self._limits(tenant, booked, delivery)
            try:
                if limits != before.get(tenant.key):
                    write_limits(self._tenants.folder(tenant), limits)
                self._written[tenant.key] = limits
            except GpupoolError as error:
                log.error("%s/%s keeps its old limits: %s", tenant.namespace, tenant.pod, error)

    async def _limit_in_driver(self, tenant: Tenant, use: Use) -> bool:
        tried = self._driver_limits[tenant.key]
        cgroups = {unified_cgroup(pid, self._cgroups) for pid in use.pids}
        for cgroup in cgroups - tried.keys():
            if cgroup:
                limit = self._machine.driver.limit_cgroup
                tried[cgroup] = await asyncio.to_thread(limit, cgroup, tenant.grant.cards)
        return all(cgroup and tried[cgroup] for cgroup in cgroups)

    def _owner_of(self, live: Sequence[Tenant], pid: int) -> Key | None:
        origin = origin_of(pid)
        pod = self._pods.get(origin.pod_uid or "") if origin else None
        if origin is None or pod is None:
            return None
        keys = [tenant.key for tenant in live if tenant.uid == origin.pod_uid]
        for status in pod.status.init_container_statuses + pod.status.container_statuses:
            if origin.container_id and status.container_id.endswith(origin.container_id):
                return key if (key := (pod.metadata.uid, status.name)) in keys else None
        # The pod's status lags behind a container's start.
        return keys[0] if len(pod.all_containers) == len(keys) == 1 else None


def _bookings(tenants: Sequence[Tenant]) -> dict[str, Booking]:
    booked: dict[str, Booking] = {}
    for _, of_one_pod in groupby(sorted(tenants, key=lambda tenant: tenant.uid), lambda tenant: tenant.uid):
        for uuid, booking in footprint(tenant.grant for tenant in of_one_pod).items():
            booked[uuid] = booked.get(uuid, NOTHING) + booking
    return booked
