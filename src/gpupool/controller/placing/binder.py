"""Turns reservations into Bindings, and frees those that came to nothing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from gpupool.controller import metrics
from gpupool.controller.placing.holds import Hold, Phase
from gpupool.controller.placing.pool import Pool, Reservation
from gpupool.controller.placing.stamps import REQUEST_LIFE_S, Stamper, StampRefusedError
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.objects import Metadata
from gpupool.kube.pod_calls import read_again
from gpupool.kube.pods import Pod
from gpupool.model import stored
from gpupool.model.grant import Grant
from gpupool.model.names import GRANT_ANNOTATION
from gpupool.remote.link import binding_annotations
from gpupool.service import wait_at_most

log = logging.getLogger(__name__)
# kube-scheduler never says that it has given a pod up. One that waits longer for a volume is filtered again.
RESERVATION_S = 30
# How long the watch may take to show a Binding before the pod is read directly.
CONFIRMATION_S = 2
SWEEP_S = 0.5
ATTEMPTS = 3
# kube-scheduler gives a call up after 30 s.
GATE_S = 25
# One look at the Lease covers the pods read before it, for this long.
LEAD_SEEN_S = 1

StillLeading = Callable[[], Awaitable[bool]]


class Binder:
    def __init__(self, api: ApiClient, pool: Pool, stamper: Stamper, still_leading: StillLeading) -> None:
        self._api, self._pool, self._stamper, self._still_leading = api, pool, stamper, still_leading
        self._lead_seen_at = float("-inf")
        self._looking = asyncio.Lock()

    async def bind(self, subject: Metadata, node: str) -> None:
        reservation = self._pool.reservations.get(subject.uid)
        if reservation is None or not (reservation.grant.containers or reservation.grant.legs):
            # kube-scheduler also sends pods that name a GPU resource only to ask for 0 of it.
            pod = await read_again(self._api, Pod(subject))
            if pod and not pod.asks_for_cards:
                return await self._api.create(f"{pod.path}/binding", _binding(pod, node, None))
            reservation = None
        if reservation is None or self._pool.is_committed(subject.uid):
            raise GpupoolError(
                f"gpupool holds no reservation for this pod on {node}; it will be placed again"
            )
        if reservation.grant.node != node and (
            reservation.gate or not (reservation := self._pool.move(reservation, node))
        ):
            raise GpupoolError(f"{node} no longer has room for this pod; it will be placed again")
        reservation.binding_now = True
        try:
            if reservation.gate:
                await self._wait_for_gang(reservation, reservation.gate)
            with metrics.BINDING.time():
                await self._post(reservation)
        finally:
            reservation.binding_now = False
            reservation.made_at = self._pool.clock()
            if not reservation.binding_sent:
                self._pool.cancel(reservation)

    async def _wait_for_gang(self, reservation: Reservation, gate: Hold) -> None:
        uid = reservation.claim.uid
        if self._pool.is_cordoned(reservation.grant) or self._pool.obstacle(reservation.grant):
            raise GpupoolError("its cards take no pods now; it will be placed again")
        self._pool.holds.arrive(gate, uid)
        await wait_at_most(gate.decided, GATE_S)
        if gate.phase is not Phase.OPEN:
            gate.at_gate.discard(uid)
            raise GpupoolError("the rest of its gang did not get this far; it will be placed again")
        if self._pool.reservations.get(uid) is not reservation:
            raise GpupoolError("the pod is gone or already bound")

    async def _post(self, reservation: Reservation) -> None:
        pod, node, seen_at = reservation.pod, reservation.grant.node, reservation.seen_at
        for _ in range(ATTEMPTS):
            # The order is the proof: we read the pod, then saw that we lead. A successor starts after
            # that, so it finds this pod and stamps it, or finds it bound.
            if not await self._led_after(seen_at):
                raise GpupoolError("this controller no longer leads")
            if reason := self._pool.obstacle(reservation.grant):
                raise GpupoolError(reason)
            if self._pool.is_cordoned(reservation.grant):
                raise GpupoolError("its card has just been cordoned; it will be placed again")
            reservation.binding_sent = True
            try:
                await self._api.create(f"{pod.path}/binding", _binding(pod, node, reservation.grant))
            except ApiError as error:
                reservation.binding_sent = not error.changed_nothing
                if not error.conflict:
                    raise
            else:
                return
            # kube-scheduler's copy was a little behind, which is usual for a pod that has waited.
            current = await read_again(self._api, pod)
            if current is None or current.spec.node_name:
                raise GpupoolError("the pod is gone or already bound")
            pod, seen_at = current, self._pool.clock()
        raise GpupoolError(f"the pod changed during each of {ATTEMPTS} attempts to bind it")

    async def _led_after(self, moment: float) -> bool:
        clock = self._pool.clock
        async with self._looking:
            if self._lead_seen_at <= max(moment, clock() - LEAD_SEEN_S):
                asked_at = clock()
                if not await self._still_leading():
                    return False
                self._lead_seen_at = asked_at
        return True

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_S)
            await self.sweep()

    async def sweep(self) -> None:
        for reservation in list(self._pool.reservations.values()):
            age_s = self._pool.clock() - reservation.made_at
            if reservation.binding_now:
                continue
            if reservation.binding_sent and age_s > CONFIRMATION_S:
                await self._settle(reservation)
            elif not reservation.binding_sent and age_s > RESERVATION_S:
                self._pool.cancel(reservation)

    async def _settle(self, reservation: Reservation) -> None:
        """A Binding that got no answer may still land, so the pod is fenced before its room is freed."""
        try:
            pod = await self._fence(reservation)
        except ApiError as error:
            log.warning(
                "keeping the room of %s until its state is known: %s", reservation.pod.full_name, error
            )
            return
        if pod is None or pod.finished or not pod.spec.node_name:
            self._pool.cancel(reservation)
        else:
            reservation.made_at = self._pool.clock()

    async def _fence(self, reservation: Reservation) -> Pod | None:
        try:
            return await self._stamper.stamp(reservation.pod)
        except StampRefusedError:
            if self._pool.clock() - reservation.made_at < REQUEST_LIFE_S:
                raise
            return await read_again(self._api, reservation.pod)


def _binding(pod: Pod, node: str, grant: Grant | None) -> dict[str, object]:
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {
            "name": pod.metadata.name,
            "uid": pod.metadata.uid,
            "resourceVersion": pod.metadata.resource_version,
            "annotations": {GRANT_ANNOTATION: stored.encode(grant), **binding_annotations(grant)}
            if grant
            else {},
        },
        "target": {"apiVersion": "v1", "kind": "Node", "name": node},
    }
