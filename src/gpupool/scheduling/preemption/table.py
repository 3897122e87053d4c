"""The cards of the pool and their possible victims as columns of numbers, kept node by node."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupool.model.card import Card
from gpupool.model.host import NO_HOST, Host
from gpupool.scheduling.booking import NOTHING, Booking, footprint
from gpupool.scheduling.books import Books, BudgetKey
from gpupool.scheduling.claim import Stage, Tenancy
from gpupool.scheduling.kinds import Kind, kind_of

Numbers = NDArray[np.float64]
Indexes = NDArray[np.intp]
Mask = NDArray[np.bool_]
NO_CARD = -1
# The kind of a card that takes no tenant.
UNUSABLE = -1


class CardRow:
    KIND, NOMINAL_MIB, FREE_MIB, FREE_COMPUTE, TENANTS = range(5)


class TenantRow:
    """One column for each card of each pod."""

    CARD, MEMORY_MIB, COMPUTE, TENANTS = range(4)
    # Of the pod. FIRST marks one of its columns, and PODS counts those that would be evicted with it.
    CPU, RAM, FIRST, PRIORITY, GROUP, BUDGET, PODS, CARDS = range(4, 12)
    COUNT = 12


class Table(NamedTuple):
    nodes: list[str]
    cards: Numbers
    tenants: Numbers
    # The CPU and RAM of the pods that are leaving each node.
    leaving: list[Host]
    node_of_card: Indexes
    position_of_card: Indexes
    node_of_tenant: Indexes
    # A pod with no card counts under one more card, after the last.
    card_of_tenant: Indexes


class _Block(NamedTuple):
    cards: Numbers
    tenants: Numbers
    leaving: Host


class Tables:
    def __init__(self, books: Books, oversubscription_ratio: float) -> None:
        self._books, self._ratio = books, oversubscription_ratio
        self._blocks: dict[str, _Block] = {}
        self._stale: dict[str, None] = {}
        self._table: Table | None = None
        self.kinds: dict[Kind, int] = {}
        # A namespace and a card model; None for the model of a pod that holds no card.
        self.groups: dict[tuple[str, str | None], int] = {}
        self.budgets: dict[BudgetKey | None, int] = {None: 0}

    def catch_up(self, most_nodes: int | None = None) -> bool:
        """Takes in the books' changes. Returns whether none is left."""
        self._stale |= dict.fromkeys(self._books.take_changed_nodes())
        for node in list(self._stale)[:most_nodes]:
            del self._stale[node]
            if self._books.ledger.cards(node):
                self._blocks[node], self._table = self._block(node), None
            elif self._blocks.pop(node, None):
                self._table = None
        return not self._stale

    def current(self) -> Table | None:
        """None for a pool with no card."""
        self.catch_up()
        if self._table is None and self._blocks:
            self._table = _joined(self._blocks)
        return self._table

    def _block(self, node: str) -> _Block:
        books, cards = self._books, self._books.ledger.cards(node)
        positions = {card.uuid: position for position, card in enumerate(cards)}
        booked = [books.ledger.booked(node, card.uuid) for card in cards]
        columns: list[tuple[float, ...]] = []
        leaving_host = NO_HOST
        for tenancy in books.on_node(node):
            bookings = footprint(tenancy.grant.containers) if tenancy.grant else {}
            held = {positions[uuid]: booking for uuid, booking in bookings.items() if uuid in positions}
            if tenancy.stage is Stage.LEAVING:
                leaving_host += tenancy.claim.host
                for position, booking in held.items():
                    booked[position] -= booking
            elif tenancy.claim.evictable and tenancy.stage in (Stage.BOUND, Stage.HELD):
                columns += self._tenant_columns(tenancy, held or {NO_CARD: NOTHING}, cards)
        tenants = np.array(columns, np.float64).reshape(-1, TenantRow.COUNT).T.copy()
        rooms = np.array(list(map(self._card_column, cards, booked)), np.float64).T.copy()
        return _Block(rooms, tenants, leaving_host)

    def _card_column(self, card: Card, booked: Booking) -> tuple[float, ...]:
        kind = self.kinds.setdefault(kind_of(card), len(self.kinds)) if card.healthy else UNUSABLE
        memory, compute = self._load(booked)
        return kind, card.nominal_mib, card.grantable_mib - memory, 100 - compute, booked.tenants

    def _tenant_columns(
        self, tenancy: Tenancy, held: dict[int, Booking], cards: tuple[Card, ...]
    ) -> Iterator[tuple[float, ...]]:
        claim, running = tenancy.claim, tenancy.stage is Stage.BOUND
        gang = self._books.gang_of(claim)
        pods = max(len(self._books.in_gang(gang)), self._books.gang_sizes.get(gang, 0)) if gang else 1
        budget_key = next(iter(self._books.budgets_of(claim)), None) if running else None
        budget = self.budgets.setdefault(budget_key, len(self.budgets))
        for number, (position, booking) in enumerate(held.items()):
            model = None if position == NO_CARD else cards[position].model
            group = self.groups.setdefault((claim.namespace, model), len(self.groups))
            yield (
                *(
                    position,
                    *self._load(booking),
                    booking.tenants,
                    claim.host.cpu_milli,
                    claim.host.memory_mib,
                ),
                *(not number, claim.priority, group, budget, pods * running, len(held)),
            )

    def _load(self, booking: Booking) -> tuple[float, float]:
        """Memory and compute, with elastic shares at their lightest."""
        if not booking.loans:
            return booking.memory_mib, booking.compute_percent
        return (
            booking.memory_mib + booking.elastic_memory_mib / self._ratio,
            booking.compute_percent + booking.elastic_compute_percent / self._ratio,
        )


def _joined(blocks: dict[str, _Block]) -> Table:
    cards, tenants, leaving = zip(*blocks.values(), strict=True)
    card_counts, numbers = np.array([each.shape[1] for each in cards]), np.arange(len(blocks))
    first_card = card_counts.cumsum() - card_counts
    node_of_card = numbers.repeat(card_counts)
    node_of_tenant = numbers.repeat([each.shape[1] for each in tenants])
    all_tenants = np.concatenate(tenants, axis=1)
    positions = all_tenants[TenantRow.CARD].astype(np.intp)
    return Table(
        list(blocks),
        np.concatenate(cards, axis=1),
        all_tenants,
        list(leaving),
        node_of_card,
        np.arange(len(node_of_card)) - first_card[node_of_card],
        node_of_tenant,
        np.where(positions == NO_CARD, len(node_of_card), first_card[node_of_tenant] + positions),
    )
