"""What a Grant costs its namespace, card model by card model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpupool.model.card import Card
from gpupool.model.grant import Grant
from gpupool.model.quota import CARD, NO_AMOUNT, Amount
from gpupool.model.request import ContainerRequest, Request
from gpupool.scheduling.booking import Booking, footprint
from gpupool.scheduling.kinds import Kind, kind_of

Charge = Mapping[str, Amount]
# For a card that its node no longer reports. Only quotas that name no model count it.
UNKNOWN_MODEL = ""


def charge_of(grant: Grant, cards: Iterable[Card]) -> Charge:
    """`cards` are those of the Grant's node."""
    known = {card.uuid: card for card in cards}
    charge: dict[str, Amount] = {}
    for uuid, booking in footprint(grant.containers).items():
        card = known.get(uuid)
        model = card.model if card else UNKNOWN_MODEL
        charge[model] = charge.get(model, NO_AMOUNT) + amount_on(card, booking)
    return charge


def total_of(charges: Iterable[Charge]) -> Charge:
    total: dict[str, Amount] = {}
    for charge in charges:
        for model, amount in charge.items():
            total[model] = total.get(model, NO_AMOUNT) + amount
    return total


def amount_on(card: Card | None, booking: Booking) -> Amount:
    """A MIG instance is charged its part of its card."""
    if card and card.mig and (part := kind_of(card).part):
        return part
    return amount_of(booking, card.memory_mib if card else None)


def amount_of(booking: Booking, card_mib: int | None) -> Amount:
    """Elastic shares count in full. One with no compute figure is charged its part of the card."""
    memory_mib, compute = booking.memory_mib, booking.compute_percent
    unbounded = booking.tenants_without_compute
    for loan in booking.loans:
        memory_mib, compute = memory_mib + loan.memory_mib, compute + loan.compute_percent
        unbounded += loan.tenants_without_compute
    microcards = min(CARD, max(memory_mib * CARD // card_mib if card_mib else 0, compute * CARD // 100))
    if unbounded:
        # The margin makes a quarter of an odd number of MiB count as 25%.
        compute = max(1, (microcards + 100) * 100 // CARD)
    return Amount(microcards, memory_mib, compute)


def expected_charges(request: Request, kinds: Iterable[Kind]) -> Iterator[tuple[str, Charge]]:
    """With its model, for each kind that could serve some of the request."""
    for kind in kinds:
        if not (served := [each for each in request.staying if kind.serves(each.resource)]):
            continue
        if kind.part:
            yield kind.model, {kind.model: kind.part * sum(each.gpus for each in served)}
        else:
            yield kind.model, _expected_charge(served, kind.model, kind.memory_mib)


def _expected_charge(containers: Sequence[ContainerRequest], model: str, card_mib: int) -> Charge:
    """On cards of one kind: exact for one container, and for several no more than they will be charged."""
    asked = [(each.gpus, _booking(each, card_mib)) for each in containers]
    if len(asked) == 1:
        return {model: amount_of(asked[0][1], card_mib) * asked[0][0]}
    memory_mib = sum(gpus * booking.memory_mib for gpus, booking in asked)
    compute = sum(gpus * booking.compute_percent for gpus, booking in asked)
    # Rounded down once for each card, as the real charge will be.
    microcards = max(memory_mib * CARD // card_mib - sum(gpus for gpus, _ in asked), compute * CARD // 100)
    return {model: Amount(microcards, memory_mib, compute)}


def _booking(asked: ContainerRequest, card_mib: int) -> Booking:
    if asked.whole:
        return Booking(card_mib, 100)
    no_compute = asked.compute_percent is None
    return Booking(asked.memory_on(card_mib), asked.compute_percent or 0, tenants_without_compute=no_compute)
