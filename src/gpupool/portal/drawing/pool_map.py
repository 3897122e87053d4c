"""Every card of a large pool as one square. Squares of one colour share a path, to keep the page small."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpupool.overview.pacing import paced
from gpupool.overview.report import CardRow

CELL = 10
FEWEST_COLUMNS = 80
# Eight times as wide as high, once the pool fills that many columns.
SHAPE = 8
LEVELS = 4


class PoolMap(NamedTuple):
    columns: int
    rows: int
    paths: dict[str, str]
    # A line under the cards that the page shows in full.
    shown: str


async def pool_map(cards: Sequence[CardRow], shown: range) -> PoolMap:
    columns = max(FEWEST_COLUMNS, round((len(cards) * SHAPE) ** 0.5))
    squares, marks = defaultdict(list), []
    async for position, card in paced(enumerate(cards)):
        row, column = divmod(position, columns)
        squares[_style(card)].append(f"M{column * CELL + 1} {row * CELL + 1}h8v8h-8z")
        if position in shown:
            marks.append(f"M{column * CELL} {row * CELL}h{CELL}v{CELL}h-{CELL}z")
    paths = {style: "".join(squares[style]) for style in sorted(squares)}
    return PoolMap(columns, -(-len(cards) // columns), paths, "".join(marks))


def _style(card: CardRow) -> str:
    if card.healthy is False:
        return "unhealthy"
    if card.has_outside_user:
        return "unaccounted"
    if card.healthy and (card.cordoned or card.reshaping):
        return "cordoned"
    if card.healthy and not card.tenants:
        return "free"
    if card.compute_used_percent is None:
        return "unknown"
    return f"busy{min(LEVELS - 1, int(card.compute_used_percent * LEVELS / 100))}"
