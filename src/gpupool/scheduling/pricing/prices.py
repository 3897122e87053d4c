"""Prices learned from the pods seen so far, and what they make a placement cost.

The cost is the worth, in cards, that a pod takes from its node.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpupool.model.host import Host
from gpupool.scheduling.offers import Floats, Indexes, Row
from gpupool.scheduling.pricing import group_worth, node_worth, tuning
from gpupool.scheduling.pricing.card_worth import learn_worth, nearest_size, plain_worth
from gpupool.scheduling.pricing.cutting import GRID, MEMORY_LEVELS
from gpupool.scheduling.pricing.group_worth import GroupBonus
from gpupool.scheduling.pricing.node_worth import Stranding
from gpupool.scheduling.pricing.survey import Survey


@dataclass(frozen=True)
class Prices:
    """The default has learned nothing, and packs as best fit does. Arrays by kind end with any newer kind."""

    worth_by_size: Mapping[int, Floats] = field(default_factory=dict)
    table_of_kind: Indexes = field(default_factory=lambda: np.zeros(1, np.intp))
    surcharges: Floats = field(default_factory=lambda: np.zeros(1, np.float32))
    stranding: Stranding = node_worth.NO_STRANDING
    bonus: GroupBonus | None = None
    drain_prices: Floats | None = None

    @cached_property
    def _worth(self) -> Floats:
        return np.stack([*self.worth_by_size.values(), plain_worth()]).ravel()

    def appraise_all(self, offers: Floats) -> None:
        offers[Row.CARD_WORTH] = self.worth_of_cards(offers)
        states = offers[Row.STATE].astype(np.intp)
        offers[Row.NODE_WORTH] = np.bincount(states, offers[Row.CARD_WORTH] * offers[Row.CARDS]).take(states)

    def appraise_node(self, offers: Floats, columns: list[int]) -> None:
        """The same for one node's few offers, on which plain Python is quicker."""
        node = 0.0
        for column in columns:
            cards, kind, nominal_mib, free_mib, free_compute = map(int, offers[:5, column].tolist())
            table = int(self.table_of_kind[min(kind, len(self.table_of_kind) - 1)])
            memory = max(free_mib, 0) * MEMORY_LEVELS // nominal_mib
            card = float(self._worth[(table * GRID[0] + memory) * GRID[1] + max(free_compute, 0)])
            offers[Row.CARD_WORTH, column] = card
            node += card * cards
        for column in columns:
            offers[Row.NODE_WORTH, column] = node

    def worth_of_cards(self, offers: Floats, less_mib: Floats | int = 0, less_compute: int = 0) -> Floats:
        tables = self.table_of_kind.take(offers[Row.KIND].astype(np.intp), mode="clip")
        memory = np.maximum(offers[Row.FREE_MIB] - less_mib, 0) * MEMORY_LEVELS / offers[Row.NOMINAL_MIB]
        cells = np.floor(memory) * GRID[1] + np.maximum(offers[Row.FREE_COMPUTE] - less_compute, 0)
        return np.asarray(self._worth.take(tables * (GRID[0] * GRID[1]) + cells.astype(np.intp)))

    def cost(self, offers: Floats, host: Host, worth_taken: Floats, empty_cards_taken: Floats) -> Floats:
        # Axis 1 is the node before, then after.
        taken = np.array([[[0], [host.cpu_milli]], [[0], [host.memory_mib]]], np.float32)
        free_host = offers[Row.FREE_HOST, None] - taken
        cards = offers[Row.NODE_WORTH] - _AFTER * worth_taken
        lost = self.stranding.cards_lost(free_host, offers[Row.TOTAL_HOST, None], cards)
        kinds = np.minimum(offers[Row.KIND], len(self.surcharges) - 1).astype(np.intp)
        empty_cards = offers[Row.EMPTY_CARDS] - _AFTER * empty_cards_taken
        node = self.stranding.soaking_worth(free_host[0], offers[Row.TOTAL_CPU]) - tuning.STRANDED_COST * lost
        if self.bonus:
            node += self.bonus.of(kinds, empty_cards, free_host)
        if self.drain_prices is not None:
            node += group_worth.drain_worth(self.drain_prices, offers, empty_cards, free_host[0])
        return np.asarray(worth_taken * (1 + self.surcharges.take(kinds)) + node[0] - node[1])


_AFTER = np.array([[0], [1]], np.float32)


def solve_prices(surveyed: tuple[Survey, Prices]) -> Prices:
    """Takes tens of milliseconds, and touches nothing that placement uses."""
    survey, before = surveyed
    if not survey.kinds or not survey.seen:
        return before
    worth = learn_worth(survey, before.worth_by_size)
    tables = [nearest_size(list(worth), kind.memory_mib) for kind in survey.kinds]
    prices = Prices(worth, np.array([*tables, len(worth)]))
    surcharges = node_worth.learn_surcharges(survey, prices.worth_of_cards(survey.offers))
    return replace(
        prices,
        surcharges=np.append(surcharges, 0).astype(np.float32),
        stranding=node_worth.learn_stranding(survey),
        bonus=group_worth.learn_group_bonus(survey),
        drain_prices=group_worth.learn_drain_prices(survey),
    )
