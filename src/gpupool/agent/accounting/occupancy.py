"""Who holds memory on this node's cards, against who was granted it."""

import asyncio
import logging
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from gpupool.agent.accounting.census import Census, Holder, Holders, memory_mib_of
from gpupool.agent.accounting.guests import Guests
from gpupool.agent.containers.kubelet import Kubelet
from gpupool.agent.containers.pods import NodePods
from gpupool.agent.containers.processes import PROC, pods_with_processes
from gpupool.agent.containers.tenants import TenantStore
from gpupool.agent.hardware.machine import Machine
from gpupool.kube.client import ApiError
from gpupool.model.card import Card, Outsider

log = logging.getLogger(__name__)
# Coarse, so that a busy stranger does not rewrite the GpuNode every second.
UNACCOUNTED_STEP_MIB = 64
MAX_OUTSIDERS_PER_CARD = 8
TIDY_S = 10


class Occupancy:
    def __init__(
        self,
        pods: NodePods,
        kubelet: Kubelet,
        machine: Machine,
        tenants: TenantStore,
        guests: Guests,
        host_root: Path,
    ) -> None:
        self._pods, self._kubelet, self._machine, self._tenants = pods, kubelet, machine, tenants
        self._census = Census(host_root)
        self._guests = guests
        self.holders: Holders = {}

    async def take_census(self) -> None:
        facts = (self._machine.readings, dict(self._pods.all), [*self._tenants, *self._guests.as_tenants()])
        self.holders = await asyncio.to_thread(self._census.take, *facts)

    def cards(self) -> tuple[Card, ...]:
        granted_mib: dict[str, Counter[str | None]] = {uuid: Counter() for uuid in self._machine.facts}
        for tenant in (tenant for tenant in self._tenants if tenant.uid in self._pods.with_cards):
            for share in (share for share in tenant.grant.cards if share.uuid in granted_mib):
                granted_mib[share.uuid][tenant.uid] += share.memory_mib
        return tuple(self._card(uuid, by_pod) for uuid, by_pod in granted_mib.items())

    async def tidy(self) -> None:
        while True:
            await asyncio.sleep(TIDY_S)
            await self.remove_old_files()

    async def remove_old_files(self, proc: Path = PROC) -> None:
        """The API server and the kubelet both forget a force-deleted pod while it still runs."""
        if not (gone := self._tenants.uids() - self._pods.with_cards.keys()):
            return
        try:
            gone -= {pod.metadata.uid for pod in await self._kubelet.pods() if not pod.finished}
        except ApiError as error:
            log.warning("keeping old tenants' files: %s", error)
            return
        running = await asyncio.to_thread(pods_with_processes, proc)
        for uid in gone - running - self._pods_on_cards():
            self._tenants.remove(uid)

    def _card(self, uuid: str, granted_mib: Counter[str | None]) -> Card:
        """A guest counts for what it was promised or for what it holds, whichever is more."""
        guests = self._guests.on_card.get(uuid, ())
        for guest in guests:
            granted_mib[guest.pod_uid] += guest.memory_mib
        unaccounted_mib = sum(guest.memory_mib for guest in guests) + self._unaccounted_mib(uuid, granted_mib)
        card = self._machine.card(uuid, unaccounted_mib, self._outsiders(uuid))
        return replace(card, guests=guests) if guests else card

    def _unaccounted_mib(self, uuid: str, granted_mib: Counter[str | None]) -> int:
        """What strangers hold, and whatever a pod holds past its Grant."""
        used_mib: Counter[str | None] = Counter()
        for holder in self._traced(uuid):
            used_mib[None if holder.stranger else holder.pod_uid] += holder.memory_mib or 0
        return _rounded_up((used_mib - granted_mib).total())

    def _outsiders(self, uuid: str) -> tuple[Outsider, ...]:
        by_owner: dict[tuple[str, str], list[Holder]] = {}
        for holder in self._traced(uuid):
            if holder.stranger:
                by_owner.setdefault((holder.stranger.cause, holder.stranger.owner), []).append(holder)
        found = [
            Outsider(
                cause=cause, owner=owner, memory_mib=(mib := memory_mib_of(holders)) and _rounded_up(mib)
            )
            for (cause, owner), holders in sorted(by_owner.items())
        ]
        return tuple(sorted(found, key=lambda each: -(each.memory_mib or 0))[:MAX_OUTSIDERS_PER_CARD])

    def _pods_on_cards(self) -> set[str | None]:
        return {holder.pod_uid for holders in self.holders.values() for holder in holders}

    def _traced(self, uuid: str) -> list[Holder]:
        return [holder for holder in self.holders.get(uuid, ()) if holder.pod_uid or holder.stranger]


def _rounded_up(mib: int) -> int:
    return -(-mib // UNACCOUNTED_STEP_MIB) * UNACCOUNTED_STEP_MIB
