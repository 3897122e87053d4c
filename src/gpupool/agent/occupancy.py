"""Who holds memory on this node's cards, against who was granted it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from gpupool.agent.kubelet import Kubelet
from gpupool.agent.machine import Machine
from gpupool.agent.processes import Origin, origin_of
from gpupool.agent.tenants import TenantStore
from gpupool.errors import GpupoolError
from gpupool.kube import objects
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.objects import Pod
from gpupool.kube.watch import Watch
from gpupool.model.names import GRANT_ANNOTATION, WHOLE_CARD_RESOURCE
from gpupool.model.sizes import format_mib

log = logging.getLogger(__name__)
# Coarse, so that a busy stranger does not rewrite the GpuNode every second.
UNACCOUNTED_STEP_MIB = 64
# The kubelet gives PreStartContainer 30 s, and then tries again.
PREDECESSOR_WAIT_S = 20
TIDY_S = 10


class Occupancy:
    def __init__(
        self, api: ApiClient, node: str, kubelet: Kubelet, machine: Machine, tenants: TenantStore
    ) -> None:
        self._kubelet, self._machine, self._tenants = kubelet, machine, tenants
        self._inherited: set[str] = set()
        self.pods = Watch(
            api,
            objects.PODS,
            Pod,
            query={"fieldSelector": f"spec.nodeName={node},{objects.UNFINISHED}"},
            only=lambda pod: pod.asks_for_cards,
            changed=lambda _: None,
            removed=lambda _: None,
        )

    def unaccounted_mib(self, uuid: str) -> int:
        if uuid in self._inherited:
            return self._machine.facts[uuid].usable_mib
        granted_mib: Counter[str | None] = Counter()
        for tenant in (tenant for tenant in self._tenants if tenant.uid in self.pods.objects):
            granted_mib[tenant.uid] += tenant.grant.memory_mib_on(uuid)
        used_mib: Counter[str | None] = Counter()
        for origin, mib in self._holders(uuid):
            used_mib[origin.pod_uid] += mib
        # Strangers, deleted pods that linger, and whatever a tenant holds past its Grant.
        held_mib = (used_mib - granted_mib).total()
        return -(-held_mib // UNACCOUNTED_STEP_MIB) * UNACCOUNTED_STEP_MIB

    async def find_inherited_cards(self) -> None:
        """Pods from before gpupool have no Grant. They keep their cards, even idle, until they end."""
        pods = [pod for pod in self.pods.objects.values() if GRANT_ANNOTATION not in pod.metadata.annotations]
        holdings = await self._kubelet.holdings() if pods else {}
        self._inherited = {
            uuid
            for pod in pods
            for (_, resource), ids in holdings.get((pod.metadata.namespace, pod.metadata.name), {}).items()
            if resource == WHOLE_CARD_RESOURCE
            for device_id in ids
            for uuid in self._cards_meant_by(device_id)
        }

    async def wait_for_predecessors(self, device_ids: Sequence[str]) -> None:
        """A force-deleted pod leaves the ledger at once, while its processes may still hold the memory."""
        deadline = time.monotonic() + PREDECESSOR_WAIT_S
        while shortfall := self._held_by_the_departed(device_ids):
            if time.monotonic() > deadline:
                raise GpupoolError(f"PredecessorStillRunning: {shortfall}. The kubelet will try again.")
            await asyncio.sleep(0.25)

    async def tidy(self) -> None:
        """Removes a pod's files once both the API server and the kubelet are done with it."""
        while True:
            await asyncio.sleep(TIDY_S)
            if not (gone := self._tenants.uids() - self.pods.objects.keys()):
                continue
            try:
                gone -= {pod.metadata.uid for pod in await self._kubelet.pods() if not pod.finished}
            except ApiError as error:
                log.warning("keeping old tenants' files: %s", error)
                continue
            for uid in gone - self._pods_on_cards():
                self._tenants.remove(uid)

    def _cards_meant_by(self, device_id: str) -> list[str]:
        """Other plugins use the UUID, perhaps with a replica's number, or the index, or the device node.
        An ID of another form could be any card."""
        cards = self._machine.facts.values()
        named = [
            card.uuid
            for card in cards
            if device_id.startswith(card.uuid)
            or device_id.partition("::")[0] in (str(card.index), f"nvidia{card.minor}")
        ]
        return named or [card.uuid for card in cards]

    def _held_by_the_departed(self, device_ids: Sequence[str]) -> str | None:
        # Device IDs are reused, so an earlier holder may match too; only a live pod is starting.
        starting = [t for t in self._tenants if t.device_ids == tuple(sorted(device_ids))]
        starting = [t for t in starting if t.uid in self.pods.objects]
        for share in (share for tenant in starting for share in tenant.grant.cards):
            departed = self._pods_granted(share.uuid) - self.pods.objects.keys()
            held: Counter[bool] = Counter()
            for origin, mib in self._holders(share.uuid):
                held[origin.pod_uid in departed] += mib
            if held[True] and held.total() + share.memory_mib > self._machine.facts[share.uuid].usable_mib:
                return f"a deleted pod still holds {format_mib(held[True])} on {share.uuid}"
        return None

    def _pods_granted(self, uuid: str) -> set[str | None]:
        return {t.uid for t in self._tenants if any(share.uuid == uuid for share in t.grant.cards)}

    def _pods_on_cards(self) -> set[str | None]:
        return {origin.pod_uid for uuid in self._machine.facts for origin, _ in self._holders(uuid)}

    def _holders(self, uuid: str) -> Iterator[tuple[Origin, int]]:
        reading = self._machine.readings.get(uuid)
        for pid, mib in reading.memory_by_pid.items() if reading else ():
            if mib and (origin := origin_of(pid)):
                yield origin, mib
