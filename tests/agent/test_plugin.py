"""The device plugin's socket, called as the kubelet calls it."""

import asyncio
from pathlib import Path
from unittest.mock import Mock

import grpc
import pytest

from gpupool.agent.containers.kubelet import open_channel
from gpupool.agent.device_plugin import plugin, plugins
from gpupool.service import background
from tests.agent.device_manager import DeviceManager
from tests.support.builders import cards
from tests.support.waiting import until

GPU = "nvidia.com/gpu"


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("p")  # short, as a socket's path must be


@pytest.fixture
def kubelet(folder):
    manager = DeviceManager(folder)
    yield manager
    manager.stop()


@pytest.fixture
def served(folder):
    served = plugin.DevicePlugin(GPU, folder, Mock(), None, list)
    served.advertise({"card": True})
    return served


async def test_a_starting_kubelet_is_never_sent_to_a_socket_that_it_has_just_cleared(
    kubelet, served, monkeypatch
):
    """It would dial for 10 s, and meanwhile fail each GPU pod that it admits."""
    exists = Path.exists

    def start_just_after_the_plugin_looks(path):
        found = exists(path)
        if path.name == "gpupool-gpu.sock":
            monkeypatch.undo()
            kubelet.start()
        return found

    monkeypatch.setattr(Path, "exists", start_just_after_the_plugin_looks)
    async with background(served.run()):
        await until(lambda: kubelet.healthy)
    assert kubelet.registrations == [(GPU, True)]


async def test_a_kubelet_that_dies_before_it_lists_the_devices_is_not_waited_for(
    kubelet, served, monkeypatch
):
    monkeypatch.setattr(plugin, "CONNECT_S", 3600)
    kubelet.lists_devices = False
    kubelet.start()
    async with background(served.run()):
        await until(lambda: kubelet.registrations)
        await asyncio.sleep(0.1)  # for the answer to arrive
        kubelet.stop()
        kubelet.lists_devices = True
        kubelet.start()
        assert await until(lambda: kubelet.healthy, 20) == {GPU: ["card"]}


async def test_a_resource_is_taken_back_once_the_plugin_that_displaced_it_has_left(
    folder, kubelet, monkeypatch
):
    monkeypatch.setattr(plugins, "CHECK_OFFER_S", 0.05)
    monkeypatch.setattr(plugin, "CONNECTED_POLL_S", 0.05)
    all_served = plugins.DevicePlugins(
        lambda resource: plugin.DevicePlugin(resource, folder, Mock(), None, list), bool, kubelet.offered
    )
    all_served.advertise(cards("here", 16000))
    kubelet.start()
    async with background(all_served.run()):
        await until(lambda: len(kubelet.healthy) == 2)
        kubelet.lose_to_a_plugin_that_then_leaves(GPU)
        await until(lambda: kubelet.healthy[GPU], 20)
        # No device is rightly offered where none is healthy.
        before = list(kubelet.registrations)
        all_served.advertise(cards("here", 16000, healthy=False))
        await until(lambda: not kubelet.healthy[GPU])
        await asyncio.sleep(0.3)
    assert kubelet.registrations == before


def test_a_long_wait_before_a_start_is_explained_before_the_kubelet_gives_up(folder, monkeypatch):
    assert plugin.BEFORE_START_S < 30
    monkeypatch.setattr(plugin, "BEFORE_START_S", 0.01)
    served = plugin.DevicePlugin("nvidia.com/gpu", folder, None, lambda _: asyncio.Event().wait(), list)

    async def start_container():
        async with background(served.run()), open_channel(folder / "gpupool-gpu.sock") as channel:
            call = channel.unary_unary("/v1beta1.DevicePlugin/PreStartContainer")
            with pytest.raises(grpc.aio.AioRpcError, match="PredecessorStillRunning"):
                await call(b"", timeout=30, wait_for_ready=True)

    asyncio.run(start_container())
