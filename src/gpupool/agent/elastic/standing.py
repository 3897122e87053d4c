"""How an elastic tenant stands, in words and figures for the rest of the agent."""

from collections.abc import Mapping

import msgspec

from gpupool.agent.elastic.borrower import PARKING_IS_OFF, STATE_IS_LOST, Borrower
from gpupool.agent.tenants import Key, Tenant
from gpupool.model.enforcement import ElasticState, TenantState, WantedSize
from gpupool.model.grant import CardShare
from gpupool.model.sizes import format_mib
from gpupool.scheduling.turns import Seat, Sizes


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


def standing_of(borrower: Borrower, seat: Seat[Key], queue: list[Seat[Key]], now: float) -> Standing:
    state, obstacle = _state(borrower, seat, now), borrower.obstacle(now) if seat.on_card else None
    if state is ElasticState.WAITING:
        note = waiting_note(seat, queue) if seat in queue else "waits for its new size"
    elif seat.parking:
        note = "is being parked"
    elif obstacle and (obstacle != PARKING_IS_OFF or state is ElasticState.IDLE):
        note = f"cannot be parked: {obstacle}"
    else:
        note = None
    offence = "went on a full card out of turn" if seat.uninvited else "holds memory of a reserved share"
    in_the_way = f"{offence}, and cannot be parked: {obstacle}" if seat.must_leave(now) else None
    return Standing(
        state=state,
        note=note,
        must_leave=f"cannot go on: {STATE_IS_LOST}" if borrower.is_ruined else in_the_way,
        wanted=borrower.wishes.wanted,
        held=seat.held,
        busy_on=borrower.tenant.grant.cards if seat.held and seat.unused_since is None else (),
        parked_mib=borrower.parked_mib,
    )


def waiting_note(seat: Seat[Key], queue: list[Seat[Key]]) -> str:
    ahead = sum(not seat.needs.keys().isdisjoint(each.needs) for each in queue[: queue.index(seat)])
    cards = "its card" if len(seat.needs) == 1 else f"each of its {len(seat.needs)} cards"
    place = f"with {ahead} ahead of it" if ahead else "and is next"
    return f"waits for {format_mib(max(seat.needs.values()))} on {cards}, {place}"


def _state(borrower: Borrower, seat: Seat[Key], now: float) -> ElasticState:
    if borrower.asking:
        return ElasticState.WAITING
    if borrower.parked and not seat.held:
        return ElasticState.PARKED
    return ElasticState.ACTIVE if seat.held and not seat.is_idle(now) else ElasticState.IDLE
