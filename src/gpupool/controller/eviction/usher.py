"""Sees each hold to its end: calls its pods once the room is free, and gives it up if they stay away."""

import asyncio
import logging

from gpupool.controller.eviction.evictions import metadata_of
from gpupool.controller.placing.binder import GATE_S
from gpupool.controller.placing.holds import Hold, Phase
from gpupool.controller.placing.pool import Pool
from gpupool.controller.placing.setbacks import Setbacks
from gpupool.controller.placing.waiting import WaitingRoom
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.events import EventRecorder
from gpupool.kube.pods import Pod

log = logging.getLogger(__name__)
LOOK_S = 0.1
CALL_AGAIN_S = 2
# Since the room became free, or since the last pod came. If all have passed the filter, they get longer.
PATIENCE_S = 10


class Usher:
    def __init__(
        self, api: ApiClient, pool: Pool, waiting: WaitingRoom, setbacks: Setbacks, events: EventRecorder
    ) -> None:
        self._events = events
        self._api, self._pool, self._waiting, self._setbacks = api, pool, waiting, setbacks
        self._called_at: dict[Hold, float] = {}
        self._nominated: dict[str, str] = {}
        self._reviewed_version = -1

    def resume(self) -> None:
        """So that a predecessor's nominations are taken back where they no longer hold."""
        named = ((uid, each.pod.status.nominated_node_name) for uid, each in self._pool.unbound.items())
        self._nominated = {uid: node for uid, node in named if node}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(LOOK_S)
            await self.look()

    async def look(self) -> None:
        pool, now = self._pool, self._pool.clock()
        pool.departures.follow_the_clock()
        if self._setbacks.end_pauses(pool.unbound, pool.groups.keys):
            pool.note_chance()
        changed, self._reviewed_version = pool.version != self._reviewed_version, pool.version
        called_at, self._called_at = self._called_at, {}
        to_call: list[Pod] = []
        for hold in pool.holds.all():
            if changed or hold.is_waiting:
                pool.holds.review(hold)
            if hold.is_waiting or not hold.members:
                continue
            if now - hold.moved_at > (PATIENCE_S if pool.holds.rooms(hold) else GATE_S):
                self._give_up(hold)
                continue
            self._called_at[hold] = called_at.get(hold, -CALL_AGAIN_S)
            if now - self._called_at[hold] >= CALL_AGAIN_S:
                self._called_at[hold] = now
                to_call += self._to_call(hold)
        await asyncio.gather(self._nominate(), *map(self._waiting.call, to_call))

    def _to_call(self, hold: Hold) -> list[Pod]:
        """One that kube-scheduler has yet to try is on its way."""
        absent = self._pool.waiting(room.claim.uid for room in self._pool.holds.rooms(hold))
        return [each.pod for each in absent if not each.pod.untried or self._waiting.reason(each.claim.uid)]

    def _give_up(self, hold: Hold) -> None:
        tenancies = self._pool.books.tenancies
        absent = [tenancies[uid] for uid in sorted(hold.members - hold.at_gate)]
        if absent and hold.phase is not Phase.OPEN:
            message = f"room was held for it on {absent[0].node}, but kube-scheduler did not accept it there"
            self._events.record("Pod", metadata_of(absent[0].claim), "RoomGivenUp", message)
            # One that has passed the filter is only slow: waiting for a volume, say.
            in_vain = {room.node for room in self._pool.holds.rooms(hold)} if hold.preempting else set()
            self._setbacks.note(hold.gang or absent[0].claim.uid, absent[0].claim.name, in_vain)
        self._pool.holds.drop(hold)

    async def _nominate(self) -> None:
        """It shows in `kubectl get pods -o wide`, and kube-scheduler keeps CPU and RAM free on that node."""
        pool = self._pool
        wanted = {
            uid: pool.books.tenancies[uid].node
            for hold in pool.holds.all()
            if hold.preempting
            for uid in hold.members
        }
        before, self._nominated = self._nominated, wanted
        changed = [uid for uid in before.keys() | wanted.keys() if before.get(uid) != wanted.get(uid)]
        pods = [each.pod for each in pool.waiting(changed) if each.claim.uid not in pool.reservations]
        await asyncio.gather(*(self._write(pod, wanted.get(pod.metadata.uid)) for pod in pods))

    async def _write(self, pod: Pod, node: str | None) -> None:
        patch = {"metadata": {"uid": pod.metadata.uid}, "status": {"nominatedNodeName": node}}
        try:
            await self._api.patch(f"{pod.path}/status", patch)
        except ApiError as error:
            log.warning("nominating a node for %s: %s", pod.full_name, error)
