"""Sums GPU-hours without knowing the scrape interval, or how many targets report each card.

In each bucket, a figure is averaged over all scrapes of its card, from whichever target; a scrape in which
the container is absent counts as zero. That mean is weighed by the time for which the card was watched.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import msgspec

from gpupool.history.prometheus import Prometheus
from gpupool.history.promql import of_tenants, selector, together
from gpupool.history.span import HOUR_S, Span
from gpupool.model.enforcement import ElasticState

GIB = 1024**3
# A moment is watched if the card was scraped within this time both before and after it.
BRIDGED_S = 300
PROBES_PER_BUCKET = 20
EVERY_SCRAPE = "gpupool_card_healthy"
HOLDING = "gpupool_container_holding"


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """A used figure is None where it was never known.

    An elastic share counts as granted only while it holds its card.
    """

    namespace: str
    model: str
    granted_gpu_hours: float
    used_gpu_hours: float | None
    # Of the granted hours in which use is known.
    used_percent: float | None
    # The granted hours in which it is not.
    unmeasured_gpu_hours: float
    granted_memory_gib_hours: float
    used_memory_gib_hours: float | None
    unmeasured_memory_gib_hours: float
    # What elastic shares would have added, had they been reserved.
    released_gpu_hours: float
    # The time of each elastic share on each card, whatever its size.
    active_hours: float
    idle_hours: float
    parked_hours: float
    waiting_hours: float

    @classmethod
    def of(cls, namespace: str, model: str, hours: Mapping[str, float]) -> Self:
        granted, measured, used = hours.get("granted", 0), hours.get("measured", 0), hours.get("used")
        memory_granted = hours.get("memory_granted", 0)
        return cls(
            namespace=namespace,
            model=model,
            granted_gpu_hours=round(granted, 4),
            used_gpu_hours=_rounded(used),
            used_percent=round(100 * used / measured, 1) if used is not None and measured else None,
            unmeasured_gpu_hours=round(max(0.0, granted - measured), 4),
            granted_memory_gib_hours=round(memory_granted / GIB, 4),
            used_memory_gib_hours=_rounded(hours.get("memory_used"), GIB),
            unmeasured_memory_gib_hours=round(
                max(0.0, memory_granted - hours.get("memory_measured", 0)) / GIB, 4
            ),
            released_gpu_hours=round(hours.get("released", 0), 4),
            **{f"{state}_hours": round(hours.get(state, 0), 4) for state in ElasticState},
        )


class UnaccountedHours(msgspec.Struct, frozen=True, kw_only=True):
    cause: str
    model: str
    used_gpu_hours: float | None
    used_memory_gib_hours: float | None


@dataclass
class Watched:
    """When the cards of one model on one node were scraped."""

    first_s: float = math.inf
    last_s: float = 0
    cards: int = 0
    card_s: float = 0
    _first_card_s: float = 0
    _last_card_s: float = 0

    def add(self, time_s: float, card_s: float, bucket_s: float) -> None:
        if time_s < self.first_s:
            self.first_s, self._first_card_s = time_s, card_s
        self.last_s, self._last_card_s = time_s, card_s
        self.cards = max(self.cards, math.ceil(card_s / bucket_s - 1e-6))
        self.card_s += card_s

    def missed_card_s(self, bucket_s: float) -> float:
        """Between the first bucket and the last. Outside them, the node may just not have existed."""
        if self.first_s == self.last_s:
            return 0
        inner_card_s = self.card_s - self._first_card_s - self._last_card_s
        return max(0, self.cards * (self.last_s - self.first_s - bucket_s) - inner_card_s)


@dataclass
class Sums:
    """The inner dictionaries hold each measure's integral, in its own unit times hours."""

    span: Span
    tenants: defaultdict[tuple[str, str], dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    strangers: defaultdict[tuple[str, str], dict[str, float]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    watched: defaultdict[tuple[str, str], Watched] = field(default_factory=lambda: defaultdict(Watched))

    def usage(self) -> list[Usage]:
        rows = [Usage.of(namespace, model, hours) for (namespace, model), hours in self.tenants.items()]
        return sorted(rows, key=lambda row: (-row.granted_gpu_hours, row.namespace, row.model))

    def total(self) -> Usage:
        total: Counter[str] = Counter()
        for hours in self.tenants.values():
            total.update(hours)
        return Usage.of("", "", total)

    def unaccounted(self) -> list[UnaccountedHours]:
        return [
            UnaccountedHours(
                cause=cause,
                model=model,
                used_gpu_hours=_rounded(hours.get("stranger_used")),
                used_memory_gib_hours=_rounded(hours.get("stranger_memory"), GIB),
            )
            for (cause, model), hours in sorted(self.strangers.items())
        ]


async def sum_hours(
    prometheus: Prometheus, end_s: float, length_s: int, labels: Mapping[str, str], namespace: str | None
) -> Sums:
    count = max(1, length_s // BRIDGED_S)
    probe_ms = round(1000 * length_s / count / PROBES_PER_BUCKET)
    sums = Sums(Span(end_s, probe_ms * PROBES_PER_BUCKET / 1000, count))
    async for series in sums.span.sweep(prometheus, _query(sums.span, probe_ms, labels)):
        label = defaultdict(str, series.labels)
        measure = label["state"] if label["measure"] == "state" else label["measure"]
        if measure == "cards":
            for time_s, card_s in series.points:
                sums.watched[label["node"], label["model"]].add(time_s, card_s, sums.span.bucket_s)
        elif namespace in (None, label["namespace"]):
            rows, name = (sums.strangers, "cause") if label["cause"] else (sums.tenants, "namespace")
            hours = rows[label[name], label["model"]]
            hours[measure] = hours.get(measure, 0) + sum(value for _, value in series.points) / HOUR_S
    return sums


def _query(span: Span, probe_ms: int, labels: Mapping[str, str]) -> str:
    def over(function: str, metric: str) -> str:
        return f"{function}_over_time({selector(metric, **labels)}[{span.lookback}])"

    near = f"{selector(EVERY_SCRAPE, **labels)}[{BRIDGED_S}s]"
    before = f"group by(uuid)(last_over_time({near}))"
    after = f"group by(uuid)(last_over_time({near} offset -{BRIDGED_S}s))"
    watched_s = f"count_over_time(({before} and {after})[{span.lookback}:{probe_ms}ms])*{probe_ms / 1000}"
    scrapes = over("count", EVERY_SCRAPE)
    ratio, used = "gpupool_container_card_ratio", "gpupool_container_compute_used_ratio"
    memory_granted, memory_used = (f"gpupool_container_memory_{side}_bytes" for side in ("granted", "used"))
    grants = {
        "granted": over("sum", ratio),
        "measured": f"{over('avg', ratio)}*{over('count', used)}",
        "memory_granted": over("sum", memory_granted),
        "memory_measured": f"{over('avg', memory_granted)}*{over('count', memory_used)}",
    }
    # The part of the time for which each container held its card: all of it, unless it is elastic.
    held = f"({over('avg', HOLDING)} or {over('present', ratio)})"
    measures = {
        "used": over("sum", used),
        "memory_used": over("sum", memory_used),
        "released": f"(1-{over('avg', HOLDING)})*{over('sum', ratio)}",
        "state": over("sum", "gpupool_container_state"),
        "stranger_used": over("sum", "gpupool_unaccounted_compute_used_ratio"),
        "stranger_memory": over("sum", "gpupool_unaccounted_memory_used_bytes"),
    }
    everything = f"({together(grants)}*ignoring(measure) group_left(){held} or {together(measures)})"
    by_card = (
        f"sum by(measure,uuid,model,namespace,cause,state)({of_tenants(everything)})"
        f" or sum by(measure,uuid,model,node)({together({'cards': scrapes})})"
    )
    seconds_per_scrape = f"{watched_s}/sum by(uuid)({scrapes})"
    return f"sum without(uuid)(({by_card})*on(uuid) group_left()({seconds_per_scrape}))"


def _rounded(value: float | None, unit: int = 1) -> float | None:
    return None if value is None else round(value / unit, 4)
