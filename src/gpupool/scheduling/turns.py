"""Which elastic tenants hold the memory of a node's cards now, and who goes next.

A holder may allocate up to its Grant at any moment, so turns count Grants and not use.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)
Sizes = Mapping[str, int]  # MiB, by card
# What stops a parking may pass, as when a process is ending. An eviction cannot be taken back.
EVICT_AFTER_S = 3


class Action(Enum):
    ADMIT = auto()  # it holds all of its cards, and may start or be restored
    GROW = auto()  # it holds its larger Grant
    RELEASE = auto()  # it holds nothing
    PARK = auto()  # park it, unless it turns out to be busy
    PARK_NOW = auto()  # park it even if it is busy
    EXPIRE = auto()  # it has waited too long, and has lost its place


class Step(NamedTuple, Generic[K]):
    action: Action
    key: K


@dataclass(eq=False)
class Seat(Generic[K]):
    """One tenant. Only `Turns` changes it."""

    key: K
    needs: Sizes
    idle_s: float
    wait_s: float
    held: Sizes = field(default_factory=dict)
    on_card: bool = False
    has_parked_state: bool = False
    unused_since: float | None = None  # None while it is busy
    asked_at: float | None = None
    recalled: bool = False  # it is at the head of the queue, and does not time out
    parking: bool = False
    uninvited: bool = False  # it went on a card that had no room for it
    in_the_way_since: float | None = None

    def is_idle(self, now: float) -> bool:
        return self.unused_since is not None and now >= self.unused_since + self.idle_s

    def must_leave(self, now: float) -> bool:
        return self.in_the_way_since is not None and now >= self.in_the_way_since + EVICT_AFTER_S


class Turns(Generic[K]):
    def __init__(self, clock: Callable[[], float], may_park: Callable[[K], bool]) -> None:
        """`may_park` is asked only of tenants whose room is wanted."""
        self._clock, self._may_park = clock, may_park
        self.seats: dict[K, Seat[K]] = {}
        self._room_mib: dict[str, int] = {}
        self._unreserved_mib: dict[str, int] = {}

    def set_card(self, card: str, unreserved_mib: int, unaccounted_mib: int = 0) -> None:
        """Memory held without a Grant makes tenants wait, but puts nobody off the card."""
        self._unreserved_mib[card] = unreserved_mib
        self._room_mib[card] = unreserved_mib - unaccounted_mib

    def join(self, key: K, needs: Sizes, *, idle_s: float, wait_s: float, held: Sizes | None = None) -> None:
        """Also takes a resize. A new tenant holds nothing, or what an earlier agent gave it."""
        new = Seat(key, needs, idle_s, wait_s, held or {}, unused_since=self._clock())
        seat = self.seats.setdefault(key, new)
        seat.needs = needs
        seat.held = {card: min(mib, needs[card]) for card, mib in seat.held.items() if card in needs}

    def leave(self, key: K) -> None:
        del self.seats[key]

    def ask(self, key: K, waited_s: float = 0) -> None:
        self.seats[key].recalled = False
        if self.seats[key].asked_at is None:
            self.seats[key].asked_at = self._clock() - waited_s

    def recall(self, key: K) -> None:
        """Asks ahead of the others, for a tenant that cannot stay parked."""
        self.ask(key)
        self.seats[key].recalled = True

    def withdraw(self, key: K) -> None:
        self.seats[key].asked_at, self.seats[key].recalled = None, False

    def give_up(self, key: K) -> None:
        """It starts over, so as to queue for a new size as a whole."""
        self.withdraw(key)
        if not self.seats[key].on_card:
            self._release(self.seats[key])

    def observe(
        self, key: K, *, on_card: bool, quiet_since: float | None = None, parked: bool = False
    ) -> None:
        """`on_card`: a process has a context there, and is busy unless `quiet_since` is given.
        `parked`: a process has its state in host memory."""
        seat = self.seats[key]
        if on_card and not seat.held:
            seat.uninvited = bool(Counter(seat.needs) - self._free_mib())
            seat.held = seat.needs
        if on_card:
            seat.unused_since = quiet_since
        elif seat.on_card:
            seat.unused_since = self._clock()
        seat.on_card, seat.has_parked_state = on_card, parked

    def parking_failed(self, key: K) -> None:
        self.seats[key].parking = False

    def decide(self) -> list[Step[K]]:
        """Call after every change, and at `next_deadline`."""
        now = self._clock()
        steps = [
            self._release(seat)
            for seat in self._holders()
            if not seat.on_card and (seat.parking or seat.has_parked_state or seat.is_idle(now))
        ]
        return [*steps, *self._make_way(now), *self._serve(now), *self._expire(now)]

    def next_deadline(self) -> float | None:
        """When time alone may next change a decision or a state."""
        now, times = self._clock(), []
        for seat in self.seats.values():
            if seat.held and seat.unused_since is not None:
                times.append(seat.unused_since + seat.idle_s)
            if seat.asked_at is not None:
                times.append(seat.asked_at + seat.wait_s)
            if seat.in_the_way_since is not None:
                times.append(seat.in_the_way_since + EVICT_AFTER_S)
        return min((time for time in times if time > now), default=None)

    def owed_mib(self) -> Counter[str]:
        """What elastic tenants still hold of reserved memory."""
        held = _total(self._holders())
        return +Counter({card: mib - max(0, self._unreserved_mib.get(card, 0)) for card, mib in held.items()})

    def queue(self) -> list[Seat[K]]:
        waiting = (seat for seat in self.seats.values() if seat.asked_at is not None)
        return sorted(waiting, key=lambda seat: (not seat.recalled, seat.asked_at))

    def _holders(self) -> list[Seat[K]]:
        return [seat for seat in self.seats.values() if seat.held]

    def _free_mib(self) -> Counter[str]:
        free = Counter(self._room_mib)
        free.subtract(_total(self._holders()))
        return free

    def _release(self, seat: Seat[K]) -> Step[K]:
        seat.held, seat.parking, seat.uninvited, seat.in_the_way_since = {}, False, False, None
        return Step(Action.RELEASE, seat.key)

    def _make_way(self, now: float) -> Iterator[Step[K]]:
        """Gives reserved memory back, by the mildest means that will do."""
        evicted: list[Seat[K]] = []
        if owed := self.owed_mib():
            yield from map(self._release, _fewest([s for s in self._holders() if not s.on_card], owed))
            owed = self.owed_mib() - _total(seat for seat in self._holders() if seat.parking)
            staying = _in_order_of_going(s for s in self._holders() if not s.parking and owed.keys() & s.held)
            movable = [seat for seat in staying if self._may_park(seat.key)]
            fixed = [seat for seat in staying if seat not in movable]
            evicted = _fewest([seat for seat in fixed if seat.uninvited], owed)
            fixed = [seat for seat in fixed if seat not in evicted]
            evicted += _fewest(fixed, owed - _total([*evicted, *movable]))
            for seat in _fewest(movable, owed - _total(evicted)):
                seat.parking = True
                yield Step(Action.PARK_NOW, seat.key)
        for seat in self._holders():
            if seat not in evicted:
                seat.in_the_way_since = None
            elif seat.in_the_way_since is None:
                seat.in_the_way_since = now

    def _serve(self, now: float) -> Iterator[Step[K]]:
        """First come, first served on each card. Holders whose Grant has grown come last."""
        for seat in self.queue():
            if seat.held and not seat.parking:
                yield _admit(seat)
        growing = [seat for seat in self._holders() if seat.held != seat.needs and not seat.parking]
        if not (wanting := self.queue() + growing):
            return
        free, promised = self._free_mib(), Counter[str]()
        queued: set[str] = set()  # cards that someone ahead waits for
        stuck: set[str] = set()  # those of them where no room is on its way
        for seat in wanting:
            if any(mib > self._room_mib.get(card, 0) for card, mib in seat.needs.items()):
                continue  # it would hold up the rest for nothing
            extra = Counter(seat.needs) - Counter(() if seat.parking else seat.held)
            if not seat.parking and queued.isdisjoint(extra) and all(free[c] >= extra[c] for c in extra):
                free.subtract(extra)
                seat.held = seat.needs
                yield Step(Action.GROW, seat.key) if seat.asked_at is None else _admit(seat)
                continue
            promised += extra
            victims = self._victims(seat, promised, free, now) if stuck.isdisjoint(extra) else None
            queued.update(extra)
            stuck.update(extra if victims is None else ())
            for victim in victims or ():
                victim.parking = True
                yield Step(Action.PARK, victim.key)

    def _victims(self, seat: Seat[K], promised: Sizes, free: Sizes, now: float) -> list[Seat[K]] | None:
        """Whom to park for `seat`. None if that would not be enough, so nobody is parked in vain."""
        coming = _total(each for each in self._holders() if each.parking)
        short = +Counter({c: promised[c] - free.get(c, 0) - coming[c] for c in seat.needs})
        idle = [
            each
            for each in self._holders()
            if each is not seat and not each.parking and each.is_idle(now) and short.keys() & each.held
        ]
        victims = _fewest([each for each in _in_order_of_going(idle) if self._may_park(each.key)], short)
        return None if short - _total(victims) else victims

    def _expire(self, now: float) -> Iterator[Step[K]]:
        for seat in self.queue():
            if seat.asked_at is not None and not seat.recalled and now >= seat.asked_at + seat.wait_s:
                seat.asked_at = None
                yield Step(Action.EXPIRE, seat.key)


def _admit(seat: Seat[K]) -> Step[K]:
    seat.asked_at, seat.recalled, seat.on_card, seat.unused_since = None, False, True, None
    return Step(Action.ADMIT, seat.key)


def _total(seats: Iterable[Seat[K]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for seat in seats:
        total.update(seat.held)
    return total


def _in_order_of_going(seats: Iterable[Seat[K]]) -> list[Seat[K]]:
    """Whoever is going already, then whoever came uninvited, then the longest idle."""
    return sorted(
        seats,
        key=lambda s: (s.in_the_way_since is None, not s.uninvited, s.unused_since is None, s.unused_since),
    )


def _fewest(candidates: list[Seat[K]], short_mib: Counter[str]) -> list[Seat[K]]:
    """Covers as much of the shortfall as the candidates can, sparing the later ones first."""
    chosen = list(candidates)
    uncovered = short_mib - _total(chosen)
    for seat in reversed(candidates):
        rest = [each for each in chosen if each is not seat]
        if short_mib - _total(rest) == uncovered:
            chosen = rest
    return chosen
