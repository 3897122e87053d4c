"""Picks the node for a request: ranks all offers at once, then searches the best for cards."""

from collections.abc import Collection, Hashable, Iterator

import numpy as np

from gpupool.model.grant import Grant
from gpupool.model.host import NO_HOST, Host
from gpupool.model.request import Policy, Request
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.node_search import Effort, fit_on_node
from gpupool.scheduling.offers import Mask, Offers, Row
from gpupool.scheduling.pricing.demand import Demand
from gpupool.scheduling.pricing.prices import Prices
from gpupool.scheduling.pricing.survey import Survey
from gpupool.scheduling.ranking import Ranking, rank_offers
from gpupool.scheduling.refusals.refusal import Refusal, explain
from gpupool.scheduling.refusals.witnesses import witnesses
from gpupool.scheduling.settings import PlacementSettings

# The nodes to choose from, by name or as `Placer.mask` gives them. None is every node.
Nodes = Collection[str] | Mask | None
BONUS_CHECK_INTERVAL = 10


class Placer:
    def __init__(self, ledger: Ledger, settings: PlacementSettings) -> None:
        self.ledger, self.settings = ledger, settings
        # The nodes that take no pods whatever room they have, each with the reason.
        self.closed: dict[str, str] = {}
        self._offers = Offers(ledger, settings)
        self._demand, self._prices = Demand(), Prices()
        self._bonus_checked_at = 0

    def observe(self, request: Request, host: Host) -> None:
        """Once for each pod that arrives, whether or not it finds room."""
        self._demand.observe(request, host)

    @property
    def prices_due(self) -> bool:
        if self.settings.node_policy is not Policy.PRICED:
            return False
        bonus, arrivals = self._prices.bonus, self._demand.arrivals
        if bonus and arrivals >= self._bonus_checked_at + BONUS_CHECK_INTERVAL:
            self._bonus_checked_at = arrivals
            self.catch_up()
            if bonus.is_stale(self._offers.table, self._offers.nodes_in_each_state()):
                self._demand.bring_survey_forward()
        return self._demand.survey_due

    def survey(self) -> tuple[Survey, Prices]:
        """The argument of `solve_prices`."""
        self.catch_up()
        return self._demand.survey(self._offers, self.ledger), self._prices

    def adopt(self, prices: Prices) -> None:
        prices.appraise_all(self._offers.table)
        self._prices = prices

    def catch_up(self) -> None:
        """Takes in the ledger's changes. Every other method does so first."""
        for columns in self._offers.refresh():
            self._prices.appraise_node(self._offers.table, columns)

    def mask(self, nodes: Collection[str]) -> Mask:
        """A compact form of a list of nodes, to keep and to pass again."""
        return self._offers.mask(nodes)

    def names(self, mask: Mask) -> list[str]:
        names = self._offers.names
        return [names[number] for number in np.flatnonzero(mask[: len(names)]).tolist()]

    def place(self, request: Request, host: Host = NO_HOST, nodes: Nodes = None) -> Grant | None:
        """The best Grant, or None. Books nothing."""
        ranking = self._rank(request, host, check_host=True)
        grant = self._on_best_offer(request, ranking, nodes) or self._on_any_offer(request, ranking, nodes)
        if grant is None and nodes is not None and host != NO_HOST:
            # Whoever named the nodes has checked their CPU and RAM, perhaps on newer facts.
            everywhere = self._rank(request, host, check_host=False)
            rest = ~np.isin(everywhere.columns, ranking.columns)
            return self._on_any_offer(
                request, Ranking(everywhere.columns[rest], everywhere.costs[rest]), nodes
            )
        return grant

    def alternatives(self, request: Request, host: Host, nodes: Nodes) -> dict[str, int]:
        """The nodes that fit, each with its rank from 0. Those that cost the same share a rank."""
        plain = (
            len(request.containers) <= 1 and not request.cards.same_numa_node and not _names_cards(request)
        )
        ranks: dict[float, int] = {}
        found: dict[str, int] = {}
        fits: dict[Hashable, bool] = {}
        effort = Effort()
        for node, column, cost in self._best_first(
            request, self._rank(request, host, check_host=False), nodes
        ):
            if not plain and (key := self._likeness(request, node, column)) not in fits:
                if effort.steps_left <= 0:
                    break
                fits[key] = self._search(request, node, column, effort) is not None
            if plain or fits[key]:
                found[node] = ranks.setdefault(cost, len(ranks))
        return found

    def explain(self, request: Request, nodes: Nodes) -> Refusal:
        """For a request that `place` refused."""
        self.catch_up()
        offered, offers = self._offered(nodes), self._offers
        closed = {node: why for node, why in self.closed.items() if offers.is_in(node, offered)}
        open_nodes = self._open(offered)
        shown = witnesses(offers, request, open_nodes, self.settings.compute_floor_percent)
        named = (node for node in self.ledger.nodes_of(request.cards.uuids) if offers.is_in(node, open_nodes))
        return explain(self.ledger, request, sorted({*shown, *named}), closed, self.settings)

    def _rank(self, request: Request, host: Host, *, check_host: bool) -> Ranking:
        self.catch_up()
        return rank_offers(self._offers, request, host, self._prices, self.settings, check_host=check_host)

    def _on_best_offer(self, request: Request, ranking: Ranking, nodes: Nodes) -> Grant | None:
        """The first node with the best offer is nearly always allowed, which saves reading all the names."""
        if not len(ranking.columns):
            return None
        offers, column = self._offers, int(ranking.columns[ranking.costs.argmin()])
        node = offers.names[(offers.node_states == int(offers.table[Row.STATE, column])).argmax()]
        allowed = (
            offers.is_in(node, nodes) if isinstance(nodes, np.ndarray) else nodes is None or node in nodes
        )
        return self._search(request, node, column) if allowed and node not in self.closed else None

    def _on_any_offer(self, request: Request, ranking: Ranking, nodes: Nodes) -> Grant | None:
        """The cheapest nodes are the tightest. If they use up the effort, the roomiest get as much again."""
        if not len(ranking.columns):
            return None
        roomiest = Ranking(ranking.columns, -self._offers.table[Row.NODE_FREE_MIB, ranking.columns])
        failed: set[Hashable] = set()
        for order in (ranking, roomiest):
            effort = Effort()
            for node, column, _ in self._best_first(request, order, nodes):
                if (key := self._likeness(request, node, column)) not in failed:
                    if grant := self._search(request, node, column, effort):
                        return grant
                    failed.add(key)
                if effort.steps_left <= 0:
                    break
            else:
                break
        return None

    def _likeness(self, request: Request, node: str, column: int) -> Hashable:
        return node if _names_cards(request) else self._offers.cards_of(column)

    def _best_first(
        self, request: Request, ranking: Ranking, nodes: Nodes
    ) -> Iterator[tuple[str, int, float]]:
        """Each node that has a ranked offer, with the best of those and its cost."""
        if not len(ranking.columns):
            return
        offers, allowed = self._offers, self._open(self._offered(nodes))
        if request.cards.uuids:
            allowed = allowed & offers.mask(self.ledger.nodes_of(request.cards.uuids))
        order = ranking.costs.argsort(kind="stable")
        columns, costs = ranking.columns[order], ranking.costs[order]
        best_of_state = np.full(offers.state_count, len(order))
        np.minimum.at(best_of_state, offers.table[Row.STATE, columns].astype(np.intp), np.arange(len(order)))
        places = best_of_state[offers.node_states]
        numbers = np.flatnonzero(allowed & (places < len(order)))
        for number in numbers[places[numbers].argsort(kind="stable")]:
            yield offers.names[number], int(columns[places[number]]), float(costs[places[number]])

    def _search(self, request: Request, node: str, column: int, effort: Effort | None = None) -> Grant | None:
        return fit_on_node(self.ledger, request, node, self.settings, self._offers.positions[column], effort)

    def _offered(self, nodes: Nodes) -> Mask:
        if nodes is None:
            return np.ones(len(self._offers.node_states), np.bool_)
        return self._offers.widened(nodes) if isinstance(nodes, np.ndarray) else self._offers.mask(nodes)

    def _open(self, offered: Mask) -> Mask:
        if not self.closed:
            return offered
        closed = self._offers.mask(self.closed)
        return self._offers.widened(offered) & ~closed


def _names_cards(request: Request) -> bool:
    """If so, nodes in the same state are not alike."""
    return bool(request.cards.uuids or request.cards.excluded_uuids)
