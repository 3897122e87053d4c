"""The offers that could take a request, with what each would cost under the policy in force."""

from typing import NamedTuple

import numpy as np

from gpupool.model.host import Host
from gpupool.model.request import ContainerRequest, Policy, Request
from gpupool.scheduling import screening
from gpupool.scheduling.elastic_room import ElasticRow
from gpupool.scheduling.node_search import hardest_first
from gpupool.scheduling.offers import Floats, Indexes, Offers, Row, sum_on_node
from gpupool.scheduling.pricing import tuning
from gpupool.scheduling.pricing.prices import Prices
from gpupool.scheduling.settings import PlacementSettings

# Each is more than all that follow it can add up to, and than any policy's costs differ by.
OUTSIDE_USER_COST = 10_000
LINK_TIER_COST = 1_000
# Of an elastic share on a card that has no other, where it saves nothing.
ALONE_COST = 100


class Ranking(NamedTuple):
    columns: Indexes
    costs: Floats


def rank_offers(
    offers: Offers,
    request: Request,
    host: Host,
    prices: Prices,
    settings: PlacementSettings,
    *,
    check_host: bool,
) -> Ranking:
    containers = hardest_first(request)
    passing = screening.screen(offers, request, containers, settings.compute_floor_percent)
    columns = (passing & screening.with_host(offers.table, host) if check_host else passing).nonzero()[0]
    if len(columns) < 2:
        return Ranking(columns, np.zeros(len(columns), np.float32))
    policy = request.node_policy or settings.node_policy
    if policy is Policy.PRICED:
        table = offers.table_for(elastic=request.elastic).take(columns, axis=1)
        ratio = settings.oversubscription_ratio if request.elastic else None
        costs = _by_price(table, containers, host, prices, ratio)
    else:
        table = (_with_loans_in_full(offers) if request.elastic else offers.table).take(columns, axis=1)
        costs = _by_fullness(table, containers, policy, request.card_policy or settings.card_policy)
    if request.elastic and policy is not Policy.SPREAD:
        costs = costs + ALONE_COST * (offers.elastic[ElasticRow.LENT_MIB, columns] == 0)
    if containers and containers[0].gpus > 1:
        tiers = (table[Row.GROUP_SIZES] >= containers[0].gpus).sum(0)
        costs = costs + LINK_TIER_COST * (tiers.max() - tiers)
    if containers:
        costs = costs + OUTSIDE_USER_COST * table[Row.OUTSIDE_USER]
    return Ranking(columns, costs)


def _by_price(
    offers: Floats, containers: list[ContainerRequest], host: Host, prices: Prices, ratio: float | None
) -> Floats:
    """Each container is priced as if it had cards like the offer's to itself.

    For an elastic pod, `offers` has the room for elastic shares, which is sold `ratio` times over.
    """
    worth = empty = np.zeros(offers.shape[1], np.float32)
    for container in containers:
        each = offers[Row.CARD_WORTH]
        if not container.whole:
            memory_mib = screening.memory_asked_mib(offers, container)
            left = prices.worth_of_cards(offers, memory_mib, container.compute_percent or 0)
            each = (prices.worth_of_cards(offers) - left) / ratio if ratio else each - left
        worth, empty = worth + container.gpus * each, empty + container.gpus * offers[Row.EMPTY]
    tightness = tuning.TIGHTNESS * offers[Row.FREE_MIB] / offers[Row.NOMINAL_MIB] if containers else 0
    return prices.cost(offers, host, worth, empty) + tightness


def _with_loans_in_full(offers: Offers) -> Floats:
    """To an elastic share, a card is the fuller the more there are to take turns with."""
    table = offers.table.copy()
    overbooked_mib = offers.elastic[ElasticRow.LENT_MIB] - offers.elastic[ElasticRow.KEPT_MIB]
    table[Row.FREE_MIB] -= overbooked_mib
    table[Row.NODE_FREE_MIB] -= sum_on_node(table, overbooked_mib)
    return table


def _by_fullness(offers: Floats, containers: list[ContainerRequest], node: Policy, card: Policy) -> Floats:
    asked_mib = screening.memory_asked_mib(offers, containers[0]) if containers else 0
    left_on_node_mib = offers[Row.NODE_FREE_MIB] - asked_mib * sum(each.gpus for each in containers)
    if node is Policy.SPREAD:
        return np.asarray(-left_on_node_mib / offers[Row.NODE_TOTAL_MIB])
    # What is left on the node only breaks ties between cards, so it is scaled to under 1 MiB.
    on_node = left_on_node_mib.astype(np.float64) / 2**24
    if card is Policy.SPREAD or not containers:
        return np.asarray(on_node)
    return np.asarray((offers[Row.FREE_MIB] - asked_mib + on_node) / 2**18)
