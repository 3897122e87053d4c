"""Whether a card is empty, and sure to stay so.

NVML alone cannot tell: a pod that is bound has no process yet. So the card must have been closed for so long
that no Binding is under way, and then neither the API server nor the kubelet may know a pod on it.
"""

import time
from collections.abc import Callable, Collection, Iterable, Sequence

from gpupool.agent.containers.kubelet import Kubelet
from gpupool.agent.containers.tenants import TenantStore
from gpupool.agent.hardware.machine import Machine
from gpupool.kube.client import ApiClient
from gpupool.kube.gpu_nodes import GPU_NODES, GpuNode
from gpupool.kube.pods import PODS, UNFINISHED, Pod
from gpupool.kube.watch import list_all
from gpupool.model.card import Card
from gpupool.model.stored import UnreadableError

BINDINGS_S = 2


class Vacancy:
    def __init__(
        self,
        api: ApiClient,
        node: str,
        kubelet: Kubelet,
        machine: Machine,
        tenants: TenantStore,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._api, self._node, self._kubelet = api, node, kubelet
        self._machine, self._tenants, self._clock = machine, tenants, clock
        self._closed_at: dict[str, float] = {}

    def keep_only(self, closed: Collection[str]) -> None:
        self._closed_at = {uuid: at for uuid, at in self._closed_at.items() if uuid in closed}

    async def users(self, uuids: Collection[str]) -> dict[str, list[str]] | None:
        """Who is on each of these cards. None while that may still change. Raises ApiError."""
        published = (await self._api.get(f"{GPU_NODES}/{self._node}", GpuNode)).status.cards
        if not self._have_been_closed(uuids, published):
            return None
        served = {tenant.key for tenant in self._tenants}
        query = {"fieldSelector": f"spec.nodeName={self._node},{UNFINISHED}"}
        pods, _ = await list_all(self._api, PODS, Pod, query)
        pods += await self._kubelet.pods()  # it outlasts the API server's copy of a force-deleted pod
        if any(tenant.key not in served for tenant in self._tenants):
            return None
        return {uuid: self._users(uuid, pods, _parts(uuid, published)) for uuid in uuids}

    def _have_been_closed(self, uuids: Collection[str], published: Sequence[Card]) -> bool:
        now = self._clock()
        closed = [u for u in uuids if (parts := _parts(u, published)) and all(c.reshaping for c in parts)]
        self._closed_at = {uuid: self._closed_at.get(uuid, now) for uuid in closed}
        return all(now - self._closed_at.get(uuid, now) >= BINDINGS_S for uuid in uuids)

    def _users(self, uuid: str, pods: Iterable[Pod], parts: Sequence[Card]) -> list[str]:
        names = {uuid, *(card.uuid for card in parts)}
        inventory = self._machine.inventory
        # Instances that were granted earlier are not listed under the strategy `none`, or if NVML fails.
        blind = inventory.strategy is None or uuid in inventory.errors
        unlisted = blind and inventory.cards[uuid].mig_enabled
        users = {pod.full_name for pod in pods if not pod.finished and _holds(pod, names, unlisted)}
        users |= {outsider.owner for card in parts for outsider in card.outsiders}
        users |= {f"{guest.namespace}/{guest.pod}" for card in parts for guest in card.guests or ()}
        if not users and any(card.has_outside_user for card in parts):
            users.add("a pod of another device plugin")
        pids = self._machine.card_readings[uuid].memory_by_pid
        return sorted(users) or [f"process {pid}" for pid in pids]


def _parts(uuid: str, cards: Iterable[Card]) -> list[Card]:
    return [card for card in cards if card.card_uuid == uuid]


def _holds(pod: Pod, uuids: Collection[str], any_instance: bool) -> bool:
    try:
        grant = pod.grant()
    except UnreadableError:
        return True
    granted = (share.uuid for container in (grant.containers if grant else ()) for share in container.cards)
    return any(uuid in uuids or (any_instance and uuid.startswith("MIG-")) for uuid in granted)
