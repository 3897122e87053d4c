"""Sets what each card's tenants were granted against what they use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gpupool.agent.accounting.causes import Stranger
from gpupool.agent.accounting.census import Holder, Holders, by_stranger, memory_mib_of
from gpupool.agent.containers.pods import LocalPod
from gpupool.agent.containers.tenants import Key, Tenant
from gpupool.agent.hardware.nvml import Reading
from gpupool.agent.hardware.sensors import Sensors
from gpupool.model.card import Card
from gpupool.model.enforcement import TenantState
from gpupool.model.usage import CardMode, CardUsage, TenantUsage, UnaccountedUse
from gpupool.overview.pods import bound_pod
from gpupool.scheduling.booking import NOTHING, Booking
from gpupool.shim import Counters


@dataclass(frozen=True, kw_only=True)
class Look:
    """The node at one moment. Nothing in it changes afterwards, so a thread may read it."""

    cards: Sequence[Card]
    readings: Mapping[str, Reading]
    holders: Holders
    pods: Mapping[str, LocalPod]
    tenants: Sequence[Tenant]  # those of `pods`
    states: Sequence[TenantState]
    booked: Mapping[str, Booking]
    holding: frozenset[Key] = frozenset()  # the elastic tenants that have a turn

    @property
    def is_calm(self) -> bool:
        """Whether no card is out of service, and none is used without a Grant or past one."""
        return all(card.healthy and not card.outsiders and not card.unaccounted_mib for card in self.cards)


def card_usages(
    look: Look, sensors: Mapping[str, Sensors], counters_of: Callable[[Tenant, str], Counters | None]
) -> tuple[CardUsage, ...]:
    tenants_by_card: dict[str, list[Tenant]] = {}
    for tenant in _present_tenants(look):
        for share in tenant.grant.cards:
            tenants_by_card.setdefault(share.uuid, []).append(tenant)
    states = {(each.pod_uid, each.container): each for each in look.states if each.state}
    return tuple(
        _CardTally(look, card.uuid, sensors.get(card.uuid, Sensors()), states).usage(
            tenants_by_card.get(card.uuid, ()), counters_of
        )
        for card in look.cards
    )


def _present_tenants(look: Look) -> list[Tenant]:
    """An init container and those after it use the same room in turn. A pod's status lags; NVML does not."""
    present = {holder.tenant for holders in look.holders.values() for holder in holders}
    for uid, pod in look.pods.items():
        if pod.spec.init_containers:
            present |= {(uid, grant.container) for grant in bound_pod(pod).current}
    return [t for t in look.tenants if t.key in present or not look.pods[t.uid].spec.init_containers]


class _CardTally:
    def __init__(self, look: Look, uuid: str, sensors: Sensors, states: Mapping[Key, TenantState]) -> None:
        self._states, self._pods = states, look.pods
        self._uuid, self._sensors, self._reading = uuid, sensors, look.readings[uuid]
        self._booked = look.booked.get(uuid, NOTHING)
        self._holders = look.holders[uuid]
        self._by_tenant: dict[Key, list[Holder]] = {}
        # The pods that may own a process of unknown container. None: any pod may.
        self._in_doubt: set[str | None] = set() if self._reading.lists_processes else {None}
        for holder in (holder for holder in self._holders if not holder.stranger):
            if holder.tenant:
                self._by_tenant.setdefault(holder.tenant, []).append(holder)
            else:
                self._in_doubt.add(holder.pod_uid)

    def usage(
        self, tenants: Sequence[Tenant], counters_of: Callable[[Tenant, str], Counters | None]
    ) -> CardUsage:
        of_tenants = tuple(self._tenant(tenant, counters_of(tenant, self._uuid)) for tenant in tenants)
        unaccounted = tuple(self._stranger(*each) for each in by_stranger(self._holders).items())
        parts: tuple[TenantUsage | UnaccountedUse, ...] = (*of_tenants, *unaccounted)
        attributed_mib = sum(part.memory_used_mib or 0 for part in parts)
        # The card's figure and the processes' are read a moment apart.
        used_mib = None if self._reading.used_mib is None else max(self._reading.used_mib, attributed_mib)
        return CardUsage(
            uuid=self._uuid,
            mode=_mode(self._booked),
            memory_used_mib=used_mib,
            unattributed_mib=None if used_mib is None else used_mib - attributed_mib,
            compute_used_percent=self._sensors.busy_percent,
            temperature_celsius=self._sensors.temperature_celsius,
            power_watts=self._sensors.power_watts,
            tenants=of_tenants,
            unaccounted=unaccounted,
        )

    def _tenant(self, tenant: Tenant, counters: Counters | None) -> TenantUsage:
        holders = self._by_tenant.get(tenant.key, ())
        known = bool(holders) or self._in_doubt.isdisjoint((None, tenant.uid))
        state, served = self._states.get(tenant.key), self._pods[tenant.uid].served
        return TenantUsage(
            namespace=tenant.namespace,
            pod=served.name if served else tenant.pod,
            pod_uid=tenant.uid,
            container=tenant.grant.container,
            memory_used_mib=memory_mib_of(holders) if known else None,
            compute_used_percent=self._compute_percent(holders) if known else None,
            throttled_s=counters.throttled_s if counters else None,
            refused_allocations=counters.refused_allocations if counters else None,
            state=state.state if state else None,
            note=state.note if state else None,
        )

    def _stranger(self, stranger: Stranger, holders: Sequence[Holder]) -> UnaccountedUse:
        return UnaccountedUse(
            cause=stranger.cause,
            owner=stranger.owner,
            namespace=stranger.namespace,
            pod=stranger.pod,
            container=stranger.container,
            memory_used_mib=memory_mib_of(holders),
            compute_used_percent=self._compute_percent(holders),
        )

    def _compute_percent(self, holders: Sequence[Holder]) -> float | None:
        if (by_pid := self._sensors.busy_percent_by_pid) is None:
            return None if holders else 0
        return sum(by_pid.get(holder.pid, 0) for holder in holders)


def _mode(booked: Booking) -> CardMode:
    if booked.whole_tenants:
        return CardMode.WHOLE
    return CardMode.SHARED if booked.tenants else CardMode.FREE
