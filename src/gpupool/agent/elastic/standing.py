"""How an elastic tenant stands, in words and figures for the rest of the agent."""

from collections.abc import Mapping

import msgspec

from gpupool.agent.containers.tenants import Key, Tenant
from gpupool.agent.elastic.borrower import PARKING_IS_OFF, STATE_IS_LOST, Borrower
from gpupool.model.enforcement import ElasticState, TenantState, WantedSize
from gpupool.model.grant import CardShare
from gpupool.model.sizes import format_mib
from gpupool.scheduling.turns import Seat, Sizes, Turns

CRAMPED = "is running out of host memory while parked, and is first in line to be restored"


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    state: ElasticState
    note: str | None
    must_leave: str | None
    wanted: WantedSize | None
    held: Sizes
    busy_on: tuple[CardShare, ...]  # its Grant, while it computes
    parked_mib: int

    def added_to(self, state: TenantState) -> TenantState:
        return msgspec.structs.replace(
            state, state=self.state.value, note=self.note, must_leave=self.must_leave, wanted=self.wanted
        )


def busy_shares(standings: Mapping[Key, Standing], *, but: Key) -> list[CardShare]:
    return [share for key, standing in standings.items() if key != but for share in standing.busy_on]


def within_turn(tenant: Tenant, standings: Mapping[Key, Standing]) -> tuple[CardShare, ...]:
    """A holder whose Grant has grown keeps its old limit until the card has room."""
    held = standings[tenant.key].held if tenant.key in standings else {}
    return tuple(
        msgspec.structs.replace(share, memory_mib=held.get(share.uuid, share.memory_mib))
        for share in tenant.grant.cards
    )


def standings_of(borrowers: Mapping[Key, Borrower], turns: Turns[Key], now: float) -> dict[Key, Standing]:
    queue, seats = turns.queue(), turns.seats
    obstacles = {key: each.obstacle(now) for key, each in borrowers.items() if seats[key].on_card}
    standings = {}
    for key, borrower in borrowers.items():
        seat, state = seats[key], _state(borrower, seats[key], now)
        if seat.recalled:
            note: str | None = CRAMPED
        elif state is ElasticState.WAITING:
            in_its_way = (
                obstacle
                for other, obstacle in obstacles.items()
                if obstacle and other != key and _meet(seat, seats[other]) and seats[other].is_idle(now)
            )
            note = _waiting_note(seat, queue, next(in_its_way, None))
        else:
            note = _holder_note(seat, state, obstacles.get(key))
        standings[key] = Standing(
            state=state,
            note=note,
            must_leave=_cause_to_leave(borrower, seat, obstacles.get(key), now),
            wanted=borrower.wishes.wanted,
            held=seat.held,
            busy_on=borrower.tenant.grant.cards if seat.held and seat.unused_since is None else (),
            parked_mib=borrower.parked_mib,
        )
    return standings


def _state(borrower: Borrower, seat: Seat[Key], now: float) -> ElasticState:
    if borrower.asking:
        return ElasticState.WAITING
    if borrower.parked and not seat.held:
        return ElasticState.PARKED
    return ElasticState.ACTIVE if seat.held and not seat.is_idle(now) else ElasticState.IDLE


def _meet(one: Seat[Key], other: Seat[Key]) -> bool:
    return not one.needs.keys().isdisjoint(other.needs)


def _waiting_note(seat: Seat[Key], queue: list[Seat[Key]], holders_obstacle: str | None) -> str:
    """It names no other tenant, whose namespace the reader may not be allowed to see."""
    if seat not in queue:
        return "waits for its new size"
    ahead = sum(_meet(seat, each) for each in queue[: queue.index(seat)])
    cards = "its card" if len(seat.needs) == 1 else f"each of its {len(seat.needs)} cards"
    place = f"with {ahead} ahead of it" if ahead else "and is next"
    holder = f"; an idle holder cannot be parked: {holders_obstacle}" if holders_obstacle else ""
    return f"waits for {format_mib(max(seat.needs.values()))} on {cards}, {place}{holder}"


def _holder_note(seat: Seat[Key], state: ElasticState, obstacle: str | None) -> str | None:
    if seat.parking:
        return "is being parked"
    is_news = obstacle and (obstacle != PARKING_IS_OFF or state is ElasticState.IDLE)
    return f"cannot be parked: {obstacle}" if is_news else None


def _cause_to_leave(borrower: Borrower, seat: Seat[Key], obstacle: str | None, now: float) -> str | None:
    if borrower.is_ruined:
        return f"cannot go on: {STATE_IS_LOST}"
    if not seat.must_leave(now):
        return None
    offence = "went on a full card out of turn" if seat.uninvited else "holds memory of a reserved share"
    return f"{offence}, and cannot be parked: {obstacle or 'it keeps declining'}"
