"""Carries out the policy of turns on one machine. Knows nothing of Kubernetes, and never calls the driver.

Each report from a process starts a round at once, so a waking waits for no look at the cards. Memory is
lent again only after a look has shown it free.
"""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpupool.agent.containers.tenants import Key
from gpupool.agent.elastic.alarm import Alarm
from gpupool.agent.elastic.announcer import Announcer, Reason, Tell
from gpupool.agent.elastic.borrower import Borrower, Member
from gpupool.agent.elastic.host_memory import HostMemory
from gpupool.agent.elastic.journal import Journal
from gpupool.agent.elastic.parking import AFTER_SHORTAGE_S, Parking
from gpupool.agent.elastic.protocol import GO
from gpupool.agent.elastic.standing import CRAMPED, Standing, standings_of
from gpupool.agent.watchdog import Use
from gpupool.model.request import Role
from gpupool.model.sizes import format_mib
from gpupool.scheduling.turns import Action, Step, Turns

log = logging.getLogger(__name__)
# Processes dial every 0.1 s. A new agent hears them all before it decides anything.
RECOVERY_S = 0.5
# The least time between the looks that are asked for: when someone waits for one, and to publish a change.
URGENT_LOOK_S, LOOK_S = 0.05, 0.5


@dataclass(frozen=True, kw_only=True)
class Survey:
    began_at: float
    members: Sequence[Member]
    unreserved_mib: Mapping[str, int]
    unaccounted_mib: Mapping[str, int]
    uses: Mapping[Key, Use]


class Arbiter:
    def __init__(
        self, journal: Journal, host: HostMemory, driver_version: str, tell: Tell, look: Callable[[], None]
    ) -> None:
        """`look` asks for a survey, after which `standings` are put into force and published."""
        self._journal, self._host, self._driver_version, self._look = journal, host, driver_version, look
        self._announcer = Announcer(tell)
        self._turns = Turns(time.monotonic, self._may_park)
        self._borrowers: dict[Key, Borrower] = {}
        self._parkings: dict[Key, Parking] = {}
        self._next_round, self._next_look = Alarm(self._round), Alarm(self._ask_for_look)
        self._recovered_at: float | None = None
        self._looked_at = 0.0
        self.standings: dict[Key, Standing] = {}

    def observe(self, survey: Survey) -> None:
        if self._recovered_at is None:
            self._recovered_at = time.monotonic() + (RECOVERY_S if survey.members else 0)
        for card, unreserved_mib in survey.unreserved_mib.items():
            self._turns.set_card(card, unreserved_mib, survey.unaccounted_mib[card])
        for key in self._borrowers.keys() - {member.tenant.key for member in survey.members}:
            self._borrowers.pop(key).socket.close()
            self._parkings.pop(key, None)
            self._turns.leave(key)
        for member in survey.members:
            self._seat(member, survey)
        self._announcer.keep_only(self._borrowers)
        self._watch_host_memory()
        self._round(is_published=True)

    def owes(self, cards: Iterable[str]) -> bool:
        """Whether elastic tenants have yet to give back reserved memory there."""
        return not self._turns.owed_mib().keys().isdisjoint(cards)

    def pids(self, key: Key) -> set[int]:
        return self._borrowers[key].pids

    def _seat(self, member: Member, survey: Survey) -> None:
        key, terms = member.tenant.key, member.terms
        if key not in self._borrowers:
            try:
                self._borrowers[key] = Borrower(member, self._driver_version, self._next_round.now)
            except OSError as error:
                log.error("%s/%s gets no turn: %s", member.tenant.namespace, member.tenant.pod, error)
                return
        self._borrowers[key].surveyed(member.tenant, survey.uses.get(key, Use()), survey.began_at)
        needs = {share.uuid: share.memory_mib for share in member.tenant.grant.cards}
        held = self._journal.held.get(key)
        self._turns.join(key, needs, idle_s=terms.idle_seconds, wait_s=terms.wait_seconds, held=held)

    def _watch_host_memory(self) -> None:
        parkable = [each for each in self._borrowers.values() if each.terms.parking]
        cramped_pids = self._host.watch(
            {
                link.pid: link.report.memory_mib if link.is_parked else 0
                for each in parkable
                for link in each.on_card + each.parked
            },
            {link.pid for each in parkable for link in each.on_card if link.is_moving},
        )
        for borrower in parkable:
            borrower.cramped_pids = cramped_pids
            if borrower.cramped:
                message = f"{CRAMPED}. Raise its memory limit to its own peak plus its GPU share."
                self._announcer.announce(borrower.tenant.key, Reason.HOST_MEMORY_LOW, message)

    def _round(self, is_published: bool = False) -> None:
        now = time.monotonic()
        recovering = now < (self._recovered_at or 0)
        for key, borrower in self._borrowers.items():
            self._follow(key, borrower, now, recovering)
        if not recovering:
            for step in self._turns.decide():
                self._carry_out(step, now)
            self._advance_parkings(now)
        self._journal.write({key: seat.held for key, seat in self._turns.seats.items() if seat.held})
        self._take_stock(now, is_published)
        self._next_round.by(self._recovered_at if recovering else self._turns.next_deadline())

    def _follow(self, key: Key, borrower: Borrower, now: float, recovering: bool) -> None:
        borrower.update(now)
        on_card = bool(borrower.on_card) or borrower.awaits_survey
        parked = bool(borrower.parked)
        self._turns.observe(key, on_card=on_card, quiet_since=borrower.quiet_since(), parked=parked)
        for link in borrower.asking if recovering else ():
            link.asked_at = link.reported_at - link.report.waited_ms / 1000  # its place in the old queue
        if borrower.wishes.delays_start(now) or self._is_succeeded(borrower):
            self._turns.give_up(key)
        elif borrower.cramped:
            self._turns.recall(key)
        elif borrower.asking and not recovering:
            self._turns.ask(key, now - min(link.asked_at for link in borrower.asking))
        else:
            self._turns.withdraw(key)

    def _is_succeeded(self, borrower: Borrower) -> bool:
        """An init container that has ended must not keep the rest of its pod waiting for the idle time."""
        if borrower.tenant.grant.role is not Role.INIT or borrower.asking:
            return False
        return any(each.asking for (uid, _), each in self._borrowers.items() if uid == borrower.tenant.uid)

    def _carry_out(self, step: Step[Key], now: float) -> None:
        key, borrower = step.key, self._borrowers[step.key]
        if step.action is Action.ADMIT:
            going = dict.fromkeys(borrower.asking + borrower.cramped)
            borrower.cramped_pids = set()
            if any(link.is_parked for link in going):
                self._announcer.announce(key, Reason.RESTORED, "has its turn, and is being restored.")
            for link in going:
                link.order(GO)
            borrower.update(now)
        elif step.action in (Action.PARK, Action.PARK_NOW):
            self._parkings[key] = Parking(borrower, now, even_if_busy=step.action is Action.PARK_NOW)
        elif step.action is Action.RELEASE and (parking := self._parkings.pop(key, None)) and borrower.parked:
            whose = "a reserved share" if parking.even_if_busy else "another tenant"
            moved = f"had {format_mib(borrower.parked_mib)} moved to host memory, to make room for {whose}."
            self._announcer.announce(key, Reason.PARKED, f"{moved} Its next CUDA call brings it back.")
        elif step.action is Action.EXPIRE:
            for link in borrower.asking:
                link.asked_at = now  # a process that came later waits on, from the back
            message = (
                f"got no turn in {borrower.terms.wait_seconds:g} s, so its call fails with "
                "CUDA_ERROR_OUT_OF_MEMORY. It can try again. A reserved share never waits."
            )
            self._announcer.announce(key, Reason.TIMED_OUT, message)

    def _advance_parkings(self, now: float) -> None:
        for key, parking in list(self._parkings.items()):
            if setback := parking.advance(now, self._shortage):
                self._borrowers[key].set_back(setback.cause, now + setback.pause_s)
                del self._parkings[key]
                self._turns.parking_failed(key)
                self._next_round.now()

    def _shortage(self, borrower: Borrower) -> str | None:
        others = (self._borrowers[key] for key in self._parkings if key != borrower.tenant.key)
        under_way = {pid: mib for other in others for pid, mib in other.granted_host_mib_by_pid().items()}
        return self._host.shortage(borrower.host_mib_by_pid(), under_way)

    def _may_park(self, key: Key) -> bool:
        borrower, now = self._borrowers[key], time.monotonic()
        if not borrower.obstacle(now) and (shortage := self._shortage(borrower)):
            borrower.set_back(shortage, now + AFTER_SHORTAGE_S)
        obstacle = borrower.obstacle(now)
        if obstacle and borrower.pids:
            message = f"holds memory that another tenant needs, and cannot be parked: {obstacle}."
            self._announcer.announce(key, Reason.CANNOT_PARK, message)
        return not obstacle and not borrower.is_set_back(now)

    def _take_stock(self, now: float, is_published: bool) -> None:
        queue, before = self._turns.queue(), self.standings
        self.standings = standings_of(self._borrowers, self._turns, now)
        for key, note in ((seat.key, self.standings[seat.key].note) for seat in queue if not seat.recalled):
            if key not in before or before[key].note != note:
                self._announcer.announce(key, Reason.WAITING, f"{note}.")
        unconfirmed = any(each.has_just_left(now) for each in self._borrowers.values())
        wished = any(each.wishes.delays_start(now) for each in self._borrowers.values())
        if unconfirmed and (queue or self._turns.owed_mib()):
            self._next_look.by(self._looked_at + URGENT_LOOK_S)
        elif unconfirmed or wished or (self.standings != before and not is_published):
            self._next_look.by(self._looked_at + LOOK_S)

    def _ask_for_look(self) -> None:
        self._looked_at = time.monotonic()
        self._look()
