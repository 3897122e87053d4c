"""One leader's picture of the pool, with the room that it has set aside for pods not yet bound."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gpupool.controller.placing.holds import Hold, Holds
from gpupool.controller.settings import ControllerSettings
from gpupool.kube.pods import Pod
from gpupool.model import stored
from gpupool.model.grant import Grant
from gpupool.model.request import NO_CARDS
from gpupool.picture.claims import request_of
from gpupool.picture.picture import Picture
from gpupool.picture.remote_reach import RemoteTerms
from gpupool.scheduling.allotting import has_host_room
from gpupool.scheduling.claim import Claim, Stage, Tenancy


@dataclass
class Reservation:
    """Room for a pod that has passed the filter, and that the watch has not yet shown as bound."""

    pod: Pod
    claim: Claim
    grant: Grant
    made_at: float
    # When this version of the pod was first read.
    seen_at: float
    # For a pod that states preferences: the nodes that kube-scheduler may choose from, by rank.
    alternatives: dict[str, int] = field(default_factory=dict)
    # Once a Binding has been sent, only the API server's word may free the room.
    binding_sent: bool = False
    binding_now: bool = False
    # For a pod of a gang that is starting: where it waits for the others.
    gate: Hold | None = None


class Pool(Picture):
    """No method awaits, so choosing and reserving are one step."""

    def __init__(self, settings: ControllerSettings, clock: Callable[[], float] = time.monotonic) -> None:
        name, remote = settings.admission.scheduler_name, RemoteTerms.of(settings.admission)
        super().__init__(settings.placement, settings.preemption, name, clock, remote)
        self.reservations: dict[str, Reservation] = {}
        self.holds = Holds(self)

    def is_committed(self, pod_uid: str) -> bool:
        """Whether the pod is bound, or may be."""
        if reservation := self.reservations.get(pod_uid):
            return reservation.binding_sent or reservation.binding_now
        return self.ledger.grant(pod_uid) is not None and pod_uid not in self.holds

    def place(self, claim: Claim, nodes: Sequence[str]) -> Grant | None:
        """kube-scheduler does not know of all the CPU and RAM that is held, so that is checked here."""
        if self.holds:
            short = {node for node in self.holds.nodes() if not has_host_room(self.books, node, claim.host)}
            nodes = [node for node in nodes if node not in short] if short else nodes
        return self.allotter.place(claim, nodes)

    def reserve(self, pod: Pod, claim: Claim, grant: Grant) -> Reservation:
        uid, now = pod.metadata.uid, self.clock()
        self.books.hold(Tenancy(claim, grant.node, grant, Stage.PLACING))
        seen = self.unbound.get(uid)
        is_same = seen and seen.pod.metadata.resource_version == pod.metadata.resource_version
        reservation = Reservation(pod, claim, grant, now, seen.seen_at if seen and is_same else now)
        if (hold := self.holds.of(uid)) and hold.gang:
            reservation.gate = hold
        self.reservations[uid] = reservation
        return reservation

    def move(self, reservation: Reservation, node: str) -> Reservation | None:
        """To the node that kube-scheduler preferred, if that still has the room."""
        self.cancel(reservation)
        grant = self.place(reservation.claim, [node])
        return self.reserve(reservation.pod, reservation.claim, grant) if grant else None

    def cancel(self, reservation: Reservation) -> None:
        """Does nothing if the watch has settled the pod meanwhile. Room that was held is held again."""
        uid = reservation.claim.uid
        if self.reservations.get(uid) is reservation:
            del self.reservations[uid]
            if uid in self.holds:
                self.books.restage(uid, Stage.HELD)
            else:
                self.books.release(uid)

    def pod_arrived(self, pod: Pod) -> None:
        if pod.asks_for_cards:
            with suppress(KeyError, stored.UnreadableError):
                if not ((grant := pod.grant()) and grant.serves):
                    self.placer.observe(request_of(pod), pod.host)
        elif self.opts_in(pod):
            self.placer.observe(NO_CARDS, pod.host)

    def pod_changed(self, pod: Pod) -> None:
        super().pod_changed(pod)
        if pod.spec.node_name:
            self.reservations.pop(pod.metadata.uid, None)
            self.holds.fulfil(pod.metadata.uid)
        elif pod.metadata.deletion_timestamp:
            self.holds.withdraw(pod.metadata.uid)

    def pod_removed(self, pod: Pod) -> None:
        super().pod_removed(pod)
        self.reservations.pop(pod.metadata.uid, None)
        self.holds.withdraw(pod.metadata.uid)
