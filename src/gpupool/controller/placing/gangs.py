"""Starts a gang only when there is room for all of it, and holds nothing for one that must wait."""

from collections.abc import Sequence
from dataclasses import replace

from gpupool.controller.placing.holds import Hold
from gpupool.controller.placing.pool import Pool
from gpupool.controller.placing.setbacks import Setbacks
from gpupool.picture.gang_verdict import incomplete, rooms_for
from gpupool.scheduling.claim import Claim, GangKey, Stage, Tenancy
from gpupool.scheduling.refusals.refusal import Refusal


class Gangs:
    def __init__(self, pool: Pool, setbacks: Setbacks) -> None:
        self._pool, self._setbacks = pool, setbacks
        # The nodes that kube-scheduler last offered for each waiting member.
        self._offered: dict[str, frozenset[str]] = {}
        self._last_offered: frozenset[str] = frozenset()
        # So that a gang of many pods is not planned again for each.
        self._refusals: dict[GangKey, Refusal] = {}
        self._refusals_version = -1

    def must_start_together(self, claim: Claim) -> GangKey | None:
        """None for a pod of no gang, and of one that already has as many as it needs."""
        gang = self._pool.books.gang_of(claim)
        return gang if gang and self._pool.groups.state(gang).needed else None

    def note_offer(self, claim: Claim, nodes: Sequence[str]) -> None:
        if claim.gang and (offered := frozenset(nodes)) != self._offered.get(claim.uid):
            if offered != self._last_offered:
                self._last_offered = offered
            self._offered[claim.uid] = self._last_offered
            self._refusals.pop(claim.gang, None)

    def forget(self, uid: str) -> None:
        self._offered.pop(uid, None)

    def admit(self, claim: Claim, gang: GangKey, nodes: Sequence[str]) -> Hold | Refusal:
        """For a member that has no room held yet."""
        pool = self._pool
        hold = pool.holds.of_gang(gang)
        if hold is None:
            rooms = self.rooms(gang)
            if isinstance(rooms, Refusal):
                return rooms
            hold = self.start(gang, rooms)
        if claim.uid not in pool.holds and hold.members:
            grant = pool.place(claim, nodes)
            if grant is None:
                return pool.explain(claim, nodes)
            pool.holds.add(hold, Tenancy(claim, grant.node, grant, Stage.HELD))
        return hold

    def start(self, gang: GangKey, rooms: Sequence[Tenancy]) -> Hold:
        return self._pool.holds.make(rooms, self._pool.groups.state(gang).needed, gang)

    def rooms(self, gang: GangKey, *, remember: bool = True) -> list[Tenancy] | Refusal:
        """Books nothing. A refusal given during a what-if must not be remembered."""
        pool, state = self._pool, self._pool.groups.state(gang)
        if refusal := incomplete(gang, state) or self._setbacks.refusal(gang):
            return refusal
        if self._refusals_version != pool.version:
            self._refusals, self._refusals_version = {}, pool.version
        if gang in self._refusals:
            return self._refusals[gang]
        members = [
            replace(each, nodes=self._offered.get(each.claim.uid, each.nodes))
            for each in pool.applicants(pool.waiting(state.waiting))
        ]
        if any(each.claim.uid in pool.reservations for each in members):
            return Refusal(
                "GangStarting", f"an earlier start of its gang {gang[1]} is being settled. Wait a moment."
            )
        rooms = rooms_for(pool, members, state.needed)
        if remember and isinstance(rooms, Refusal):
            self._refusals[gang] = rooms
        return rooms
