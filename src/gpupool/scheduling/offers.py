"""The ledger as columns of numbers, so that one pass of numpy weighs every node.

An offer is a group of like cards on a node. Nodes in the same state share one set of offers, which keeps
the table short: a well-packed pool has many empty nodes, many full ones, and few in between.
"""

from collections.abc import Collection, Hashable
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpupool.model.card import SLOTS_PER_CARD, Card
from gpupool.model.host import LARGEST_AMOUNT, Host
from gpupool.scheduling import links
from gpupool.scheduling.booking import Booking, free_compute_percent, free_memory_mib
from gpupool.scheduling.elastic_room import ElasticRoom, ElasticRow, elastic_room, takes_share_without_compute
from gpupool.scheduling.kinds import Kind, kind_of
from gpupool.scheduling.ledger import Ledger, Make
from gpupool.scheduling.settings import PlacementSettings

# Exact for whole numbers up to 16 million, which in MiB is 16 TiB.
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Indexes = NDArray[np.intp]

# Stands in until the Node object has been seen.
UNKNOWN_HOST = Host(LARGEST_AMOUNT, LARGEST_AMOUNT)
# The state of nodes that have no card, and of unused columns.
NO_STATE = 0


class Room(NamedTuple):
    """What one card has left for a reserved share."""

    kind: int
    nominal_mib: int
    free_mib: int
    free_compute: int
    floor_kept: bool
    empty: bool
    outside_user: bool
    # Only where there are elastic shares. Not in the table, but cards that differ in it are not alike.
    lent: tuple[ElasticRoom, Booking] | None = None


class NodeState(NamedTuple):
    make: Make
    allocatable: Host
    used: Host
    # By position; None for a card that takes no tenant.
    rooms: tuple[Room | None, ...]


# A node with no room still needs a column, for pods that ask for no card.
_NO_ROOM = Room(0, 1, -1, 0, False, False, False)


class Row:
    """The rows of the table. Each column is one offer."""

    # How many cards it is, then their Room.
    CARDS, KIND, NOMINAL_MIB, FREE_MIB, FREE_COMPUTE, FLOOR_KEPT, EMPTY, OUTSIDE_USER = range(8)
    # Of the node. FIRST marks one of its offers.
    FIRST, STATE, FREE_CPU, FREE_RAM, TOTAL_CPU, TOTAL_RAM = range(8, 14)
    EMPTY_CARDS, NODE_FREE_MIB, MAKE, NODE_CARDS, NODE_TOTAL_MIB = range(14, 19)
    GROUP_SIZES = slice(19, 22)
    # Set from the prices: the worth of one of the cards, and of all the node's.
    CARD_WORTH, NODE_WORTH = range(22, 24)
    COUNT = 24
    FREE_HOST, TOTAL_HOST = slice(FREE_CPU, FREE_RAM + 1), slice(TOTAL_CPU, TOTAL_RAM + 1)


class _Entry(NamedTuple):
    state: NodeState
    columns: list[int]


class Offers:
    def __init__(self, ledger: Ledger, settings: PlacementSettings) -> None:
        self._ledger, self._settings = ledger, settings
        self.kinds: dict[Kind, int] = {}
        # Whether any card has ever been a MIG instance or in a node pool.
        self.has_restricted = False
        # Number 0 is no node.
        self.names = [""]
        self._node_numbers: dict[str, int] = {}
        self._spare_node_numbers: list[int] = []
        self.node_states: Indexes = np.zeros(1, np.intp)
        self._state_numbers: dict[NodeState, int] = {}
        self._entries: dict[int, _Entry] = {}
        self._members = [0]
        self._spare_states: list[int] = []
        self._spare_columns: list[int] = []
        self._table: Floats = np.zeros((Row.COUNT, 64), np.float32)
        self.table = self._table[:, :0]
        self._elastic: Floats = np.zeros((ElasticRow.COUNT, 64), np.float32)
        # Whether any offer has ever had an elastic share.
        self.has_lent = False
        # For each column, the positions of its cards on the node.
        self.positions: list[tuple[int, ...]] = []

    @property
    def state_count(self) -> int:
        return len(self._members)

    @property
    def elastic(self) -> Floats:
        """The ElasticRows of each column."""
        return self._elastic[:, : len(self.positions)]

    def table_for(self, *, elastic: bool) -> Floats:
        """The table, or a copy that has the room for an elastic share."""
        if not elastic:
            return self.table
        table, lent = self.table.copy(), self.elastic
        table[Row.FREE_MIB] += lent[ElasticRow.MORE_MIB]
        table[Row.FREE_COMPUTE] += lent[ElasticRow.MORE_COMPUTE]
        table[Row.FLOOR_KEPT] = np.maximum(table[Row.FLOOR_KEPT], lent[ElasticRow.FLOOR_KEPT])
        table[Row.NODE_FREE_MIB] += sum_on_node(table, lent[ElasticRow.MORE_MIB])
        return table

    def refresh(self) -> list[list[int]]:
        """Catches up with the ledger. Returns the columns of each new state, whose worth is not yet set."""
        added = [self._move(node) for node in self._ledger.take_changed_nodes()]
        return [self._entries[number].columns for number in added if number is not None]

    def mask(self, nodes: Collection[str]) -> Mask:
        numbers = np.fromiter(map(self._node_numbers.get, nodes, repeat(0)), np.intp, len(nodes))
        if not numbers.all():
            # A node may get its cards later, and a kept mask must then include it.
            numbers = np.array([self._node_number(node) for node in nodes])
        mask = np.zeros(len(self.node_states), np.bool_)
        mask[numbers] = True
        return mask

    def is_in(self, node: str, mask: Mask) -> bool:
        number = self._node_numbers.get(node, 0)
        return 0 < number < len(mask) and bool(mask[number])

    def widened(self, mask: Mask) -> Mask:
        """A mask made before more nodes came."""
        return np.pad(mask, (0, missing)) if (missing := len(self.node_states) - len(mask)) else mask

    def states_among(self, nodes: Mask) -> Mask:
        present = np.zeros(self.state_count, np.bool_)
        present[self.node_states[nodes]] = True
        present[NO_STATE] = False
        return present

    def cards_of(self, column: int) -> Hashable:
        """Equal for nodes that differ only in CPU and RAM."""
        state = self._entries[int(self.table[Row.STATE, column])].state
        return state.make.number, state.rooms

    def nodes_in_each_state(self) -> Indexes:
        return np.array(self._members)

    def _move(self, node: str) -> int | None:
        """Returns the node's state if no other node is in it."""
        state, position = self._state_of(node), self._node_number(node)
        if state is None and self._ledger.host(node) is None:
            self._spare_node_numbers.append(self._node_numbers.pop(node))
        old = int(self.node_states[position])
        known = NO_STATE if state is None else self._state_numbers.get(state)
        if known == old:
            return None
        self._leave(old)
        new = self._add(state) if state and known is None else known or NO_STATE
        self.node_states[position] = new
        self._members[new] += new != NO_STATE
        return new if known is None else None

    def _node_number(self, node: str) -> int:
        if node not in self._node_numbers:
            if not self._spare_node_numbers:
                self._spare_node_numbers.append(len(self.names))
                self.names.append("")
            number = self._node_numbers[node] = self._spare_node_numbers.pop()
            self.names[number] = node
            if number == len(self.node_states):
                self.node_states = np.pad(self.node_states, (0, 1 + number // 8))
        return self._node_numbers[node]

    def _leave(self, number: int) -> None:
        if number == NO_STATE:
            return
        self._members[number] -= 1
        if not self._members[number]:
            state, columns = self._entries.pop(number)
            del self._state_numbers[state]
            self._spare_states.append(number)
            self._spare_columns += columns
            for column in columns:
                self._table[:, column] = _UNUSED
            if self.has_lent:
                self._elastic[:, columns] = 0

    def _add(self, state: NodeState) -> int:
        if not self._spare_states:
            self._spare_states.append(len(self._members))
            self._members.append(0)
        number = self._state_numbers[state] = self._spare_states.pop()
        groups: dict[Room, list[int]] = {}
        for position, room in enumerate(state.rooms):
            if room:
                groups.setdefault(room, []).append(position)
        usable = tuple(position for position, room in enumerate(state.rooms) if room)
        empty = tuple(position for position, room in enumerate(state.rooms) if room and room.empty)
        free, total, make = state.allocatable - state.used, state.allocatable, state.make
        free_mib = sum(room.free_mib for room in state.rooms if room)
        of_node = (
            *(number, free.cpu_milli, free.memory_mib, total.cpu_milli, total.memory_mib),
            *(len(empty), free_mib, make.number, make.card_count, make.total_mib),
        )
        columns: list[int] = []
        for room, positions in groups.items() or [(_NO_ROOM, [])]:
            column = self._new_column()
            sizes = links.group_sizes(make.strengths, empty if room.empty else usable)
            self._table[:, column] = (len(positions), *room[:-1], not columns, *of_node, *sizes, 0, 0)
            if room.lent:
                self._elastic[:, column], self.has_lent = room.lent[0], True
            self.positions[column] = tuple(positions)
            columns.append(column)
        self._entries[number] = _Entry(state, columns)
        return number

    def _new_column(self) -> int:
        if self._spare_columns:
            return self._spare_columns.pop()
        column = len(self.positions)
        self.positions.append(())
        if column == self._table.shape[1]:
            self._table = np.pad(self._table, ((0, 0), (0, column)))
            self._elastic = np.pad(self._elastic, ((0, 0), (0, column)))
        self.table = self._table[:, : column + 1]
        return column

    def _state_of(self, node: str) -> NodeState | None:
        ledger = self._ledger
        if not (cards := ledger.cards(node)):
            return None
        return NodeState(
            ledger.make(node),
            ledger.host(node) or UNKNOWN_HOST,
            ledger.host_used(node),
            tuple([self._room_of(card, ledger.booked(node, card.uuid)) for card in cards]),
        )

    def _room_of(self, card: Card, booked: Booking) -> Room | None:
        if booked.whole_tenants or not card.healthy or booked.tenants >= SLOTS_PER_CARD:
            return None
        settings, outside_user = self._settings, card.has_outside_user
        free_mib = free_memory_mib(card, booked, settings, elastic=True)
        if free_mib <= 0:
            return None
        floor_kept, lent = booked.tenants_without_compute > 0, None
        if booked.loans:
            lent = elastic_room(card, booked, settings), booked
            free_mib -= lent[0].more_mib
            floor_kept = takes_share_without_compute(booked, settings, elastic=False)
        kind = kind_of(card)
        self.has_restricted |= kind.only is not None
        return Room(
            self.kinds.setdefault(kind, len(self.kinds)),
            card.nominal_mib,
            free_mib,
            free_compute_percent(booked, settings),
            floor_kept,
            not booked.tenants and not outside_user,
            outside_user,
            lent,
        )


def sum_on_node(offers: Floats, per_card: Floats | Mask) -> Floats:
    """For each offer, the sum over all the cards of its node."""
    states = offers[Row.STATE].astype(np.intp)
    return np.asarray(np.bincount(states, offers[Row.CARDS] * per_card).take(states), np.float32)


_UNUSED = np.zeros(Row.COUNT, np.float32)
_UNUSED[Row.KIND : Row.FIRST] = _NO_ROOM[:-1]
