"""Answers kube-scheduler's two questions about a pod: which nodes, and which of them is best."""

from collections.abc import Sequence

from gpupool.controller.placing.gangs import Gangs
from gpupool.controller.placing.holds import Hold, Phase
from gpupool.controller.placing.pool import Pool
from gpupool.controller.placing.waiting import WaitingRoom
from gpupool.errors import GpupoolError
from gpupool.kube.pods import Pod
from gpupool.model import stored
from gpupool.model.grant import Grant
from gpupool.model.request import NO_CARDS
from gpupool.picture.claims import request_of
from gpupool.scheduling.claim import Claim, Tenancy
from gpupool.scheduling.refusals.refusal import Refusal
from gpupool.scheduling.standing import is_free_now


class Filter:
    def __init__(self, pool: Pool, gangs: Gangs, waiting: WaitingRoom) -> None:
        self._pool, self._gangs, self._waiting = pool, gangs, waiting

    def filter(self, pod: Pod, nodes: Sequence[str]) -> list[str] | Refusal:
        """Reserves room on the best of `nodes`. A pod that states preferences may go to any that fits."""
        pool = self._pool
        if pool.is_committed(pod.metadata.uid):
            raise GpupoolError("an earlier Binding of this pod may have landed; gpupool is finding out")
        if earlier := pool.reservations.get(pod.metadata.uid):
            pool.cancel(earlier)
        try:
            claim = pool.claim_of(pod, request_of(pod))
        except KeyError:
            return Refusal("NotAdmitted", "the pod did not pass gpupool's webhook. Create it again.")
        except stored.UnreadableError as error:
            return Refusal("UnreadableRequest", f"{error}. Create the pod again.")
        outcome = self._room_for(claim, nodes)
        if not isinstance(outcome, Grant):
            return self._waiting.add(pod, claim, pool.placer.mask(nodes), outcome)
        self._waiting.discard(pod)
        may_choose = pod.states_preferences and claim.uid not in pool.holds
        alternatives = pool.alternatives(claim, nodes) if may_choose else {}
        pool.reserve(pod, claim, outcome).alternatives = alternatives
        return list(alternatives) or [outcome.node]

    def rank(self, pod: Pod, nodes: Sequence[str]) -> dict[str, int]:
        """For kube-scheduler's scoring: nodes by rank from 0. Empty for a pod that gpupool does not place."""
        pool, reservation = self._pool, self._pool.reservations.get(pod.metadata.uid)
        if not pool.opts_in(pod):
            return reservation.alternatives if reservation else {}
        if pool.is_committed(pod.metadata.uid):
            return {}
        if reservation:
            pool.cancel(reservation)
        if plain := [node for node in nodes if not pool.ledger.cards(node)]:
            return dict.fromkeys(plain, 0)
        ranks = pool.placer.alternatives(NO_CARDS, pod.host, nodes)
        if not ranks:
            return {}
        # Until the watch shows where it went, the next pod should expect it on the best node.
        best = next(iter(ranks))
        pool.reserve(pod, pool.claim_of(pod), Grant(node=best, containers=()))
        return {node: rank + (node != best) for node, rank in ranks.items()}

    def _room_for(self, claim: Claim, nodes: Sequence[str]) -> Grant | Refusal | None:
        """None is a plain lack of room, which is costly to put into words."""
        self._gangs.note_offer(claim, nodes)
        if (hold := self._pool.holds.of(claim.uid)) and hold.is_waiting:
            self._pool.holds.review(hold)
        if hold := self._pool.holds.of(claim.uid):
            return self._take_up(hold, claim, nodes)
        if (gang := self._gangs.must_start_together(claim)) is None:
            return self._pool.place(claim, nodes)
        admitted = self._gangs.admit(claim, gang, nodes)
        if isinstance(admitted, Refusal):
            return admitted
        return self._take_up(admitted, claim, nodes) if claim.uid in admitted.members else None

    def _take_up(self, hold: Hold, claim: Claim, nodes: Sequence[str]) -> Grant | Refusal | None:
        pool = self._pool
        room = pool.books.tenancies[claim.uid]
        if (
            not hold.is_waiting
            and room.node not in nodes
            and (twin := self._room_of_a_twin(hold, room, nodes))
        ):
            pool.holds.swap(room, twin)
            room = pool.books.tenancies[claim.uid]
        if not hold.is_waiting and room.node in nodes and self._is_usable(room):
            return room.grant
        if grant := self._elsewhere(hold, room, nodes):
            return grant
        if hold.preempting or hold.is_waiting:
            detail = f"room is held for it on {room.node}, and is free once the pods leaving have ended."
            return Refusal("WaitingForVictims", detail)
        if hold.gang and hold.phase is Phase.READY:
            # kube-scheduler knows of some obstacle on that node. The next plan takes its word.
            pool.holds.drop(hold)
        return None

    def _is_usable(self, room: Tenancy) -> bool:
        pool = self._pool
        closed = room.grant and pool.obstacle(room.grant)
        return not closed and is_free_now(pool.books, room, pool.settings)

    def _elsewhere(self, hold: Hold, room: Tenancy, nodes: Sequence[str]) -> Grant | None:
        """One pod of a gang is no use while the others wait."""
        if hold.gang and hold.is_waiting:
            return None
        if hold.phase is Phase.SETTLING:
            nodes = [node for node in nodes if node != room.node]
        with self._pool.books.supposing(gone=[room.claim.uid]):
            return self._pool.place(room.claim, nodes)

    def _room_of_a_twin(self, hold: Hold, room: Tenancy, nodes: Sequence[str]) -> Tenancy | None:
        """kube-scheduler brings a gang's pods in its own order, and spread or volumes may tie each down."""
        asked = room.claim.request, room.claim.host
        twins = (
            each for each in self._pool.holds.rooms(hold) if (each.claim.request, each.claim.host) == asked
        )
        return next((each for each in twins if each.node in nodes), None)
