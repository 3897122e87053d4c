"""Keeps each container on this node under every layer that the node offers."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

import msgspec

from gpupool.agent.accounting.census import Holders
from gpupool.agent.containers.pods import in_start_order
from gpupool.agent.containers.processes import unified_cgroup
from gpupool.agent.containers.tenants import Key, Tenant, TenantStore
from gpupool.agent.devices.delivery import DriverDelivery
from gpupool.agent.elastic.standing import Standing, busy_shares, within_turn
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.settings import AgentSettings, ComputeMode
from gpupool.agent.watchdog import Use, Watchdog, measure
from gpupool.errors import GpupoolError
from gpupool.kube.pods import Pod
from gpupool.model.enforcement import Layer, TenantState
from gpupool.model.grant import CardShare
from gpupool.scheduling.booking import NOTHING, Booking, footprint
from gpupool.scheduling.compute import borrows_compute
from gpupool.scheduling.turns_compute import with_present_cap
from gpupool.shim import Elastic, Limits, write_limits
from gpupool.shim.tenant import SOCKET_IN_CONTAINER

log = logging.getLogger(__name__)
# The memory, by card, to which containers are held while a smaller size is tried out.
TrialSizes = Mapping[Key, Mapping[str, int]]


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
        self._written_for: DriverDelivery | None = None
        # The tenants of live pods, in start order, and what they take from each card.
        self.live: list[Tenant] = []
        self.booked: dict[str, Booking] = {}
        self._cgroups_by_pid: dict[int, Path | None] = {}
        # A restarted container has a new cgroup, so each is tried once for each size.
        self._driver_limits: dict[Key, dict[Path, tuple[tuple[CardShare, ...], bool]]] = {}
        self._trial_mib: TrialSizes = {}
        self._elastic = Elastic(settings.elastic.wait_seconds, SOCKET_IN_CONTAINER)
        self._standings: Mapping[Key, Standing] = {}

    def first_limits(self, tenant: Tenant, delivery: DriverDelivery) -> Limits:
        self._written.pop(tenant.key, None)
        live = [each for each in self._tenants if each.uid in self._pods or each.uid == tenant.uid]
        return self._limits(tenant, bookings(in_start_order(live, self._pods)), delivery)

    def follow_tenants(
        self, delivery: DriverDelivery, trial_mib: TrialSizes, standings: Mapping[Key, Standing]
    ) -> None:
        """A share with no compute figure gets what the others leave, so its limits change with them."""
        live = in_start_order((each for each in self._tenants if each.uid in self._pods), self._pods)
        shares = [tenant for tenant in live if not tenant.grant.whole]
        written = self.live, self._written_for, len(self._written), self._trial_mib, self._standings
        if (live, delivery, len(shares), trial_mib, standings) != written:
            self.live, self.booked, self._written_for = live, bookings(live), delivery
            self._trial_mib, self._standings = trial_mib, standings
            self._rewrite_limits(shares, self.booked, delivery)

    def has_current_limits(self, key: Key) -> bool:
        return key in self._written

    async def enforce(self, holders: Holders) -> tuple[TenantState, ...]:
        live, shares = self.live, [tenant for tenant in self.live if not tenant.grant.whole]
        owners = {holder.pid: holder.tenant for on_card in holders.values() for holder in on_card}
        uses = measure(self._machine, owners.get)
        states = await asyncio.to_thread(self._watchdog.inspect, live, uses)
        known = self._cgroups_by_pid
        self._cgroups_by_pid = {
            pid: known[pid] if pid in known else unified_cgroup(pid, self._cgroups)
            for pid, owner in owners.items()
            if owner
        }
        self._driver_limits = {t.key: self._driver_limits.get(t.key, {}) for t in shares}
        for tenant in shares:
            if await self._limit_in_driver(tenant, uses.get(tenant.key, Use())):
                states[tenant.key] = msgspec.structs.replace(states[tenant.key], layer=Layer.DRIVER)
        return tuple(states.values())

    def _held_to(self, tenant: Tenant) -> tuple[CardShare, ...]:
        trial_mib = self._trial_mib.get(tenant.key, {})
        return tuple(
            msgspec.structs.replace(
                share, memory_mib=min(share.memory_mib, trial_mib.get(share.uuid, share.memory_mib))
            )
            for share in within_turn(tenant, self._standings)
        )

    def _limits(self, tenant: Tenant, booked: Mapping[str, Booking], delivery: DriverDelivery) -> Limits:
        granted, elastic = self._held_to(tenant), tenant.grant.elastic
        busy = busy_shares(self._standings, but=tenant.key)
        return Limits(
            cards=tuple(
                with_present_cap(share, booked[share.uuid], busy, elastic=elastic) for share in granted
            ),
            driver_version=delivery.driver_version,
            driver_dirs=delivery.library_dirs,
            lend_compute=borrows_compute(granted, lending=self._lends),
            elastic=self._elastic if elastic else None,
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
        tried, shares = self._driver_limits[tenant.key], self._held_to(tenant)
        cgroups = {self._cgroups_by_pid[pid] for pid in use.pids}
        # A cgroup with no GPU process just now keeps the limit that it was given, so it follows too.
        for cgroup in cgroups | tried.keys():
            if cgroup is None or (cgroup in tried and tried[cgroup][0] == shares):
                continue
            if cgroup not in cgroups and not cgroup.exists():
                del tried[cgroup]
            else:
                limit = self._machine.driver.limit_cgroup
                tried[cgroup] = shares, await asyncio.to_thread(limit, cgroup, shares)
        return bool(cgroups) and all(cgroup and tried[cgroup][1] for cgroup in cgroups)


def bookings(tenants: Sequence[Tenant]) -> dict[str, Booking]:
    """`tenants` are in start order, on which a pod's peak depends."""
    booked: dict[str, Booking] = {}
    for _, of_one_pod in groupby(tenants, lambda tenant: tenant.uid):
        for uuid, booking in footprint(tenant.grant for tenant in of_one_pod).items():
            booked[uuid] = booked.get(uuid, NOTHING) + booking
    return booked
