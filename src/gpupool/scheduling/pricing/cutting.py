"""What a card's leftover room is worth: the dual prices of a cutting-stock problem.

The problem is to serve a forecast of shares with the fewest empty cards, using the leftovers of shared cards
too. A way to fill a card is a column, and a two-dimensional knapsack finds the next column worth adding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import highspy
import numpy as np
from numpy.typing import NDArray

from gpupool.errors import GpupoolError
from gpupool.scheduling.offers import Floats, Indexes

# Memory is counted in these parts of a card, and compute in percent. Both a share and a leftover are rounded
# down, so three thirds still fill a card.
MEMORY_LEVELS = 200
COMPUTE_LEVELS = 100
GRID = (MEMORY_LEVELS + 1, COMPUTE_LEVELS + 1)
MAX_ROUNDS = 25
# A column must save at least this many cards.
TOLERANCE = 2e-3
# Of an empty card's price, this part is the same for every size. The rest goes to the sizes that are short.
EVEN_PART = 0.5
# In cards. It bounds the price of a share that too few cards can take.
UNSERVED_COST = 4.0

Doubles = NDArray[np.float64]


class CardSize(NamedTuple):
    # The part of all empty cards that have this size.
    stock: float
    # For each share of the forecast, its memory and compute levels on such a card.
    shares: Indexes
    # For each distinct leftover, its two levels and the number of cards that have it.
    leftovers: Indexes


class CuttingStock:
    """The last share of a forecast is the whole card."""

    def __init__(self, sizes: Sequence[CardSize]) -> None:
        self._sizes, self._share_count = sizes, len(sizes[0].shares)
        self._solver = highspy.Highs()  # type: ignore[no-untyped-call]
        for option, value in (("output_flag", False), ("presolve", "off"), ("threads", 1), ("time_limit", 5)):
            self._solver.setOptionValue(option, value)
        # Rows: each share's demand; then for each size, its empty cards and each of its leftovers.
        limits = [np.zeros(self._share_count), *(np.r_[0, size.leftovers[:, 2]] for size in sizes)]
        self._first_rows = np.cumsum([len(part) for part in limits])[:-1]
        upper, none = np.concatenate(limits), np.zeros(0, np.int32)
        self._solver.addRows(len(upper), np.full(len(upper), -np.inf), upper, 0, none, none, np.zeros(0))
        self._row_count = len(upper)
        self._add_columns(-np.eye(self._share_count, self._row_count), UNSERVED_COST)
        drain = np.zeros((1, self._row_count))
        drain[0, self._first_rows] = [-size.stock for size in sizes]
        self._add_columns(drain, 1 - EVEN_PART)

    def worth(self, forecast: Doubles) -> Floats:
        """For each size, the worth in cards of every leftover on the grid."""
        for row, amount in enumerate(forecast):
            self._solver.changeRowBounds(row, -np.inf, -amount)
        prices = self._first_prices() if self._solver.getNumCol() == self._share_count + 1 else self._solve()
        for _ in range(MAX_ROUNDS):
            share_prices = prices[: self._share_count]
            tables = [_best_bundles(size.shares, share_prices) for size in self._sizes]
            added = [self._add_fillings(number, table, prices) for number, table in enumerate(tables)]
            if not any(added):
                break
            prices = self._solve()
        for table, row in zip(tables, self._first_rows, strict=True):
            table[-1, -1] = EVEN_PART + prices[row]
            np.minimum(table, table[-1, -1], out=table)
        return np.stack(tables)

    def _first_prices(self) -> Doubles:
        """Prices in proportion to size make the first columns the tightest fillings."""
        prices = np.zeros(self._row_count)
        sizes = [np.minimum(size.shares / (MEMORY_LEVELS, COMPUTE_LEVELS), 1).max(1) for size in self._sizes]
        prices[: self._share_count] = np.min(sizes, axis=0) ** 1.1 * UNSERVED_COST
        return prices

    def _solve(self) -> Doubles:
        self._solver.run()
        if (status := self._solver.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
            raise GpupoolError(f"the pricing problem was not solved: {status.name}")
        return np.negative(self._solver.getSolution().row_dual, dtype=np.float64).clip(0)

    def _add_fillings(self, number: int, table: Floats, prices: Doubles) -> bool:
        size, first_row = self._sizes[number], self._first_rows[number]
        rooms = np.vstack([(MEMORY_LEVELS, COMPUTE_LEVELS), size.leftovers[:, :2]])
        costs = np.r_[EVEN_PART, np.zeros(len(size.leftovers))]
        rows = first_row + np.arange(len(rooms))
        better = np.flatnonzero(table[rooms[:, 0], rooms[:, 1]] > costs + prices[rows] + TOLERANCE)
        if not len(better):
            return False
        fillings, origin = _fillings(table, size.shares, prices[: self._share_count], rooms[better])
        columns = np.zeros((len(fillings), self._row_count))
        columns[:, : self._share_count] = -fillings
        columns[np.arange(len(fillings)), rows[better[origin]]] = 1
        self._add_columns(columns, costs[better[origin]])
        return True

    def _add_columns(self, columns: Doubles, costs: Doubles | float) -> None:
        count, (column, row) = len(columns), np.nonzero(columns)
        starts, rows = np.searchsorted(column, np.arange(count)).astype(np.int32), row.astype(np.int32)
        lower, upper = np.zeros(count), np.full(count, np.inf)
        self._solver.addCols(count, lower + costs, lower, upper, len(row), starts, rows, columns[column, row])


def _best_bundles(shares: Indexes, prices: Doubles) -> Floats:
    """For each room on the grid, the highest price of any shares that fit in it together."""
    table = np.zeros(GRID, np.float32)
    for (memory, compute), price in sorted(zip(shares.tolist(), prices.tolist(), strict=True)):
        # Doubling covers every number of copies.
        while memory <= MEMORY_LEVELS and compute <= COMPUTE_LEVELS and price > table[memory, compute]:
            without = table[: GRID[0] - memory, : GRID[1] - compute]
            np.maximum(table[memory:, compute:], without + price, out=table[memory:, compute:])
            memory, compute, price = 2 * memory, 2 * compute, 2 * price
    return table


def _fillings(table: Floats, shares: Indexes, prices: Doubles, rooms: Indexes) -> tuple[Indexes, Indexes]:
    """How many of each share a best bundle has, and the room that it is for.

    The first room gets a bundle around each share that fits it, which saves most rounds.
    """
    around = np.flatnonzero((shares <= rooms[0]).all(1) & (prices > 0))
    origin = np.r_[np.arange(len(rooms)), np.zeros(len(around), np.intp)]
    counts = np.zeros((len(origin), len(shares)), np.intp)
    counts[len(rooms) + np.arange(len(around)), around] = 1
    left = rooms[origin] - counts @ shares
    while len(open_rooms := np.flatnonzero(table[left[:, 0], left[:, 1]] > 0)):
        after = left[open_rooms, None] - shares
        fits = (after >= 0).all(2) & (prices > 0)
        after = np.maximum(after, 0)
        best = np.where(fits, table[after[..., 0], after[..., 1]] + prices, -1).argmax(1)
        counts[open_rooms, best] += 1
        left[open_rooms] -= shares[best]
    return counts, origin
