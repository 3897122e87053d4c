"""The arbiter on a Kubernetes node: tells it of the pods, and the pods of it."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from gpupool.agent.accounting.census import Holders
from gpupool.agent.containers.pods import NodePods
from gpupool.agent.containers.processes import origin_of
from gpupool.agent.containers.tenants import Key, Tenant, TenantStore
from gpupool.agent.elastic.announcer import Reason
from gpupool.agent.elastic.arbiter import Arbiter, Survey
from gpupool.agent.elastic.borrower import Member
from gpupool.agent.elastic.host_memory import HostMemory
from gpupool.agent.elastic.journal import Journal
from gpupool.agent.elastic.memory_cgroups import MemoryCgroups
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.settings import AgentSettings
from gpupool.agent.watchdog import measure
from gpupool.errors import GpupoolError
from gpupool.kube.events import EventRecorder
from gpupool.kube.pods import Pod
from gpupool.model import stored
from gpupool.model.card import Card
from gpupool.model.enforcement import TenantState
from gpupool.model.grant import ContainerGrant
from gpupool.scheduling.booking import footprint
from gpupool.shim.tenant import SOCKET

# The kubelet gives PreStartContainer 30 s, and then tries again.
WAY_WAIT_S = 25


class NodeTurns:
    def __init__(
        self,
        settings: AgentSettings,
        machine: Machine,
        tenants: TenantStore,
        pods: NodePods,
        events: EventRecorder,
        look: Callable[[], None],
    ) -> None:
        self._terms, self._machine, self._tenants, self._pods = settings.elastic, machine, tenants, pods
        self._events, self._look, self._surveyed_uids = events, look, set[str]()
        self._decoded: dict[str, tuple[Pod, Sequence[ContainerGrant]]] = {}
        host = HostMemory(
            MemoryCgroups(Path(settings.host_root) / "sys/fs/cgroup"), settings.elastic.host_margin_mib
        )
        journal = Journal(Path(settings.state_dir) / "turns.json")
        self.arbiter = Arbiter(journal, host, machine.driver.version, self._tell, look)

    def observe(self, began_at: float, cards: Sequence[Card], holders: Holders) -> None:
        members = [self._member(tenant) for tenant in self._elastic_tenants()]
        reserved_mib = self._reserved_mib() if members else Counter()
        owners = {h.pid: h.tenant for on_card in holders.values() for h in on_card} if members else {}
        survey = Survey(
            began_at=began_at,
            members=members,
            unreserved_mib={card.uuid: card.memory_mib - reserved_mib[card.uuid] for card in cards},
            unaccounted_mib={card.uuid: card.unaccounted_mib for card in cards},
            uses=measure(self._machine, owners.get) if members else {},
        )
        self._surveyed_uids = set(self._pods.with_cards)
        self.arbiter.observe(survey)

    def with_standings(self, states: Sequence[TenantState]) -> tuple[TenantState, ...]:
        standings = self.arbiter.standings
        return tuple(
            standing.added_to(state)
            if (standing := standings.get((state.pod_uid, state.container)))
            else state
            for state in states
        )

    def parked_mib(self, key: Key) -> int:
        standing = self.arbiter.standings.get(key)
        return standing.parked_mib if standing else 0

    def has_its_room(self, key: Key) -> bool:
        """Whether a container can use all that it was granted, or that a resize under way would give it."""
        if not self.arbiter.standings or key in self.arbiter.standings:
            return True
        return not self.arbiter.owes(
            share.uuid for tenant in self._tenants if tenant.key == key for share in tenant.grant.cards
        )

    async def wait_for_way(self, device_ids: Sequence[str]) -> None:
        """Holds a reserved container back until elastic ones are out of its memory."""
        if not any(tenant.grant.elastic for tenant in self._tenants):
            return
        self._look()
        deadline = time.monotonic() + WAY_WAIT_S
        while self._must_wait(tuple(sorted(device_ids))):
            if time.monotonic() > deadline:
                raise GpupoolError(
                    "ElasticTenantsMakingWay: they are being parked or evicted. The kubelet will try again."
                )
            await asyncio.sleep(0.05)

    def _must_wait(self, device_ids: tuple[str, ...]) -> bool:
        """The kubelet can be ahead of the watch on pods, above all just after the agent's start. Device IDs
        are reused, so pods that have ended may match too."""
        matching = [tenant for tenant in self._tenants if tenant.device_ids == device_ids]
        if live := [
            tenant
            for tenant in matching
            if tenant.uid in self._surveyed_uids and tenant.uid in self._pods.with_cards
        ]:
            return not all(tenant.grant.elastic or self.has_its_room(tenant.key) for tenant in live)
        lent = {share.uuid for each in self._tenants if each.grant.elastic for share in each.grant.cards}
        return any(
            share.uuid in lent for each in matching if not each.grant.elastic for share in each.grant.cards
        )

    def _elastic_tenants(self) -> list[Tenant]:
        return [each for each in self._tenants if each.grant.elastic and each.uid in self._pods.with_cards]

    def _member(self, tenant: Tenant) -> Member:
        return Member(
            tenant, self._terms, self._tenants.folder(tenant) / SOCKET, partial(_is_in_pod, tenant.uid)
        )

    def _reserved_mib(self) -> Counter[str]:
        """From the pods' Grants, so that way is being made before the kubelet has asked for anything."""
        served_reserved = {tenant.key for tenant in self._tenants if not tenant.grant.elastic}
        reserved_mib: Counter[str] = Counter()
        before, self._decoded = self._decoded, {}
        for uid, pod in self._pods.with_cards.items():
            self._decoded[uid] = (
                before[uid] if uid in before and before[uid][0] is pod else (pod, _grants(pod))
            )
            containers = [
                msgspec.structs.replace(each, elastic=False)
                for each in self._decoded[uid][1]
                if not each.elastic or (uid, each.container) in served_reserved
            ]
            if containers:
                reserved_mib.update({uuid: each.memory_mib for uuid, each in footprint(containers).items()})
        return reserved_mib

    def _tell(self, key: Key, reason: Reason, message: str) -> None:
        if pod := self._pods.with_cards.get(key[0]):
            self._events.record(
                "Pod", pod.metadata, reason, f"container {key[1]} {message}", warning=reason.is_warning
            )


def _grants(pod: Pod) -> Sequence[ContainerGrant]:
    with suppress(stored.UnreadableError):
        if grant := pod.booked_grant():
            return grant.containers
    return ()


def _is_in_pod(pod_uid: str, pid: int, _uid: int) -> bool:
    """Which container it is follows from the socket, which only that one has mounted."""
    origin = origin_of(pid)
    return origin is not None and origin.pod_uid == pod_uid
