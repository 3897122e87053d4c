"""What each workload's container was granted and used, hour by hour, over all its pods and cards."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpupool.history.gpu_hours import EVERY_SCRAPE
from gpupool.history.prometheus import Prometheus
from gpupool.history.promql import of_tenants, selector, together
from gpupool.history.span import HOUR_S, Span
from gpupool.model.sizes import MIB

COMPUTE_QUANTILE = 0.95
# An hour in which no pod has this many samples of a figure is no evidence of it.
LEAST_SAMPLES = 10
IDLE_BELOW_RATIO = 0.01
_TENANT = "uuid,namespace,pod,container"
_KIND = "workload,dialect,mode,role"
# A CronJob names each Job for the minute of its run, counted from 1970.
_CRON_RUN = "Job/(.+)-(2[89]|3[0-9])[0-9]{6}"


@dataclass(frozen=True, order=True)
class Subject:
    namespace: str
    workload: str  # Kind/name
    container: str


@dataclass
class Idleness:
    hours: int = 0
    hours_with_memory: int = 0
    gpu_hours: float = 0


@dataclass
class Profile:
    """The Grant is the latest. Use is of every hour; trouble and `card_hours` are under that Grant only.

    Of an elastic share, only the time in which it held its card counts.
    """

    dialect: str = ""
    role: str = ""
    whole: bool = False
    cards: int = 1
    card_memory_mib: int = 0
    memory_mib: int = 0
    compute_percent: int | None = None
    memory_hours: int = 0
    compute_hours: int = 0
    peak_memory_mib: float = 0
    busy_compute_percent: float = 0
    refused: bool = False
    throttled_ratio: float = 0
    card_hours: float = 0
    elastic: bool = False
    # Of the `compute_hours`.
    idle: Idleness = field(default_factory=Idleness)


@dataclass
class _Hour:
    labels: Mapping[str, str]
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def grant(self) -> tuple[int, int | None]:
        compute = self.figures.get("compute_granted")
        return round(self.figures["memory_granted"] / MIB), None if compute is None else round(100 * compute)


async def read_profiles(
    prometheus: Prometheus, end_s: float, length_s: int, labels: Mapping[str, str], namespace: str | None
) -> dict[Subject, Profile]:
    span = Span(end_s, min(HOUR_S, length_s), max(1, length_s // HOUR_S))
    hours: defaultdict[Subject, dict[float, _Hour]] = defaultdict(dict)
    for query in _queries(span, labels):
        async for series in span.sweep(prometheus, query):
            label = defaultdict(str, series.labels)
            if label["workload"] and namespace in (None, label["namespace"]):
                own = hours[Subject(label["namespace"], label["workload"], label["container"])]
                for time_s, value in series.points:
                    figures = own.setdefault(time_s, _Hour(label)).figures
                    figures[label["measure"]] = max(value, figures.get(label["measure"], value))
    return {subject: _profile([own[each] for each in sorted(own)]) for subject, own in hours.items()}


def _profile(hours: list[_Hour]) -> Profile:
    profile, grant = Profile(), None
    for hour in hours:
        figure = defaultdict(float, hour.figures)
        elastic = "held_samples" in figure
        held_samples = figure.get("held_samples", LEAST_SAMPLES)
        profile.memory_hours += min(figure["memory_samples"], held_samples) >= LEAST_SAMPLES
        if min(figure["compute_samples"], held_samples) >= LEAST_SAMPLES:
            profile.compute_hours += 1
            _note_if_idle(profile.idle, figure)
        # A percentile would be thinned by the time in which an elastic share held nothing.
        busy_ratio = figure["compute_peak" if elastic else "compute_busy"]
        profile.peak_memory_mib = max(profile.peak_memory_mib, figure["memory_peak"] / MIB)
        profile.busy_compute_percent = max(profile.busy_compute_percent, 100 * busy_ratio)
        if not figure["memory_granted"]:
            continue
        # The hour of a rollout holds the old pods' trouble too.
        rolling_out = grant is not None and hour.grant != grant
        if grant and rolling_out:
            _forget_if_raised(profile, grant, hour.grant)
        if hour.grant != grant:
            profile.memory_mib, profile.compute_percent = grant = hour.grant
            profile.refused, profile.throttled_ratio, profile.card_hours = False, 0, 0
        profile.dialect, profile.role = hour.labels["dialect"], hour.labels["role"]
        profile.whole, profile.cards = hour.labels["mode"] == "whole", round(figure["cards"]) or 1
        profile.card_memory_mib = round(-figure["negated_card_memory"] / MIB)
        profile.card_hours += figure["card_hours"] - figure["released_card_hours"]
        profile.elastic = elastic
        if not rolling_out:
            profile.refused |= figure["refused"] > 0
            profile.throttled_ratio = max(profile.throttled_ratio, figure["throttled"])
    return profile


def _note_if_idle(idle: Idleness, figure: Mapping[str, float]) -> None:
    if figure["compute_peak"] < IDLE_BELOW_RATIO:
        idle.hours += 1
        idle.hours_with_memory += figure["memory_peak"] > 0
        memory_part = figure["memory_granted"] / (-figure["negated_card_memory"] or math.inf)
        idle.gpu_hours += figure["card_hours"] * max(memory_part, figure["compute_granted"])


def _forget_if_raised(profile: Profile, old: tuple[int, int | None], new: tuple[int, int | None]) -> None:
    """Hours under a lower limit do not show what the container needs, and would advise undoing the raise."""
    if new[0] > old[0]:  # short of memory, it may not have done its usual work either
        profile.memory_hours = profile.compute_hours = 0
    elif (new[1] or 0) > (old[1] or 0):
        profile.compute_hours = 0
    if not profile.compute_hours:
        profile.idle = Idleness()


def _queries(span: Span, labels: Mapping[str, str]) -> tuple[str, str]:
    def samples(name: str) -> str:
        return f"{selector(f'gpupool_container_{name}', **labels)}[{span.lookback}]"

    def of_card(function: str, metric: str) -> str:
        return f"{function}({selector(metric, **labels)}[{span.lookback}])"

    scrapes = of_tenants(f"count_over_time({samples('info')})")
    scrapes = f'label_replace({scrapes},"workload","CronJob/$1","workload","{_CRON_RUN}")'
    # topk, since a name that is used again within the hour may stand for another kind of request.
    info = f"topk by({_TENANT})(1,group by({_TENANT},{_KIND})({scrapes}))"
    measures = {
        "memory_peak": f"max_over_time({samples('memory_used_bytes')})",
        "memory_samples": f"count_over_time({samples('memory_used_bytes')})",
        "memory_granted": f"last_over_time({samples('memory_granted_bytes')})+0",
        "compute_busy": f"quantile_over_time({COMPUTE_QUANTILE},{samples('compute_used_ratio')})",
        "compute_peak": f"max_over_time({samples('compute_used_ratio')})",
        "held_samples": f"sum_over_time({samples('holding')})",
        "compute_samples": f"count_over_time({samples('compute_used_ratio')})",
        "compute_granted": f"last_over_time({samples('compute_granted_ratio')})+0",
        "refused": f"max_over_time({samples('refused_allocations_total')})",
        "throttled": f"rate({samples('throttled_seconds_total')})",
    }
    by_subject = f"by(measure,namespace,container,{_KIND})"
    by_tenant = f"max by(measure,{_TENANT})({of_tenants(together(measures))})"
    card_memory = f"max by(uuid)({of_card('max_over_time', 'gpupool_card_memory_total_bytes')})"
    card_scrapes = f"sum by(uuid)({of_card('count_over_time', EVERY_SCRAPE)})"
    holding = of_tenants(f"avg_over_time({samples('holding')})")
    released = f"{scrapes}*on({_TENANT}) group_left()(1-max by({_TENANT})({holding}))"
    shape = {
        "cards": f"count without(uuid)({info})",
        # Negated, so that the maximum is the smallest card.
        "negated_card_memory": f"-{info}*on(uuid) group_left() {card_memory}",
        "card_hours": f"sum {by_subject}({scrapes}/on(uuid) group_left() {card_scrapes})",
        "released_card_hours": f"sum {by_subject}({released}/on(uuid) group_left() {card_scrapes})",
    }
    return (
        f"max {by_subject}({by_tenant}*on({_TENANT}) group_left({_KIND}) {info})",
        f"max {by_subject}({together(shape)})",
    )
