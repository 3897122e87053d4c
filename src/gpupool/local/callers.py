"""Bounds on what one user of the machine can ask of its agent."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from gpupool.errors import GpupoolError
from gpupool.listeners.pace import Pace
from gpupool.local import protocol
from gpupool.shim.limits import MAX_CARDS, MAX_MEMORY_MIB

MAX_CONNECTIONS, MAX_CONNECTIONS_EACH = 8192, 1024
# Each question costs a look at the cards.
QUESTIONS_PER_S, BURST = 50, 200
# For the first question, for the rest of any that has begun, and for taking an answer.
TRANSFER_S = 10
MAX_MODELS = 64


class Callers:
    def __init__(self) -> None:
        self._connections: Counter[int] = Counter()
        self._turns: dict[int, tuple[asyncio.Lock, Pace]] = defaultdict(
            lambda: (asyncio.Lock(), Pace(QUESTIONS_PER_S, BURST))
        )

    @contextmanager
    def connected(self, uid: int) -> Iterator[None]:
        if self._connections[uid] >= MAX_CONNECTIONS_EACH or self._connections.total() >= MAX_CONNECTIONS:
            raise GpupoolError(
                f"this machine's agent takes {MAX_CONNECTIONS_EACH} connections from a user and "
                f"{MAX_CONNECTIONS} in all. Try again once some `gpupool run` has ended."
            )
        self._connections[uid] += 1
        try:
            yield
        finally:
            self._connections[uid] -= 1

    async def turn(self, uid: int) -> None:
        queue, pace = self._turns[uid]
        async with queue:
            await pace.wait()
            pace.charge(1)


async def read_line(reader: asyncio.StreamReader, *, is_first: bool) -> bytes:
    """Empty at the end. A caller that has spoken may then be silent for as long as its program runs."""
    start = b"" if is_first else await reader.read(1)
    async with asyncio.timeout(TRANSFER_S):
        return start + await reader.readline()


def check(question: protocol.Question) -> None:
    """Raises ValueError for figures that `gpupool run` never sends."""
    if isinstance(question, protocol.Attach):
        uuids = {share.uuid for share in question.cards}
        _require(len(uuids) == len(question.cards) <= MAX_CARDS, f"1 to {MAX_CARDS} different cards")
        for share in question.cards:
            _require(0 < share.memory_mib <= MAX_MEMORY_MIB, f"1 to {MAX_MEMORY_MIB} MiB")
            _require_percent(share.compute_percent)
    elif isinstance(question, protocol.Ask):
        _require(len(question.request.containers) == 1, "one container")
        _require(len(question.request.cards.models) <= MAX_MODELS, f"at most {MAX_MODELS} models")
        (asked,) = question.request.containers
        _require(0 < asked.gpus < 2**31, "at least one card")
        _require(asked.memory_mib is None or 0 < asked.memory_mib < 2**53, "a size that a card could have")
        for percent in (asked.compute_percent, asked.memory_percent, asked.implied_memory_percent):
            _require_percent(percent)


def _require_percent(percent: float | None) -> None:
    _require(percent is None or 0 < percent <= 100, "a percentage above 0 and at most 100")


def _require(holds: bool, expected: str) -> None:
    if not holds:
        raise ValueError(f"expected {expected}")
