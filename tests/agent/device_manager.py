"""Stands in for the kubelet's device manager, with the habits that a plugin must live with."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from gpupool.agent.kubelet_api.generated import kubelet_pb2 as wire


class DeviceManager:
    def __init__(self, folder):
        self._folder, self._server, self._channels = folder, None, []
        self.healthy = {}
        # Each registration's resource, and whether its socket was there to be dialled.
        self.registrations = []
        self.lists_devices = True

    def start(self):
        """It clears every socket from the folder, and only then listens."""
        for path in self._folder.iterdir():
            if path.is_socket():
                path.unlink()
        methods = {
            "Register": grpc.unary_unary_rpc_method_handler(self._register, wire.Registration.FromString)
        }
        handlers = [grpc.method_handlers_generic_handler("v1beta1.Registration", methods)]
        self._server = grpc.server(ThreadPoolExecutor(4), handlers)
        self._server.add_insecure_port(f"unix:{self._folder}/kubelet.sock")
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop(None).wait()
        while self._channels:
            self._channels.pop().close()
        self._server, self.healthy = None, {}

    def lose_to_a_plugin_that_then_leaves(self, resource):
        """The first plugin's stream stays open, and the resource is left with no healthy device."""
        self.healthy[resource] = []

    async def offered(self):
        return {resource: ids for resource, ids in self.healthy.items() if ids}

    def _register(self, registration, context):
        socket = self._folder / registration.endpoint
        self.registrations.append((registration.resource_name, socket.is_socket()))
        if not socket.is_socket():
            context.abort(grpc.StatusCode.UNKNOWN, "the real one dials for 10 s before it says so")
        if self.lists_devices:
            channel = grpc.insecure_channel(f"unix:{socket}", [("grpc.use_local_subchannel_pool", 1)])
            self._channels.append(channel)
            threading.Thread(target=self._watch, args=(registration.resource_name, channel)).start()
        return b""

    def _watch(self, resource, channel):
        with suppress(grpc.RpcError, ValueError):
            for listed in channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b""):
                devices = wire.DeviceList.FromString(listed).devices
                self.healthy[resource] = [each.id for each in devices if each.health == "Healthy"]
