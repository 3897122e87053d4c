import asyncio
import gc
import os

import pytest
import uvloop

from tests.listeners.served import Served


def open_files():
    return len(os.listdir("/proc/self/fd"))  # noqa: PTH208


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["agent", "controller"])
def new_loop(request):
    """The two run on different event loops."""
    return request.param


@pytest.fixture
def play(new_loop, tmp_path, caplog):
    """Runs a scene with a listener. Afterwards nothing may have been logged, or left open."""

    async def run(scene):
        files = open_files()
        async with asyncio.timeout(60):
            async with Served(tmp_path) as served:
                await scene(served)
            while open_files() > files + 2:  # noqa: ASYNC110 (libuv keeps a spare)
                await asyncio.sleep(0.01)

    def play(scene):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            runner.run(run(scene))
            gc.collect(0)  # a task's lost exception is logged only then
        assert not caplog.text

    return play
