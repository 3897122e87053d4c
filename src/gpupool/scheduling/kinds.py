"""What cards have in common that are alike to every request: their model, size, MIG profile and node pool."""

from typing import NamedTuple

from gpupool.model.card import Card
from gpupool.model.names import DEVICE_RESOURCES, SHARE_RESOURCE, WHOLE_CARD_RESOURCE
from gpupool.model.quota import CARD, Amount


class Kind(NamedTuple):
    model: str
    memory_mib: int
    # The one resource that it goes to. None for whole cards and shares alike.
    only: str | None = None
    # Of a MIG instance: what it is of its card, by its memory or its compute, whichever is more.
    part: Amount | None = None

    def serves(self, resource: str) -> bool:
        return resource == self.only if self.only else resource in DEVICE_RESOURCES


def kind_of(card: Card) -> Kind:
    """A node's pool is about its plain cards: an instance goes to one container anyway."""
    if mig := card.mig:
        slices, card_mib = max(mig.parent_slices, 1), max(mig.parent_memory_mib, 1)
        microcards = min(CARD, max(card.memory_mib * CARD // card_mib, mig.slices * CARD // slices))
        part = Amount(microcards, card.memory_mib, mig.slices * 100 // slices)
        return Kind(card.model, card.memory_mib, mig.resource, part)
    if card.pool:
        return Kind(card.model, card.memory_mib, WHOLE_CARD_RESOURCE if card.pool.whole else SHARE_RESOURCE)
    return Kind(card.model, card.memory_mib)


def part_of_card(card: Card) -> float:
    """1, but for a MIG instance."""
    return part.microcards / CARD if card.mig and (part := kind_of(card).part) else 1
