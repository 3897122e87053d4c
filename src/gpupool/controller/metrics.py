"""What the controller serves at /metrics."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from aiohttp import web
from msgspec.structs import astuple
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from gpupool.bringup.metrics import STAGES
from gpupool.controller.placing.pool import Pool
from gpupool.controller.placing.waiting import WaitingRoom
from gpupool.kube.pods import Pod
from gpupool.model.enforcement import LinkState
from gpupool.model.quota import CARD
from gpupool.model.sizes import MIB
from gpupool.picture.applicants import Unbound
from gpupool.scheduling.quotas import GRANTED
from gpupool.scheduling.refusals.refusal import CODES

# Of the pods that have waited longest, this many get a series each.
MAX_PENDING_SERIES = 1000
_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

_CONTROLLER_CODES = (
    *("NotAdmitted", "UnreadableRequest", "QuotaExceeded", "WaitingForVictims"),
    *("PodGroupMissing", "GangIncomplete", "GangDoesNotFit", "GangStarting", "GangMemberBlocked"),
)

_REGISTRY = CollectorRegistry()
ProcessCollector(registry=_REGISTRY)
REFUSALS = Counter("gpupool_refusals", "Attempts to place a pod that failed.", ["reason"], registry=_REGISTRY)
REPRICINGS = Counter("gpupool_repricings", "Times that prices were learned.", ["result"], registry=_REGISTRY)
PLACEMENT = Histogram(
    "gpupool_placement_duration_seconds",
    "Time to place or refuse a pod.",
    buckets=_BUCKETS_S,
    registry=_REGISTRY,
)
BINDING = Histogram(
    "gpupool_binding_duration_seconds", "Time to bind a placed pod.", buckets=_BUCKETS_S, registry=_REGISTRY
)
PREEMPTION = Histogram(
    "gpupool_preemption_duration_seconds", "Time to choose victims.", buckets=_BUCKETS_S, registry=_REGISTRY
)
EVICTIONS = Counter("gpupool_evictions", "Pods that gpupool has evicted.", ["reason"], registry=_REGISTRY)
# A series that first appears at 1 shows no increase.
for _reason in (*CODES, *_CONTROLLER_CODES):
    REFUSALS.labels(_reason)
for _reason in (
    "Preempted",
    "Reclaimed",
    "GangBroken",
    "OverGrantEvicted",
    "ElasticEvicted",
    "RemoteCardsLost",
):
    EVICTIONS.labels(_reason)
for _result in ("ok", "failed"):
    REPRICINGS.labels(_result)


class _Leading(Collector):
    """What only the leader knows."""

    def __init__(self) -> None:
        self.term: tuple[Pool, WaitingRoom] | None = None
        self.remote_tenants: Callable[[], list[Pod]] = list

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily(
            "gpupool_leader", "Whether this controller places pods.", self.term is not None
        )
        if self.term:
            yield _node_cards(self.term[0])
            yield _cordoned(self.term[0])
            yield from _quotas(self.term[0])
            yield from _pending(*self.term)
            yield _links(self.remote_tenants())


_LEADING = _Leading()
_REGISTRY.register(_LEADING)
_REGISTRY.register(STAGES)


@contextmanager
def leading(
    pool: Pool, waiting: WaitingRoom, remote_tenants: Callable[[], list[Pod]] = list
) -> Iterator[None]:
    _LEADING.term, _LEADING.remote_tenants = (pool, waiting), remote_tenants
    try:
        yield
    finally:
        _LEADING.term, _LEADING.remote_tenants = None, list


async def scrape(_: web.Request) -> web.Response:
    return web.Response(body=generate_latest(_REGISTRY), headers={"Content-Type": CONTENT_TYPE_LATEST})


def _node_cards(pool: Pool) -> GaugeMetricFamily:
    cards = GaugeMetricFamily("gpupool_node_cards", "Cards in a GpuNode, live or not.", labels=["node"])
    for node in pool.ledger.nodes():
        cards.add_metric([node], len(pool.ledger.cards(node)))
    return cards


def _cordoned(pool: Pool) -> GaugeMetricFamily:
    cards = GaugeMetricFamily(
        "gpupool_card_cordoned", "1 for a cordoned card.", labels=["node", "gpu", "uuid"]
    )
    for node in pool.ledger.nodes():
        for card in (card for card in pool.ledger.cards(node) if card.cordoned):
            cards.add_metric([node, str(card.index), card.uuid], 1)
    return cards


def _links(tenants: list[Pod]) -> GaugeMetricFamily:
    meaning = "1 for the state of the tunnel of a pod with remote cards."
    links = GaugeMetricFamily("gpupool_remote_link", meaning, labels=["namespace", "pod", "state"])
    for pod in (pod for pod in tenants if not pod.is_winding_up):
        for state in LinkState:
            links.add_metric([pod.metadata.namespace, pod.metadata.name, state], state is pod.link_state)
    return links


def _quotas(pool: Pool) -> Iterator[GaugeMetricFamily]:
    labels, quotas = ["namespace", "quota", "model", "figure"], pool.books.quotas
    meaning = "of a GpuQuota; the figure is used, guarantee or ceiling."
    families = (
        (GaugeMetricFamily("gpupool_quota_cards", f"Cards {meaning}", labels=labels), 1 / CARD),
        (GaugeMetricFamily("gpupool_quota_memory_bytes", f"GPU memory {meaning}", labels=labels), MIB),
        (GaugeMetricFamily("gpupool_quota_compute_ratio", f"Compute {meaning}", labels=labels), 1 / 100),
    )
    for quota in (quota for namespace in quotas.namespaces for quota in quotas.of(namespace)):
        figures = {
            "used": quotas.used(quota, GRANTED),
            "guarantee": quota.guarantee,
            "ceiling": quota.ceiling,
        }
        for figure, amounts in figures.items():
            for (family, unit), amount in zip(families, astuple(amounts) if amounts else (), strict=False):
                if amount is not None:
                    family.add_metric(
                        [quota.namespace, quota.name, quota.model or "", figure], round(amount * unit, 6)
                    )
    yield from (family for family, _ in families)


def _pending(pool: Pool, waiting: WaitingRoom) -> Iterator[GaugeMetricFamily]:
    def reason_of(uid: str, pod: Unbound) -> str:
        return "SchedulingGated" if pod.gated else waiting.reason(uid) or "KubeScheduler"

    ledger = pool.ledger
    makes = [ledger.make(node) for node in ledger.nodes()]
    card_mib = sum(make.total_mib for make in makes) / sum(make.card_count for make in makes) if makes else 1
    pending = [
        (pod, reason_of(uid, pod)) for uid, pod in pool.unbound.items() if uid not in pool.reservations
    ]
    pending.sort(key=lambda each: each[0].claim.created)

    pods = GaugeMetricFamily("gpupool_pending_pods", "GPU pods with no node.", labels=["namespace", "reason"])
    for labels, count in Tally((pod.claim.namespace, reason) for pod, reason in pending).items():
        pods.add_metric(labels, count)
    asked: dict[str, float] = {}
    for pod, _ in pending:
        taken = sum(container.cards_taken(card_mib) for container in pod.claim.request.staying)
        asked[pod.claim.namespace] = asked.get(pod.claim.namespace, 0) + taken
    cards = GaugeMetricFamily("gpupool_pending_cards", "Cards that they ask for.", labels=["namespace"])
    for namespace, taken in asked.items():
        cards.add_metric([namespace], taken)
    since = GaugeMetricFamily(
        "gpupool_pending_pod_since_timestamp_seconds",
        "When a GPU pod with no node was created.",
        labels=["namespace", "pod", "reason"],
    )
    for pod, reason in pending[:MAX_PENDING_SERIES]:
        created = pod.claim.created
        created_at = datetime.fromisoformat(created).timestamp() if created else time.time()
        since.add_metric([pod.claim.namespace, pod.claim.name, reason], created_at)
    yield from (pods, cards, since)
