"""The device plugin's socket, called as the kubelet calls it."""

import asyncio

import grpc
import pytest

from gpupool.agent.containers.kubelet import open_channel
from gpupool.agent.device_plugin import plugin
from gpupool.service import background


def test_a_long_wait_before_a_start_is_explained_before_the_kubelet_gives_up(tmp_path_factory, monkeypatch):
    assert plugin.BEFORE_START_S < 30
    monkeypatch.setattr(plugin, "BEFORE_START_S", 0.01)
    folder = tmp_path_factory.mktemp("p")
    served = plugin.DevicePlugin("nvidia.com/gpu", folder, None, lambda _: asyncio.Event().wait(), list)

    async def start_container():
        async with background(served.run()), open_channel(folder / "gpupool-gpu.sock") as channel:
            call = channel.unary_unary("/v1beta1.DevicePlugin/PreStartContainer")
            with pytest.raises(grpc.aio.AioRpcError, match="PredecessorStillRunning"):
                await call(b"", timeout=30, wait_for_ready=True)

    asyncio.run(start_container())
