"""Two ways to ask a node's agent what is in use: directly from a pod, or through the API server."""

from collections.abc import Awaitable, Callable

import aiohttp
import msgspec
from yarl import URL

from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient
from gpupool.kube.objects import Object, Part
from gpupool.model import stored
from gpupool.model.usage import CardUsage, NodeUsage, TenantUsage, UnaccountedUse

AGENT_PORT = 9400
# 16 cards with 100 tenants each take a third of this.
MAX_USAGE_BYTES = 1 << 20
# Beyond any true figure, and small enough for any sum of them to be drawn.
LARGEST_FIGURE = 1 << 64


class _Spec(Part, frozen=True):
    node_name: str = ""


class _Status(Part, frozen=True):
    pod_ip: str = msgspec.field(default="", name="podIP")


class AgentPod(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


# Raises GpupoolError. The caller bounds the time.
ReadUsage = Callable[[AgentPod], Awaitable[NodeUsage]]


def through_api_server(api: ApiClient) -> ReadUsage:
    """Needs the right to get pods/proxy in gpupool's namespace."""

    async def read(agent: AgentPod) -> NodeUsage:
        pod = f"/api/v1/namespaces/{agent.metadata.namespace}/pods/{agent.metadata.name}"
        try:
            body = await api.get(f"{pod}:{AGENT_PORT}/proxy/usage", msgspec.Raw)
        except (msgspec.DecodeError, RecursionError) as error:
            raise GpupoolError(f"its answer is not JSON: {error}") from error
        return _decoded(bytes(body))

    return read


def directly(session: aiohttp.ClientSession, port: int = AGENT_PORT) -> ReadUsage:
    async def read(agent: AgentPod) -> NodeUsage:
        body = bytearray()
        try:
            url = URL.build(scheme="http", host=agent.status.pod_ip, port=port, path="/usage")
            async with session.get(url, allow_redirects=False, raise_for_status=True) as response:
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_USAGE_BYTES:
                        raise GpupoolError(f"its answer is over {MAX_USAGE_BYTES} bytes")
        except (aiohttp.ClientError, ValueError) as error:
            raise GpupoolError(str(error)) from error
        return _decoded(bytes(body))

    return read


def _decoded(body: bytes) -> NodeUsage:
    """One node's nonsense must not spoil the sums and pages of the whole pool."""
    usage = stored.decode(body, NodeUsage)
    for card in usage.cards:
        figures = [card.power_watts, card.temperature_celsius and abs(card.temperature_celsius)]
        uses: list[CardUsage | TenantUsage | UnaccountedUse] = [card, *card.tenants, *card.unaccounted]
        for use in uses:
            figures += (use.memory_used_mib, use.compute_used_percent)
        for tenant in card.tenants:
            figures += (tenant.throttled_s, tenant.refused_allocations)
        if not all(0 <= figure <= LARGEST_FIGURE for figure in figures if figure):
            raise GpupoolError(f"it gives an impossible figure for {card.uuid}")
    return usage
