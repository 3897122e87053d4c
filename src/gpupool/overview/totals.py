"""Sums over cards. What is in use is summed over the cards that were measured, and the rest are counted."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

import msgspec

from gpupool.model.enforcement import ElasticState
from gpupool.model.sizes import count_of
from gpupool.overview.report import CardRow

UNKNOWN_STATE = "unknown"


class CardState(StrEnum):
    WHOLE = "whole"
    SHARED = "shared"
    FREE = "free"
    UNACCOUNTED = "unaccounted"  # nobody has a Grant on it, yet it is in use
    CORDONED = "cordoned"  # with tenants or without
    RESHAPING = "reshaping"  # likewise
    UNHEALTHY = "unhealthy"
    UNKNOWN = "unknown"


class Totals(msgspec.Struct, frozen=True, kw_only=True):
    """Sums over cards; percentages are means. Figures of use leave out the `unmeasured_cards`.

    The booked figures are reserved. `elastic_states` counts the elastic tenants. `cards` and `states` count
    each MIG instance in its card's place, and `instances` says how many of them are such.
    """

    cards: int
    instances: int
    states: dict[CardState, int]
    tenants: int
    memory_mib: int
    booked_memory_mib: int
    memory_used_mib: int | None
    unaccounted_mib: int
    booked_compute_percent: float
    compute_used_percent: float | None
    unmeasured_cards: int
    elastic_memory_mib: int
    elastic_compute_percent: float
    elastic_states: dict[str, int]

    @property
    def counted(self) -> str:
        plain = self.cards - self.instances
        parts = [count_of(plain, "card")] if plain or not self.instances else []
        return " and ".join(parts + [count_of(self.instances, "MIG instance")] * bool(self.instances))


def state_of(card: CardRow) -> CardState:
    if card.reshaping and card.healthy:
        return CardState.RESHAPING
    if not card.healthy:
        return CardState.UNKNOWN if card.healthy is None else CardState.UNHEALTHY
    if card.cordoned:
        return CardState.CORDONED
    if not card.tenants and card.has_outside_user:
        return CardState.UNACCOUNTED
    return CardState[card.mode.name]


def totals_of(cards: Sequence[CardRow]) -> Totals:
    states = Counter(map(state_of, cards))
    memory_used = [card.memory_used_mib for card in cards if card.memory_used_mib is not None]
    compute_used = [card.compute_used_percent for card in cards if card.compute_used_percent is not None]
    booked_percent = sum(card.booked_compute_percent * card.card_ratio for card in cards)
    cards_worth = sum(card.card_ratio for card in cards) or 1
    elastic = [card for card in cards if card.elastic_memory_mib]
    elastic_percent = sum(card.elastic_compute_percent for card in elastic)
    standing = Counter(tenant.state or UNKNOWN_STATE for card in elastic for tenant in card.elastic_tenants)
    return Totals(
        cards=len(cards),
        instances=sum(card.mig is not None for card in cards),
        states={state: states[state] for state in CardState},
        tenants=sum(len(card.tenants) for card in cards),
        memory_mib=sum(card.total_memory_mib for card in cards),
        booked_memory_mib=sum(card.booked_memory_mib for card in cards),
        memory_used_mib=sum(memory_used) if memory_used else None,
        unaccounted_mib=sum(card.unaccounted_mib for card in cards),
        booked_compute_percent=round(booked_percent / cards_worth, 1),
        compute_used_percent=round(sum(compute_used) / len(compute_used), 1) if compute_used else None,
        unmeasured_cards=len(cards) - min(len(memory_used), len(compute_used)),
        elastic_memory_mib=sum(card.elastic_memory_mib for card in elastic),
        elastic_compute_percent=round(elastic_percent / cards_worth, 1),
        elastic_states=dict.fromkeys((*ElasticState, UNKNOWN_STATE), 0) | standing,
    )
