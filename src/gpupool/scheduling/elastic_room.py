"""What a card's elastic shares change about its offer.

The table of offers gives the room for a reserved share. These rows go beside it, and are all zero for a card
with no elastic share, so that a pool without any pays nothing for them.
"""

from typing import NamedTuple

from gpupool.model.card import Card
from gpupool.model.grant import CardShare
from gpupool.scheduling.booking import Booking, free_compute_percent, free_memory_mib
from gpupool.scheduling.settings import PlacementSettings

_NO_FIGURE = CardShare(uuid="", memory_mib=0)


class ElasticRoom(NamedTuple):
    # How much more an elastic share could ask than a reserved one.
    more_mib: int
    more_compute: int
    # Whether an elastic share with no compute figure fits.
    floor_kept: bool
    # What the elastic shares add up to, and how much of the card is kept for them.
    lent_mib: int
    kept_mib: int


class ElasticRow:
    """The rows, in the order of ElasticRoom."""

    MORE_MIB, MORE_COMPUTE, FLOOR_KEPT, LENT_MIB, KEPT_MIB = range(5)
    COUNT = 5


def elastic_room(card: Card, booked: Booking, settings: PlacementSettings) -> ElasticRoom:
    free_mib, free_compute = free_memory_mib(card, booked, settings), free_compute_percent(booked, settings)
    return ElasticRoom(
        free_memory_mib(card, booked, settings, elastic=True) - free_mib,
        free_compute_percent(booked, settings, elastic=True) - free_compute,
        takes_share_without_compute(booked, settings, elastic=True),
        booked.elastic_memory_mib,
        free_memory_mib(card, booked.reserved, settings) - free_mib,
    )


def takes_share_without_compute(booked: Booking, settings: PlacementSettings, *, elastic: bool) -> bool:
    return free_compute_percent(booked + Booking.of(_NO_FIGURE, whole=False, elastic=elastic), settings) >= 0
