"""Room kept for pods that kube-scheduler has yet to bring: a preemptor, or the pods of a gang.

The pods of a gang wait for each other at a gate, in their `bind` calls, and are bound only once enough are
there. By then kube-scheduler has accepted each of them, CPU, volumes and all.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec.structs import replace

from gpupool.picture.picture import Picture
from gpupool.scheduling.claim import GangKey, Stage, Tenancy
from gpupool.scheduling.standing import is_free_now, will_be_free

# Long enough for another scheduler to bind its pod, and for the watch to show that.
SETTLE_S = 2
# An agent or a kubelet restarts within this. Giving the room up at once would evict more pods elsewhere.
AGENT_AWAY_S = 20


class Phase(Enum):
    CLEARING = auto()  # pods that are leaving still have the room
    SETTLING = auto()  # they have gone, and another scheduler may be about to take their CPU
    READY = auto()
    OPEN = auto()  # enough of a gang came to the gate, and are being bound
    DROPPED = auto()


@dataclass(eq=False)
class Hold:
    # The UIDs of those not yet bound.
    members: set[str]
    needed: int
    gang: GangKey | None
    # When it last came a step nearer to being bound.
    moved_at: float
    phase: Phase = Phase.READY
    # Whether pods had to leave for it.
    preempting: bool = False
    closed_since: float | None = None
    at_gate: set[str] = field(default_factory=set)
    # Set when it is open or dropped.
    decided: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_waiting(self) -> bool:
        return self.phase in (Phase.CLEARING, Phase.SETTLING)

    @property
    def may_move(self) -> bool:
        """Room that is free now is better than room that victims have yet to leave."""
        return self.phase is Phase.CLEARING and not self.at_gate


class Holds:
    def __init__(self, picture: Picture) -> None:
        self._picture, self._books = picture, picture.books
        self._by_pod: dict[str, Hold] = {}

    def __contains__(self, uid: str) -> bool:
        return uid in self._by_pod

    def __bool__(self) -> bool:
        return bool(self._by_pod)

    def of(self, uid: str) -> Hold | None:
        return self._by_pod.get(uid)

    def of_gang(self, gang: GangKey) -> Hold | None:
        return next((hold for hold in self._by_pod.values() if hold.gang == gang), None)

    def all(self) -> list[Hold]:
        return list(dict.fromkeys(self._by_pod.values()))

    def nodes(self) -> set[str]:
        return {self._books.tenancies[uid].node for uid in self._by_pod if uid in self._books.tenancies}

    def rooms(self, hold: Hold) -> list[Tenancy]:
        """Those whose pods have not passed the filter."""
        rooms = (self._books.tenancies[uid] for uid in sorted(hold.members))
        return [room for room in rooms if room.stage is Stage.HELD]

    def make(self, rooms: Sequence[Tenancy], needed: int = 1, gang: GangKey | None = None) -> Hold:
        hold = Hold(set(), needed, gang, self._picture.clock())
        for room in rooms:
            self.add(hold, room)
        self.review(hold)
        hold.preempting = hold.is_waiting
        return hold

    def add(self, hold: Hold, room: Tenancy) -> None:
        self._books.hold(room)
        hold.members.add(room.claim.uid)
        self._by_pod[room.claim.uid] = hold

    def swap(self, one: Tenancy, other: Tenancy) -> None:
        """For two pods of a hold that ask for the same."""
        self._books.hold(replace(one, node=other.node, grant=other.grant))
        self._books.hold(replace(other, node=one.node, grant=one.grant))

    def review(self, hold: Hold) -> None:
        """Finds out whether the room is free yet, and drops the hold if it never will be."""
        if hold.decided.is_set():
            return
        books, settings, now = self._books, self._picture.settings, self._picture.clock()
        rooms = self.rooms(hold)
        taken = [room for room in rooms if not is_free_now(books, room, settings)]
        closed = [room for room in rooms if room.grant and self._picture.obstacle(room.grant)]
        hold.closed_since = (hold.closed_since or now) if closed else None
        if (
            (closed and not self._may_reopen(hold, closed))
            or self._is_too_small(hold)
            or not all(will_be_free(books, room, settings) for room in taken)
        ):
            self.drop(hold)
        elif taken or closed:
            hold.phase = Phase.CLEARING
        elif hold.phase is Phase.CLEARING:
            hold.phase, hold.moved_at = (
                Phase.SETTLING if any(map(self._is_contested, rooms)) else Phase.READY,
                now,
            )
        elif hold.phase is Phase.SETTLING and now >= hold.moved_at + SETTLE_S:
            hold.phase, hold.moved_at = Phase.READY, now

    def arrive(self, hold: Hold, uid: str) -> None:
        if hold.decided.is_set():
            return
        if uid not in hold.at_gate:
            hold.at_gate.add(uid)
            hold.moved_at = self._picture.clock()
        if self._is_too_small(hold):
            self.drop(hold)
        elif len(hold.at_gate) >= hold.needed:
            hold.phase = Phase.OPEN
            hold.decided.set()

    def fulfil(self, uid: str) -> None:
        if hold := self._by_pod.pop(uid, None):
            hold.members.remove(uid)
            hold.moved_at = self._picture.clock()

    def withdraw(self, uid: str) -> None:
        """For a pod that is deleted. The rest of its gang may be too few without it."""
        if hold := self._by_pod.pop(uid, None):
            hold.members.remove(uid)
            hold.at_gate.discard(uid)
            self._release(uid)
            if hold.phase is not Phase.OPEN and len(hold.members) < hold.needed:
                self.drop(hold)

    def drop(self, hold: Hold) -> None:
        """Pods that wait at the gate fail there, and give back their own room."""
        for uid in hold.members:
            del self._by_pod[uid]
            self._release(uid)
        hold.members.clear()
        if hold.phase is not Phase.OPEN:
            hold.phase = Phase.DROPPED
        hold.decided.set()

    def _may_reopen(self, hold: Hold, closed: list[Tenancy]) -> bool:
        picture = self._picture
        is_recent = hold.closed_since is not None and picture.clock() < hold.closed_since + AGENT_AWAY_S
        agents_away = not any(picture.agents.is_alive(room.node) for room in closed)
        return hold.preempting and not hold.at_gate and is_recent and agents_away

    def _is_too_small(self, hold: Hold) -> bool:
        """A gang needs more, once it has lost a pod that was running."""
        if hold.gang:
            hold.needed = max(self._picture.groups.state(hold.gang).needed, 1)
        return len(hold.members) < hold.needed

    def _is_contested(self, room: Tenancy) -> bool:
        free, host = self._books.free_host(room.node), room.claim.host
        return bool(free and self._picture.rivals.might_take(room.node, free + host, host))

    def _release(self, uid: str) -> None:
        if (room := self._books.tenancies.get(uid)) and room.stage is Stage.HELD:
            self._books.release(uid)
