"""The portal at 5,000 cards and 50,000 pods: `python -m benchmarks.portal_overview [NODES]`.

The portal is the real one, and the API server and the agents are a stand-in.
That and the client have a process each.
"""

import asyncio
import gc
import multiprocessing
import re
import statistics
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec
import uvloop

from gpupool.cli.controller import COLLECT_AFTER_ALLOCATIONS
from gpupool.overview.totals import CardState, Totals
from tests.portal.simulated_pool import SimulatedPool
from tests.portal.stand_in import Portal, StandIn, running_portal

CARDS = 5000
TENANTS_PER_CARD = 10
ROUNDS = 5
# Longer than a snapshot lives, so that each request takes a new one.
BETWEEN_REQUESTS_S = 1.1
PATHS = ("/api/v1/overview", "/api/v1/overview?limit=24", "/", "/?q=whisper&sort=unused", "/workloads")
WHY_S = 20


class Summary(msgspec.Struct):
    totals: Totals


def stand_in(nodes: int, parent: Connection) -> None:
    async def serve() -> None:
        async with StandIn(SimulatedPool().fill(nodes, CARDS // nodes, TENANTS_PER_CARD)).serving() as port:
            parent.send(port)
            await asyncio.Future()

    uvloop.run(serve())


def memory_mib(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def read(url: str, headers: dict[str, str]) -> tuple[float, int, bytes]:
    """The milliseconds taken, the size of the body, and its start."""
    start = time.perf_counter()
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as answer:
        body = answer.read()
    return 1000 * (time.perf_counter() - start), len(body), body[:100_000]


async def fetch(client: Executor, portal: Portal, path: str) -> tuple[float, float, int, bytes]:
    """The milliseconds of the portal's CPU, and what `read` gives."""
    await asyncio.sleep(BETWEEN_REQUESTS_S)
    cpu = time.thread_time()
    answer = await asyncio.wrap_future(client.submit(read, portal.url + path, portal.bearer))
    return 1000 * (time.thread_time() - cpu), *answer


async def totals(client: Executor, portal: Portal) -> Totals:
    *_, body = await fetch(client, portal, "/api/v1/overview?limit=1")
    return msgspec.json.decode(body, type=Summary).totals


async def record_turns(turns_ms: list[float]) -> None:
    """The CPU time for which a request from kube-scheduler would have had to wait."""
    while True:
        before = time.thread_time()
        await asyncio.sleep(0.005)
        turns_ms.append(1000 * (time.thread_time() - before))


def ask_why(url: str, headers: dict[str, str]) -> tuple[float, int]:
    """Asks about one pending pod after another. Gives the seconds to the first answer, and the answers."""
    start, answered_s, number = time.monotonic(), list[float](), 0
    while not answered_s or time.monotonic() - start < answered_s[0] + WHY_S:
        with suppress(urllib.error.HTTPError):  # 503, while it is being worked out
            read(f"{url}/api/v1/pending/research/finetune-{number % 5 * 20}", headers)
            answered_s.append(time.monotonic() - start)
            number += 1
        time.sleep(0.1)
    return answered_s[0], len(answered_s)


async def measure_why(client: Executor, portal: Portal) -> None:
    """As on a standby, which must first read the pool."""
    turns_ms = list[float]()
    recording = asyncio.create_task(record_turns(turns_ms))
    start, cpu = time.perf_counter(), time.thread_time()
    first_s, answers = await asyncio.wrap_future(client.submit(ask_why, portal.url, portal.bearer))
    load = (time.thread_time() - cpu) / (time.perf_counter() - start)
    recording.cancel()
    print(f"why: first answer in {first_s:.1f} s, then {answers - 1} in {WHY_S} s, at {load:.0%} of a core")
    usual_ms = statistics.quantiles(turns_ms, n=100)[98]
    print(f"  event loop held: p99 {usual_ms:.0f} ms, worst {max(turns_ms):.0f} ms of CPU")


async def measure(client: Executor, port: int) -> None:
    async with running_portal(port) as portal:
        before_mib, turns_ms = memory_mib("VmRSS"), list[float]()
        recording = asyncio.create_task(record_turns(turns_ms))
        _, first_ms, *_ = await fetch(client, portal, "/api/v1/overview?limit=1")
        start, cpu, pool = time.perf_counter(), time.thread_time(), await totals(client, portal)
        print(f"{pool.cards} cards, {pool.tenants} tenants; first answer in {first_ms / 1000:.1f} s")
        while pool.unmeasured_cards > pool.states[CardState.UNKNOWN]:
            await asyncio.sleep(2)
            pool = await totals(client, portal)
        took_s = time.perf_counter() - start
        load = (time.thread_time() - cpu) / took_s
        print(f"a round of the agents: {took_s:.0f} s, at {load:.0%} of a core")
        for path in PATHS:
            runs = [await fetch(client, portal, path) for _ in range(ROUNDS)]
            cpu_ms, wall_ms, sizes, _ = zip(*runs, strict=True)
            print(
                f"{path:28} median {statistics.median(wall_ms):4.0f} ms, worst {max(wall_ms):4.0f} ms, "
                f"CPU {statistics.median(cpu_ms):4.0f} ms, {sizes[0] / 1e6:.2f} MB"
            )
        recording.cancel()
        usual_ms = statistics.quantiles(turns_ms, n=100)[98]
        print(f"event loop held: p99 {usual_ms:.0f} ms, worst {max(turns_ms):.0f} ms of CPU")
        print(f"memory: {memory_mib('VmHWM') - before_mib} MiB more at the peak than with nobody looking")
        await measure_why(client, portal)


def main() -> None:
    ours, theirs = multiprocessing.Pipe()
    nodes = int(sys.argv[1]) if sys.argv[1:] else CARDS // 8
    server = multiprocessing.Process(target=stand_in, args=(nodes, theirs), daemon=True)
    server.start()
    gc.set_threshold(COLLECT_AFTER_ALLOCATIONS)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
        uvloop.run(measure(client, ours.recv()))


if __name__ == "__main__":
    main()
