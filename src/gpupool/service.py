"""What the controller and the agent share as long-running processes."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from gpupool.errors import GpupoolError
from gpupool.footprint import collect_cycles, map_large_blocks_apart
from gpupool.listeners.open_files import allow_many_open_files

T = TypeVar("T")


def read_settings(path: Path | None, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes() if path else b"{}", type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise GpupoolError(f"cannot use the settings in {path}: {error}") from error


def run_until_stopped(
    main: Callable[[asyncio.Event], Coroutine[Any, Any, None]],
    new_loop: Callable[[], asyncio.AbstractEventLoop] | None = None,
) -> None:
    """Runs `main` with an event that SIGTERM and SIGINT set."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    allow_many_open_files()
    map_large_blocks_apart()

    async def run() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        collecting = asyncio.create_task(collect_cycles())
        try:
            await main(stopping)
        finally:
            collecting.cancel()

    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(run())


@asynccontextmanager
async def background(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs the loops for the length of the block. One that fails ends the block, so none dies unseen."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop) for loop in loops]
            yield
            for task in tasks:
                task.cancel()
    except* GpupoolError as failures:
        raise failures.exceptions[0] from None


def probes(is_ready: Callable[[], bool]) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok") if is_ready() else web.Response(status=503, text="not ready")

    app = web.Application(client_max_size=1)  # 0 would be no limit
    app.add_routes([web.get("/healthz", live), web.get("/readyz", ready)])
    return app


async def wait_at_most(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
