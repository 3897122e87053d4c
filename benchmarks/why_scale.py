"""The CPU time of `gpupool why` on a large, full pool of simulated cards, with the API server in memory."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import click
import msgspec

from gpupool.advice.reading.sight import read_sight
from gpupool.advice.results import Advice
from gpupool.advice.subjects.live import Adviser
from tests.advice.pool import Pool, memory, pod, workload

T = TypeVar("T")
CARDS_PER_NODE = 8


class Recorded(Pool):
    """Keeps each answer, so that a second run spends no time on making it."""

    def __init__(self) -> None:
        super().__init__()
        self.answers: dict[tuple[str, str], str] = {}

    def lease(self, name: str, age_s: int = 0) -> None:
        """None runs out while the pool is built."""
        super().lease(name, age_s - 3600)

    async def get(self, path: str, kind: type[T], query: dict[str, str] | None = None) -> T:
        if (key := (path, str(query))) not in self.answers:
            self.answers[key] = json.dumps(self._read(path, query or {}))
        return msgspec.json.decode(self.answers[key], type=kind)


def full_pool(nodes: int) -> Recorded:
    pool = Recorded()
    pool.add("PriorityClass", "high", value=1000)
    for number in range(nodes):
        pool.node(f"n{number}", CARDS_PER_NODE, cpu="64")
        for card in range(CARDS_PER_NODE):
            pool.tenant(
                f"n{number}-{card}", 9000 + (number * 37 + card * 501) % 6000, 60, requests={"cpu": "2"}
            )
    return pool


async def timed(title: str, work: Callable[[], Awaitable[T]]) -> T:
    await work()
    began = time.process_time()
    result = await work()
    print(f"{title:<32}{time.process_time() - began:6.2f} s")
    return result


async def measure(nodes: int) -> None:
    pool, asker = full_pool(nodes), pod({"gpupool.io/compute": "50", **memory("8Gi")})
    pool.pending(asker)
    pool.pods_of(pool.put(workload("Deployment", asker, replicas=64)), 64)
    print(f"{nodes} nodes, {nodes * CARDS_PER_NODE} cards and as many pods")
    await timed("reading the pool", lambda: read_sight(pool, None))

    async def answer(question: Callable[[], Awaitable[Advice]]) -> Advice:
        """On a Picture that nothing has used, as a command has it."""
        sight = await read_sight(pool, None)
        pool.adviser = lambda: Adviser(pool, lambda: asyncio.sleep(0, sight))
        return await question()

    for title, question in (("one pod", pool.why), ("64 replicas", lambda: pool.why_workload("deployment"))):
        advice = await timed(f"that, and advice on {title}", partial(answer, question))
        print(f"  {[each.kinds for each in advice.suggestions]} {' '.join(advice.notes)}")


@click.command(help=__doc__)
@click.option("--nodes", default=1000, show_default=True)
def main(nodes: int) -> None:
    asyncio.run(measure(nodes))


if __name__ == "__main__":
    main()
