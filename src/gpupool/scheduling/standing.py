"""Whether room that is held for a pod is really there."""

from gpupool.scheduling.allotting import covers
from gpupool.scheduling.booking import footprint, obstacle
from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Stage, Tenancy
from gpupool.scheduling.quotas import EVERY_STAGE, STAYING
from gpupool.scheduling.settings import PlacementSettings


def is_free_now(books: Books, room: Tenancy, settings: PlacementSettings) -> bool:
    """`room` is in the books."""
    return _fits(books, room, settings) and _within_ceilings(books, room, EVERY_STAGE)


def will_be_free(books: Books, room: Tenancy, settings: PlacementSettings) -> bool:
    """Once the pods that are leaving have gone."""
    neighbours = (each for part in (room, *room.legs) for each in books.on_node(part.node))
    leaving = [each.claim.uid for each in neighbours if each.stage is Stage.LEAVING]
    with books.supposing(gone=leaving):
        return _fits(books, room, settings) and _within_ceilings(books, room, STAYING)


def _fits(books: Books, room: Tenancy, settings: PlacementSettings) -> bool:
    if not all(_fits(books, leg, settings) for leg in room.legs):
        return False
    cards = {card.uuid: card for card in books.ledger.cards(room.node) if card.healthy}
    for uuid in footprint(room.grant.containers if room.grant else ()):
        if uuid not in cards or obstacle(cards[uuid], books.ledger.booked(room.node, uuid), settings):
            return False
    for container in room.grant.containers if room.grant else ():
        held = (cards[share.uuid] for share in container.cards)
        if any(card.pool and not card.mig and card.pool.whole != container.whole for card in held):
            return False
    free = books.free_host(room.node)
    return free is None or covers(free + room.claim.host, room.claim.host)


def _within_ceilings(books: Books, room: Tenancy, stages: tuple[Stage, ...]) -> bool:
    charge = books.quotas.charged(room.claim.uid)
    return books.quotas.excess(room.claim.namespace, charge, stages, [(charge, -1)]) is None
