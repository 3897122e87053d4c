"""A copy of what pricing needs, so that it can run in a thread while placement goes on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpupool.model.host import Host
from gpupool.model.names import SHARE_RESOURCE, WHOLE_CARD_RESOURCE
from gpupool.model.request import CardFilter, ContainerRequest
from gpupool.scheduling.card_filter import accepts_model
from gpupool.scheduling.kinds import Kind
from gpupool.scheduling.offers import Floats, Indexes, Mask, Row
from gpupool.scheduling.pricing.cutting import Doubles


class Wants(NamedTuple):
    """What decides the kinds of card that a pod could use."""

    cards: CardFilter = CardFilter()
    resources: frozenset[str] = frozenset([WHOLE_CARD_RESOURCE])


class Shape(NamedTuple):
    """A request with all that does not bear on packing left out."""

    containers: tuple[ContainerRequest, ...]
    cards: CardFilter
    host: Host

    @property
    def whole_cards(self) -> int:
        return sum(container.gpus for container in self.containers if container.whole)


@dataclass(frozen=True)
class Survey:
    kinds: tuple[Kind, ...]
    offers: Floats
    nodes_in_state: Indexes
    # How often each shape has come, with fading.
    seen: dict[Shape, float]
    arrivals: int
    # 0 while the pool only fills, 1 once as many pods leave as come.
    churn: float
    # The CPU that other schedulers' pods have lately added, for each pod placed here.
    foreign_cpu_milli: float

    @cached_property
    def rates(self) -> Doubles:
        """Each shape's part of the arrivals."""
        weights = np.array(list(self.seen.values()))
        return np.asarray(weights / weights.sum())

    @cached_property
    def nodes(self) -> Indexes:
        """For each offer, the number of nodes that make it."""
        return np.asarray(self.nodes_in_state[self.offers[Row.STATE].astype(np.intp)])

    @cached_property
    def offer_kinds(self) -> Indexes:
        return np.asarray(self.offers[Row.KIND], np.intp)

    @cached_property
    def cards(self) -> Doubles:
        """For each offer, the cards that it stands for in the whole pool."""
        return np.asarray(self.offers[Row.CARDS] * self.nodes, np.float64)

    @cached_property
    def card_count(self) -> float:
        return float((self.offers[Row.NODE_CARDS] * self.offers[Row.FIRST]) @ self.nodes)

    @cached_property
    def kind_mib(self) -> Doubles:
        return np.array([kind.memory_mib for kind in self.kinds], np.float64)

    @cached_property
    def empty_cards(self) -> Doubles:
        return self.by_kind(self.offers[Row.EMPTY])

    @cached_property
    def kind_mix(self) -> Doubles:
        """Each kind's part of the cards that the next pods will find. A full pool has some of each."""
        return np.asarray((self.empty_cards + 1) / (self.empty_cards + 1).sum())

    @cached_property
    def cards_asked(self) -> Doubles:
        """For each shape, how many cards' worth it takes."""
        card_mib = float(self.kind_mix @ self.kind_mib)
        return np.array([sum(each.cards_taken(card_mib) for each in shape.containers) for shape in self.seen])

    @cached_property
    def cards_per_pod(self) -> float:
        return max(float(self.rates @ self.cards_asked), 1e-3)

    @cached_property
    def pods_until_full(self) -> float:
        return float(self.empty_cards.sum()) / self.cards_per_pod

    def by_kind(self, per_card: Floats) -> Doubles:
        return np.bincount(self.offer_kinds, per_card * self.cards, len(self.kinds)).astype(np.float64)

    def wants(self, shape: Shape) -> Wants:
        resources = frozenset(each.resource for each in shape.containers)
        if not any(kind.only for kind in self.kinds) and resources <= {SHARE_RESOURCE, WHOLE_CARD_RESOURCE}:
            return Wants(shape.cards)
        return Wants(shape.cards, resources)

    def accepted(self, wants: Wants) -> Mask:
        return np.array(
            [
                accepts_model(wants.cards, kind.model) and any(map(kind.serves, wants.resources))
                for kind in self.kinds
            ]
        )
