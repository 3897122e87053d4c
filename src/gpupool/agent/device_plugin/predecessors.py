"""Holds a container back while its memory is still in the hands of a pod that Kubernetes has let go.

A pod that is force-deleted, or failed by a restarted kubelet, leaves the ledger before its processes end.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile

from gpupool.agent.accounting.census import Holders
from gpupool.agent.containers.pods import in_start_order
from gpupool.agent.containers.tenants import Key, Tenant, TenantStore
from gpupool.agent.elastic.standing import Standing
from gpupool.agent.enforcer import bookings
from gpupool.agent.hardware.machine import Machine
from gpupool.errors import GpupoolError
from gpupool.kube.pods import Pod
from gpupool.model.sizes import format_mib

# The kubelet gives PreStartContainer 30 s, and then tries again.
WAIT_S = 20
POLL_S = 0.05


class Predecessors:
    def __init__(
        self,
        machine: Machine,
        tenants: TenantStore,
        pods: Mapping[str, Pod],
        standings: Callable[[], Mapping[Key, Standing]],
        look: Callable[[], None],
    ) -> None:
        """`pods` is a live view of the node's unfinished pods, by UID. `look` asks for an `observe`."""
        self._machine, self._tenants, self._pods, self._look = machine, tenants, pods, look
        self._standings = standings
        self._holders: Holders = {}
        self._observed_at = float("-inf")

    def observe(self, began_at: float, holders: Holders) -> None:
        self._observed_at, self._holders = began_at, holders

    async def wait(self, device_ids: Sequence[str]) -> None:
        asked_at, wanted = time.monotonic(), tuple(sorted(device_ids))
        while obstacle := self._obstacle(wanted, asked_at):
            if self._observed_at < asked_at:
                self._look()
            if time.monotonic() > asked_at + WAIT_S:
                raise GpupoolError(f"PredecessorStillRunning: {obstacle}. The kubelet will try again.")
            await asyncio.sleep(POLL_S)

    def _obstacle(self, device_ids: tuple[str, ...], asked_at: float) -> str | None:
        # Device IDs are reused, so only their latest holder can be starting.
        matching = [tenant for tenant in self._tenants if tenant.device_ids == device_ids]
        if not matching:
            return None
        uid = matching[-1].uid
        # Later pods are left out: they wait for this one, and not it for them.
        served = list(takewhile(lambda tenant: tenant.uid != uid, self._tenants))
        served += [tenant for tenant in self._tenants if tenant.uid == uid]
        reserved = (tenant for tenant in matching if tenant.uid == uid and not tenant.grant.elastic)
        for uuid in {share.uuid for tenant in reserved for share in tenant.grant.cards}:
            if uuid in self._machine.facts and (obstacle := self._obstacle_on(uuid, uid, served, asked_at)):
                return obstacle
        return None

    def _obstacle_on(self, uuid: str, uid: str, served: list[Tenant], asked_at: float) -> str | None:
        served = [tenant for tenant in served if tenant.grant.memory_mib_on(uuid)]
        departed = {tenant.uid for tenant in served} - self._pods.keys()
        # Neighbours count for their Grants: they may have started only just now.
        live = in_start_order(
            (each for each in served if each.uid not in departed or each.uid == uid), self._pods
        )
        taken_mib = bookings(live)[uuid].memory_mib + self._lent_mib(uuid)
        room_mib = self._machine.facts[uuid].usable_mib - taken_mib
        departed.discard(uid)
        if room_mib >= sum(each.grant.memory_mib_on(uuid) for each in served if each.uid in departed):
            return None
        if uid not in self._pods:  # the kubelet is ahead of the watch, so it is not known who has gone
            return f"the agent has yet to learn which pods have left {uuid}"
        if departed and self._observed_at < asked_at:
            return f"the agent has yet to see what deleted pods hold on {uuid}"
        held_mib = sum(
            each.memory_mib or 0 for each in self._holders.get(uuid, ()) if each.pod_uid in departed
        )
        if held_mib > max(room_mib, 0):
            return f"a deleted pod still holds {format_mib(held_mib)} on {uuid}"
        return None

    def _lent_mib(self, uuid: str) -> int:
        """Elastic neighbours keep their turns: a deleted pod's memory puts none of them off the card."""
        return sum(
            each.held.get(uuid, 0) for (uid, _), each in self._standings().items() if uid in self._pods
        )
