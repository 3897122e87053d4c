"""What the agent serves at /metrics."""

from collections.abc import Iterable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Counter, Gauge, generate_latest

from gpupool.model.card import Card
from gpupool.model.sizes import MIB

ALLOCATIONS = Counter("gpupool_container_admissions", "Containers that the kubelet asked about.", ["result"])
_HEALTHY = Gauge("gpupool_card_healthy", "Whether the card takes new tenants.", ["uuid", "model"])
_GRANTABLE = Gauge("gpupool_card_grantable_memory_bytes", "Memory that can be granted.", ["uuid", "model"])


def observe(cards: Iterable[Card]) -> None:
    for card in cards:
        _HEALTHY.labels(card.uuid, card.model).set(card.healthy)
        _GRANTABLE.labels(card.uuid, card.model).set(card.grantable_mib * MIB)


async def scrape(_: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})
