"""Places a trace's pods with the scheduler's Placer, then plays each card's day through the agent's Turns."""

import heapq
import itertools
import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from benchmarks.activity_trace import Pod, Trace
from gpupool.errors import GpupoolError
from gpupool.model.card import Card
from gpupool.model.host import NO_HOST
from gpupool.model.request import ContainerRequest, Request
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.placer import Placer
from gpupool.scheduling.pricing.prices import solve_prices
from gpupool.scheduling.settings import PlacementSettings
from gpupool.scheduling.turns import Action, Turns

CARDS_PER_NODE = 8
CARD = "card"


class Mode(StrEnum):
    """How an idle tenant comes to make way."""

    PARKING = "parking"
    # The trace's own programs keep their CUDA context for life.
    RELEASE = "release, programs stay"
    EXITING = "release, programs exit"


@dataclass(frozen=True)
class Assumptions:
    ratio: float | None  # None: reserved shares
    mode: Mode = Mode.PARKING
    card_gib: int = 48
    # A busy sample is one burst of work, as long as its duty or else as long as the whole interval.
    whole_interval: bool = False
    # Published for the driver's checkpoint calls: 50 GiB out in 28 s, and back in 23 s.
    park_s_per_gib: float = 0.56
    restore_s_per_gib: float = 0.46
    host_gib_per_card: float = float("inf")
    idle_s: float = 30
    wait_s: float = 300
    seed: int = 1


@dataclass
class Outcome:
    """Every wake-up has a wait, or else timed out."""

    cards: int
    waits_s: list[float] = field(default_factory=list)
    timed_out: int = 0
    most_parked_mib: int = 0  # from one card


class Burst(NamedTuple):
    due_s: float
    length_s: float
    memory_mib: int


def replay(trace: Trace, assumed: Assumptions) -> Outcome:
    most_cards, pods_by_card = place(trace.pods, assumed)
    outcome = Outcome(most_cards)
    for pods in pods_by_card.values():
        _CardReplay(assumed, outcome).run(pods, trace.interval_s)
    return outcome


def place(pods: Sequence[Pod], assumed: Assumptions) -> tuple[int, dict[str, list[Pod]]]:
    """The most cards in use at once, in a pool that has one for every pod, and the pods of each card."""
    ledger = Ledger()
    for node in range(len(pods) // CARDS_PER_NODE + 1):
        cards = (
            Card(uuid=f"{node}-{index}", index=index, model="any", memory_mib=assumed.card_gib * 1024)
            for index in range(CARDS_PER_NODE)
        )
        ledger.set_cards(str(node), tuple(cards))
    placer = Placer(ledger, PlacementSettings(oversubscription_ratio=assumed.ratio or 1))
    pods_by_card: dict[str, list[Pod]] = defaultdict(list)
    most_cards, card_of = 0, {}
    changes = [(pod.arrives_s, True, pod) for pod in pods] + [(pod.leaves_s, False, pod) for pod in pods]
    for _, arrives, pod in sorted(changes):
        if arrives:
            card_of[pod.name] = _grant(placer, pod, elastic=assumed.ratio is not None)
            pods_by_card[card_of[pod.name]].append(pod)
            most_cards = max(most_cards, len(set(card_of.values())))
        else:
            ledger.release(pod.name)
            del card_of[pod.name]
    return most_cards, pods_by_card


def _grant(placer: Placer, pod: Pod, *, elastic: bool) -> str:
    share = ContainerRequest(container="main", gpus=1, memory_mib=pod.share_mib)
    request = Request(containers=(share,), elastic=elastic)
    placer.observe(request, NO_HOST)
    grant = placer.place(request)
    if grant is None:
        raise GpupoolError(f"pod {pod.name} fits no card. {placer.explain(request, None)}")
    placer.ledger.hold(pod.name, grant)
    if placer.prices_due:
        placer.adopt(solve_prices(placer.survey()))
    return grant.containers[0].cards[0].uuid


def _bursts(pod: Pod, interval_s: float, assumed: Assumptions) -> Iterator[Burst]:
    chance = random.Random(f"{assumed.seed} {pod.name}")
    for sample in pod.busy:
        length_s = interval_s * (1 if assumed.whole_interval else sample.duty)
        yield Burst(sample.at_s + chance.random() * (interval_s - length_s), length_s, sample.memory_mib)


@dataclass
class _Tenant:
    # Its first burst is running, or is waiting for the card.
    backlog: deque[Burst] = field(default_factory=deque)
    running: bool = False
    memory_mib: int = 0
    parked_mib: int = 0


class _CardReplay:
    """Stands in for the agent, the driver and the programs. Every decision is the policy's."""

    def __init__(self, assumed: Assumptions, outcome: Outcome) -> None:
        self._assumed, self._outcome = assumed, outcome
        self._now_s = 0.0
        self._events: list[tuple[float, int, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._tenants: dict[str, _Tenant] = {}
        self._turns: Turns[str] = Turns(lambda: self._now_s, self._may_park)
        self._turns.set_card(CARD, assumed.card_gib * 1024)

    def run(self, pods: Sequence[Pod], interval_s: float) -> None:
        for pod in pods:
            self._at(pod.arrives_s, partial(self._arrive, pod))
            for burst in _bursts(pod, interval_s, self._assumed):
                self._at(burst.due_s, partial(self._wake, pod.name, burst), last=True)
            self._at(pod.leaves_s, partial(self._leave, pod.name))
        deadline_s = None
        while self._events:
            if deadline_s is not None and deadline_s < self._events[0][0]:
                self._now_s = deadline_s
            else:
                self._now_s, _, _, happen = heapq.heappop(self._events)
                happen()
            # While nobody waits, no decision could change a wait, and skipping them is far quicker.
            deadline_s = self._decide() if self._turns.queue() else None

    def _at(self, time_s: float, happen: Callable[[], None], *, last: bool = False) -> None:
        heapq.heappush(self._events, (time_s, last, next(self._order), happen))

    def _decide(self) -> float | None:
        while steps := self._turns.decide():
            for action, name in steps:
                if action is Action.ADMIT:
                    self._restore(name)
                elif action in (Action.PARK, Action.PARK_NOW):
                    self._park(name)
                elif action is Action.EXPIRE:
                    self._give_up(self._tenants[name])
        return self._turns.next_deadline()

    def _arrive(self, pod: Pod) -> None:
        self._tenants[pod.name] = _Tenant()
        self._turns.join(
            pod.name, {CARD: pod.share_mib}, idle_s=self._assumed.idle_s, wait_s=self._assumed.wait_s
        )

    def _leave(self, name: str) -> None:
        self._give_up(self._tenants.pop(name))
        self._turns.leave(name)

    def _give_up(self, tenant: _Tenant) -> None:
        self._outcome.timed_out += len(tenant.backlog) - tenant.running
        tenant.backlog.clear()

    def _wake(self, name: str, burst: Burst) -> None:
        tenant, seat = self._tenants[name], self._turns.seats[name]
        tenant.backlog.append(burst)
        if len(tenant.backlog) > 1:
            return
        if seat.held and not seat.parking:
            self._turns.observe(name, on_card=True)
            self._work(name)
        else:
            self._turns.ask(name)

    def _restore(self, name: str) -> None:
        self._turns.observe(name, on_card=True)
        restore_s = self._tenants[name].parked_mib / 1024 * self._assumed.restore_s_per_gib
        self._at(self._now_s + restore_s, partial(self._work, name))

    def _work(self, name: str) -> None:
        if tenant := self._tenants.get(name):
            burst = tenant.backlog[0]
            tenant.running, tenant.memory_mib, tenant.parked_mib = True, burst.memory_mib, 0
            self._outcome.waits_s.append(self._now_s - burst.due_s)
            self._at(self._now_s + burst.length_s, partial(self._finish, name))

    def _finish(self, name: str) -> None:
        if tenant := self._tenants.get(name):
            tenant.backlog.popleft()
            tenant.running = False
            if tenant.backlog:
                self._work(name)
            else:
                stays = self._assumed.mode is not Mode.EXITING
                self._turns.observe(name, on_card=stays, quiet_since=self._now_s)

    def _parked_mib(self) -> int:
        return sum(tenant.parked_mib for tenant in self._tenants.values())

    def _may_park(self, name: str) -> bool:
        needed_mib = self._parked_mib() + self._tenants[name].memory_mib
        return self._assumed.mode is Mode.PARKING and needed_mib <= self._assumed.host_gib_per_card * 1024

    def _park(self, name: str) -> None:
        tenant = self._tenants[name]
        tenant.parked_mib = tenant.memory_mib
        self._outcome.most_parked_mib = max(self._outcome.most_parked_mib, self._parked_mib())
        park_s = tenant.memory_mib / 1024 * self._assumed.park_s_per_gib
        self._at(self._now_s + park_s, partial(self._finish_parking, name))

    def _finish_parking(self, name: str) -> None:
        if name in self._tenants:
            self._turns.observe(name, on_card=False, parked=True)
