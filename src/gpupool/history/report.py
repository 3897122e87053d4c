"""The JSON of `gpupool report`. Fields may be added, and never change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

import msgspec

from gpupool.errors import GpupoolError
from gpupool.history.gpu_hours import BRIDGED_S, Sums, UnaccountedHours, Usage, sum_hours
from gpupool.history.idle_shares import IdleShare, find_idle_shares
from gpupool.history.profiles import read_profiles
from gpupool.history.prometheus import Prometheus
from gpupool.history.right_sizes import METHOD, RightSize, suggest
from gpupool.history.span import HOUR_S, format_duration
from gpupool.model.sizes import count_of, some_of


class Question(msgspec.Struct, frozen=True, kw_only=True):
    length_s: int
    until: datetime | None = None
    namespace: str | None = None
    labels: Mapping[str, str] = {}
    least_hours: int = 12


class HoursReport(msgspec.Struct, frozen=True, kw_only=True):
    since: datetime
    until: datetime
    # The part of that time for which Prometheus has data, to within five minutes.
    data_since: datetime
    data_until: datetime
    # By model, for the whole pool: the hours for which cards were scraped, granted or not.
    pool_gpu_hours: dict[str, float]
    # Card-hours in gaps between scrapes. They are in no other figure.
    unobserved_gpu_hours: float
    usage: list[Usage]
    total: Usage
    unaccounted: list[UnaccountedHours]
    right_sizes: list[RightSize]
    idle_shares: list[IdleShare]
    method: str = METHOD
    notes: list[str]


async def build_report(prometheus: Prometheus, question: Question) -> HoursReport:
    end_s = int((question.until or datetime.now(UTC)).timestamp())
    scope = (end_s, question.length_s, question.labels, question.namespace)
    sums = await sum_hours(prometheus, *scope)
    if not sums.watched:
        raise GpupoolError(
            f"Prometheus at {prometheus.name} has no series of gpupool's agents in those "
            f"{format_duration(question.length_s)}{' with these labels' if question.labels else ''}. "
            f"It must scrape them at least every {format_duration(BRIDGED_S)}: "
            "see docs/reference/monitoring.md."
        )
    profiles = await read_profiles(prometheus, *scope)
    suggestions, thin = suggest(profiles, question.least_hours)
    first_s = min(each.first_s for each in sums.watched.values()) - sums.span.bucket_s
    last_s = max(each.last_s for each in sums.watched.values())
    pool_s: defaultdict[str, float] = defaultdict(float)
    missed_s: defaultdict[str, float] = defaultdict(float)
    for (node, model), watched in sums.watched.items():
        pool_s[model] += watched.card_s
        missed_s[node] += watched.missed_card_s(sums.span.bucket_s)
    notes = [*_notes_on_ends(sums, first_s, last_s), *_notes_on_gaps(missed_s)]
    if unmeasured := round(sums.total().unmeasured_gpu_hours, 2):
        notes.append(
            f"Use is unknown in {unmeasured:,.2f} granted GPU-hours, which the used figures leave out."
        )
    if thin:
        notes.append(
            f"Too little data to size {count_of(thin, 'container')}: "
            f"that takes {count_of(question.least_hours, 'hour')} of measured use."
        )
    notes += (f"Prometheus warns: {warning}" for warning in sorted(prometheus.warnings))
    return HoursReport(
        since=_moment(sums.span.start_s),
        until=_moment(end_s),
        data_since=_moment(first_s),
        data_until=_moment(last_s),
        pool_gpu_hours={model: round(card_s / HOUR_S, 4) for model, card_s in sorted(pool_s.items())},
        unobserved_gpu_hours=round(sum(missed_s.values()) / HOUR_S, 4),
        usage=sums.usage(),
        total=sums.total(),
        unaccounted=sums.unaccounted(),
        right_sizes=suggestions,
        idle_shares=find_idle_shares(profiles, question.least_hours),
        notes=notes,
    )


def format_moment(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def _moment(time_s: float) -> datetime:
    return datetime.fromtimestamp(round(time_s), UTC)


def _notes_on_ends(sums: Sums, first_s: float, last_s: float) -> Iterator[str]:
    span = sums.span
    if first_s - span.start_s > span.bucket_s / 2:
        yield (
            f"The data begin at {format_moment(_moment(first_s))}, so this covers at most "
            f"{format_duration(span.end_s - first_s)} of the {format_duration(span.end_s - span.start_s)} "
            "asked for. Prometheus's retention is shorter, or it began to scrape then."
        )
    if span.end_s - last_s > span.bucket_s * 1.5:
        yield f"The data end at {format_moment(_moment(last_s))}. Nothing after that is counted."
    early_s = last_s - BRIDGED_S - span.bucket_s
    if gone := sorted({node for (node, _), watched in sums.watched.items() if watched.last_s < early_s}):
        yield f"Scrapes stop early on {some_of(gone)}: the cards have left the pool, or the agent is down."


def _notes_on_gaps(missed_s: Mapping[str, float]) -> Iterator[str]:
    nodes = sorted((node for node in missed_s if missed_s[node] >= 1), key=lambda node: -missed_s[node])
    if nodes:
        missed_h = sum(missed_s.values()) / HOUR_S
        yield f"{missed_h:,.2f} card-hours were not scraped, and are not counted: on {some_of(nodes)}."
