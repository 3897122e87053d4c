"""What the kubelet knows of its pods. The API server's view lags, and confuses pods of one name."""

import asyncio
import ssl
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import grpc

from gpupool.agent.kubelet_api.generated import kubelet_pb2 as wire
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.credentials import Credentials, https_address
from gpupool.kube.objects import ObjectList
from gpupool.kube.pods import Pod

TIMEOUT_S = 5
MAX_LIST_BYTES = 16 * 1024 * 1024
SOURCE_ANNOTATION = "kubernetes.io/config.source"

# For each active pod, by namespace and name: the device IDs of each container and resource.
Holdings = dict[tuple[str, str], dict[tuple[str, str], list[str]]]


@dataclass(frozen=True)
class KubeletView:
    pods: list[Pod]
    holdings: Holdings

    @property
    def has_api_pods(self) -> bool:
        """The agent's own is one. In the first list after its start, the kubelet admits pods as if those that
        have ended still held their devices, so a pod bound before then may be failed."""
        return any(pod.metadata.annotations.get(SOURCE_ANNOTATION) == "api" for pod in self.pods)


def kubelet_credentials(service_account: Credentials, node_ip: str, port: int) -> Credentials:
    # Most kubelets sign their own certificate, and the connection does not leave the node.
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return replace(service_account, server=https_address(node_ip, port), tls=tls)


class Kubelet:
    def __init__(self, client: ApiClient, kubelet_dir: Path) -> None:
        self._client = client
        self._socket = kubelet_dir / "pod-resources" / "kubelet.sock"

    async def view(self) -> KubeletView:
        return KubeletView(*await asyncio.gather(self.pods(), self.holdings()))

    async def pods(self) -> list[Pod]:
        return (await self._client.get("/pods", ObjectList[Pod])).items or []

    async def holdings(self) -> Holdings:
        holdings: Holdings = {}
        for pod in wire.PodResourcesList.FromString(await self._ask("List")).pods:
            held = holdings.setdefault((pod.namespace, pod.name), {})
            for container in pod.containers:
                for devices in container.devices:
                    held.setdefault((container.name, devices.resource_name), []).extend(devices.ids)
        return holdings

    async def offered(self) -> dict[str, list[str]]:
        """The healthy device IDs of each resource. There are none from the moment that its plugin leaves."""
        offered: dict[str, list[str]] = {}
        for devices in wire.AllocatableResources.FromString(
            await self._ask("GetAllocatableResources")
        ).devices:
            offered.setdefault(devices.resource_name, []).extend(devices.ids)
        return offered

    async def _ask(self, method: str) -> bytes:
        options = [("grpc.max_receive_message_length", MAX_LIST_BYTES)]
        async with open_channel(self._socket, options) as channel:
            call: Any = channel.unary_unary(f"/v1.PodResourcesLister/{method}")
            try:
                return bytes(await call(b"", timeout=TIMEOUT_S))
            except grpc.aio.AioRpcError as error:
                raise ApiError(None, f"no answer from {self._socket}: {error.details()}") from error


def open_channel(socket: Path, options: list[tuple[str, int]] | None = None) -> grpc.aio.Channel:
    # Channels otherwise share a connection, and with it the backoff from when the kubelet was down.
    own = [("grpc.use_local_subchannel_pool", 1), ("grpc.default_authority", "localhost")]
    return grpc.aio.insecure_channel(f"unix:{socket}", [*own, *(options or [])])
