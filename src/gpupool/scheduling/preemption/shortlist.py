"""Orders the nodes by what a preemption there would roughly cost, in a few passes of numpy.

It leaves out no node on which the exact search could succeed.
"""

from collections.abc import Collection, Iterator

import numpy as np

from gpupool.model.host import LARGEST_AMOUNT, Host
from gpupool.scheduling.card_filter import accepts_model
from gpupool.scheduling.preemption.rights import Rights
from gpupool.scheduling.preemption.table import CardRow, Mask, Numbers, Table, Tables, TenantRow
from gpupool.scheduling.preemption.victims import NO_PRIORITY

# With more priorities than this among the victims, some are tried together.
MAX_TIERS = 6
# Makes a victim's size count for less than one more victim.
SIZE_WEIGHT = 0.01
# Elastic shares are weighed in fractions, which floating point gets a hair wrong.
MARGIN = 1e-6
_ANY_HOST = Host(LARGEST_AMOUNT, LARGEST_AMOUNT)


def tiers(tables: Tables, rights: Rights, nodes: Collection[str], ratio: float) -> Iterator[list[str]]:
    """Nodes, likeliest first: those that need victims of the lowest priority only, then of the next."""
    table = tables.current()
    if table is None:
        return
    possible, estimate = _possible_victims(tables, table, rights), _Estimate(tables, table, rights, ratio)
    widest = estimate.of_nodes(possible)
    left = np.array([node in nodes for node in table.nodes]) & np.isfinite(widest)
    running = table.tenants[TenantRow.PODS] > 0
    priorities = np.where(running, table.tenants[TenantRow.PRIORITY], NO_PRIORITY)
    levels = np.unique(priorities[possible & running]).tolist() or [NO_PRIORITY]
    for level in sorted({levels[round(each)] for each in np.linspace(0, len(levels) - 1, MAX_TIERS)}):
        if not left.any():
            return
        costs = widest if level == levels[-1] else estimate.of_nodes(possible & (priorities <= level))
        found = np.flatnonzero(left & np.isfinite(costs))
        left[found] = False
        yield [table.nodes[each] for each in found[costs[found].argsort(kind="stable")].tolist()]


def _possible_victims(tables: Tables, table: Table, rights: Rights) -> Mask:
    claim, quotas, tenants = rights.claim, rights.books.quotas, table.tenants
    if_humbler, at_any_priority = np.zeros((2, len(tables.groups) + 1), np.bool_)
    for (namespace, model), number in tables.groups.items():
        own = namespace == claim.namespace
        borrowed = model is None or not quotas.is_guaranteed(namespace, [model])
        if_humbler[number] = own or borrowed
        at_any_priority[number] = not own and borrowed and bool(rights.reclaimable_models)
    has_budget = np.array([key is None or rights.disruptions_left(key) > 0 for key in tables.budgets])
    groups = tenants[TenantRow.GROUP].astype(np.intp)
    possible = (if_humbler[groups] & (tenants[TenantRow.PRIORITY] < claim.priority)) | at_any_priority[groups]
    return np.asarray(possible & has_budget[tenants[TenantRow.BUDGET].astype(np.intp)])


class _Estimate:
    """For the pod's largest container: about how many pods must go, plus a little for their size."""

    def __init__(self, tables: Tables, table: Table, rights: Rights, ratio: float) -> None:
        self._table, request, cards = table, rights.claim.request, table.cards
        nominal = self._nominal = np.maximum(cards[CardRow.NOMINAL_MIB], 1)
        asked = self._asked = max(request.containers, key=lambda each: each.cards_taken(float(nominal.max())))
        memory = np.floor(nominal * asked.memory_fraction)
        if asked.memory_mib is not None:
            memory = np.full_like(nominal, min(asked.memory_mib, 2**40))
        weight = 1 / ratio if request.elastic else 1
        # What each card lacks, by the row of the tenants that gives it back.
        self._lacks = {TenantRow.TENANTS: cards[CardRow.TENANTS]}
        if not asked.whole:
            self._lacks = {
                TenantRow.MEMORY_MIB: memory * weight - cards[CardRow.FREE_MIB] - MARGIN,
                TenantRow.COMPUTE: (asked.compute_percent or 0) * weight
                - cards[CardRow.FREE_COMPUTE]
                - MARGIN,
            }
        self._host_lacks = _host_lacks(table, rights)
        usable = (
            accepts_model(request.cards, kind.model) and kind.serves(asked.resource) for kind in tables.kinds
        )
        accepted = np.array([*usable, False])
        self._accepted = accepted[cards[CardRow.KIND].astype(np.intp)] & (asked.whole | (memory <= nominal))

    def of_nodes(self, possible: Mask) -> Numbers:
        table, gpus = self._table, self._asked.gpus
        grid = np.full((len(table.nodes), max(gpus, table.position_of_card.max() + 1)), np.inf)
        grid[table.node_of_card, table.position_of_card] = self._of_cards(possible)
        costs = grid.min(axis=1) if gpus == 1 else np.sort(grid, axis=1)[:, :gpus].sum(axis=1)
        pods = possible * table.tenants[TenantRow.FIRST]
        for row, lack in self._host_lacks.items():
            freed = np.bincount(table.node_of_tenant, table.tenants[row] * pods, len(table.nodes))
            costs = np.where(freed >= lack, np.maximum(costs, lack > 0), np.inf)
        return np.asarray(costs)

    def _of_cards(self, possible: Mask) -> Numbers:
        table, count = self._table, len(self._nominal)
        chosen = np.flatnonzero(possible & (table.card_of_tenant < count))
        card = table.card_of_tenant[chosen]

        def of(row: int) -> Numbers:
            return np.asarray(table.tenants[row][chosen])

        size = np.maximum(of(TenantRow.MEMORY_MIB) / self._nominal[card], of(TenantRow.COMPUTE) / 100)
        spread = np.minimum(of(TenantRow.CARDS), self._asked.gpus)
        cost = (of(TenantRow.PODS) + SIZE_WEIGHT * size * of(TenantRow.CARDS)) / spread
        # The part of a card's victims that must go, and whether one would do alone.
        part, alone = np.zeros(count), np.ones(len(chosen), np.bool_)
        for row, lack in self._lacks.items():
            freed = np.bincount(card, of(row), count)
            part = np.maximum(part, np.where(freed >= lack, lack / np.maximum(freed, MARGIN), np.inf))
            alone &= of(row) >= lack[card]
        short_of_host = np.zeros(count, np.bool_)
        for row, lack in self._host_lacks.items() if self._asked.gpus == 1 else ():
            alone &= of(row) >= lack[table.node_of_tenant[chosen]]
            short_of_host |= lack[table.node_of_card] > 0
        clearable = self._accepted & np.isfinite(part)
        costs = np.where(clearable, part, 0) * np.bincount(card, cost, count)
        if not self._asked.whole:
            costs = np.where(part > 0, np.maximum(costs, 2), 2 * short_of_host)
            np.minimum.at(costs, card[alone], cost[alone])
        return np.where(clearable, costs, np.inf)


def _host_lacks(table: Table, rights: Rights) -> dict[int, Numbers]:
    """The CPU and the RAM that each node lacks, for those that the pod asks for."""
    asked, lacks = rights.claim.host, {}
    if asked.cpu_milli or asked.memory_mib:
        frees = [
            (rights.books.free_host(node) or _ANY_HOST) + leaving
            for node, leaving in zip(table.nodes, table.leaving, strict=True)
        ]
        if asked.cpu_milli:
            lacks[TenantRow.CPU] = asked.cpu_milli - np.array([each.cpu_milli for each in frees], np.float64)
        if asked.memory_mib:
            lacks[TenantRow.RAM] = asked.memory_mib - np.array(
                [each.memory_mib for each in frees], np.float64
            )
    return lacks
