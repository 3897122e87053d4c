"""Stands in for other stacks' device plugins on a node with one card: `python other_plugin.py UUID`.

It serves four time-sliced replicas as NVIDIA's does, and a token for each GiB as Alibaba's does.
"""

import asyncio
import sys

import grpc

from gpupool.agent.kubelet_api.generated import kubelet_pb2 as wire

FOLDER = "/var/lib/kubelet/device-plugins"


async def serve(resource, socket, ids, uuid):
    async def options(_request, _context):
        return b""

    async def devices(_request, _context):
        listed = [wire.DeviceList.Device(id=each, health="Healthy") for each in ids]
        yield wire.DeviceList(devices=listed).SerializeToString()
        await asyncio.Future()

    async def allocate(_request, _context):
        edits = wire.ContainerEdits(
            cdi_devices=[wire.ContainerEdits.CdiDevice(name=f"nvidia.com/gpu={uuid}")]
        )
        return wire.Allocation(containers=[edits]).SerializeToString()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(options),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(devices),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix:{FOLDER}/{socket}")
    await server.start()
    registration = wire.Registration(version="v1beta1", endpoint=socket, resource_name=resource)
    authority = [("grpc.default_authority", "localhost")]
    async with grpc.aio.insecure_channel(f"unix:{FOLDER}/kubelet.sock", authority) as channel:
        await channel.unary_unary("/v1beta1.Registration/Register")(registration.SerializeToString())
    await server.wait_for_termination()


async def main(uuid):
    await asyncio.gather(
        serve("nvidia.com/gpu", "nvidia-gpu.sock", [f"{uuid}::{n}" for n in range(4)], uuid),
        serve("aliyun.com/gpu-mem", "aliyungpushare.sock", [f"{uuid}-_-{n}" for n in range(14)], uuid),
    )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
