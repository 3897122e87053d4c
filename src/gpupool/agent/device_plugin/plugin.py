"""The device plugin protocol for one resource, and staying registered with the kubelet."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import grpc

from gpupool.agent.containers.kubelet import open_channel
from gpupool.agent.device_plugin.allocator import Allocator
from gpupool.agent.devices.delivery import Edits
from gpupool.agent.kubelet_api.generated import kubelet_pb2 as wire
from gpupool.agent.reporting import metrics
from gpupool.errors import GpupoolError
from gpupool.model.names import SHARE_RESOURCE
from gpupool.service import wait_at_most

log = logging.getLogger(__name__)
# A restarted kubelet fails the GPU pods that it admits before the plugin is back, so we look often.
POLL_S = 0.005
RETRY_S = 0.05
# While it is connected there is no hurry: its end closes the connection.
CONNECTED_POLL_S = 2
CONNECT_S = 10
# The kubelet gives up after 30 s, and then shows no reason.
BEFORE_START_S = 28

Context = grpc.aio.ServicerContext[Any, Any]


class DevicePlugin:
    def __init__(
        self,
        resource: str,
        plugin_dir: Path,
        allocator: Allocator,
        before_start: Callable[[Sequence[str]], Awaitable[None]],
        connection_changed: Callable[[], None],
    ) -> None:
        self._resource, self._allocator = resource, allocator
        self._before_start, self._connection_changed = before_start, connection_changed
        name = resource.removeprefix("nvidia.com/").removeprefix("gpupool.io/").replace("/", "-")
        self._socket = plugin_dir / f"gpupool-{name}.sock"
        self._kubelet_socket = plugin_dir / "kubelet.sock"
        self._options = wire.PluginOptions(
            pre_start_required=True, get_preferred_allocation_available=resource != SHARE_RESOURCE
        )
        self._health_by_id: dict[str, bool] = {}
        self._devices_changed = asyncio.Event()
        self.connected, self._disconnected = asyncio.Event(), asyncio.Event()

    def advertise(self, health_by_id: Mapping[str, bool]) -> None:
        if health_by_id != self._health_by_id:
            self._health_by_id = dict(health_by_id)
            self._devices_changed.set()

    @property
    def offers_devices(self) -> bool:
        return self.connected.is_set() and any(self._health_by_id.values())

    def register_again(self) -> None:
        log.warning("the kubelet has dropped %s, as when another plugin for it leaves", self._resource)
        self._socket.unlink(missing_ok=True)

    async def run(self) -> None:
        while True:
            self._socket.unlink(missing_ok=True)
            server = grpc.aio.server(handlers=[self._handlers()])
            server.add_insecure_port(f"unix:{self._socket}")
            await server.start()
            try:
                await self._stay_registered()
            finally:
                self._socket.unlink(missing_ok=True)
                await server.stop(grace=None)

    async def _stay_registered(self) -> None:
        """Returns when the socket is gone: a starting kubelet clears the folder."""
        last_error, register_at = None, 0.0
        while True:
            # In this order, as it clears before it listens. Sent to a cleared socket, it would dial for 10 s.
            awaited = not self.connected.is_set() and _is_listening(self._kubelet_socket)
            if not self._socket.exists():
                return
            if awaited and time.monotonic() >= register_at:
                try:
                    await self._register()
                    last_error, register_at = None, time.monotonic() + CONNECT_S
                except grpc.aio.AioRpcError as error:
                    if error.details() != last_error:
                        log.warning("registering %s with the kubelet: %s", self._resource, error.details())
                    last_error, register_at = error.details(), time.monotonic() + RETRY_S
            if self.connected.is_set():
                await wait_at_most(self._disconnected, CONNECTED_POLL_S)
            else:
                await asyncio.sleep(POLL_S)
            if self._disconnected.is_set():
                self._disconnected.clear()
                register_at = time.monotonic() + RETRY_S

    async def _register(self) -> None:
        registration = wire.Registration(
            version="v1beta1", endpoint=self._socket.name, resource_name=self._resource, options=self._options
        )
        async with open_channel(self._kubelet_socket) as channel:
            register: Any = channel.unary_unary("/v1beta1.Registration/Register")
            await register(registration.SerializeToString(), timeout=CONNECT_S)

    def _handlers(self) -> grpc.GenericRpcHandler:
        def unary(method: Callable[..., Any], request: Any) -> Any:
            return grpc.unary_unary_rpc_method_handler(method, request.FromString, _serialize)

        methods = {
            "GetDevicePluginOptions": unary(self._get_options, wire.Empty),
            "GetPreferredAllocation": unary(self._prefer, wire.PreferenceRequest),
            "Allocate": unary(self._allocate, wire.DeviceIdsByContainer),
            "PreStartContainer": unary(self._pre_start, wire.DeviceIds),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(
                self._list, wire.Empty.FromString, _serialize
            ),
        }
        return grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)

    async def _get_options(self, _request: wire.Empty, _context: Context) -> wire.PluginOptions:
        return self._options

    async def _list(self, _request: wire.Empty, _context: Context) -> AsyncIterator[wire.DeviceList]:
        log.info("the kubelet is connected for %s", self._resource)
        self._allocator.kubelet_connected()
        try:
            while True:
                self._devices_changed.clear()
                yield wire.DeviceList(
                    devices=[
                        wire.DeviceList.Device(id=device_id, health="Healthy" if healthy else "Unhealthy")
                        for device_id, healthy in self._health_by_id.items()
                    ]
                )
                self.connected.set()
                self._connection_changed()
                await self._devices_changed.wait()
        finally:
            self.connected.clear()
            self._disconnected.set()
            self._connection_changed()

    async def _prefer(self, request: wire.PreferenceRequest, _context: Context) -> wire.DeviceIdsByContainer:
        return wire.DeviceIdsByContainer(
            containers=[
                wire.DeviceIds(
                    ids=await self._allocator.preferred(self._resource, c.count, c.available, c.must_include)
                )
                for c in request.containers
            ]
        )

    async def _allocate(self, request: wire.DeviceIdsByContainer, context: Context) -> wire.Allocation:
        try:
            edits = [await self._allocator.allocate(self._resource, c.ids) for c in request.containers]
        except GpupoolError as error:
            log.error("%s", error)
            metrics.ALLOCATIONS.labels("refused").inc()
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        metrics.ALLOCATIONS.labels("served").inc(len(edits))
        return wire.Allocation(containers=map(_to_wire, edits))

    async def _pre_start(self, request: wire.DeviceIds, context: Context) -> wire.Empty:
        try:
            async with asyncio.timeout(BEFORE_START_S):
                await self._before_start(request.ids)
        except TimeoutError:
            reason = "PredecessorStillRunning: others still hold its memory. The kubelet will try again."
            await context.abort(grpc.StatusCode.UNAVAILABLE, reason)
        except GpupoolError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        return wire.Empty()


def _is_listening(path: Path) -> bool:
    """A dead kubelet leaves its socket's file behind."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        return probe.connect_ex(str(path)) == 0


def _serialize(message: Any) -> bytes:
    return bytes(message.SerializeToString())


def _to_wire(edits: Edits) -> wire.ContainerEdits:
    kinds = wire.ContainerEdits
    return wire.ContainerEdits(
        variables=edits.variables,
        mounts=[
            kinds.Mount(container_path=m.container_path, host_path=str(m.host_path), read_only=m.read_only)
            for m in edits.mounts
        ],
        device_nodes=[
            kinds.DeviceNode(container_path=path, host_path=str(source), permissions="rw")
            for path, source in edits.device_nodes.items()
        ],
        cdi_devices=[kinds.CdiDevice(name=name) for name in edits.cdi_devices],
    )
