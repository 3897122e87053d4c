"""The past of the pool, a node, a namespace or a workload, from Prometheus."""

import asyncio
import time
from http import HTTPStatus
from typing import Literal

import msgspec

from gpupool.history import Prometheus, PrometheusError, selector
from gpupool.portal.answers.questions import Name, Question, Sources
from gpupool.portal.refusals import RefusedError

Span = Literal["1h", "6h", "24h", "7d", "30d"]
Unit = Literal["bytes", "ratio", "count", "celsius", "watts"]
SPANS_S: dict[Span, int] = {"1h": 3600, "6h": 6 * 3600, "24h": 86400, "7d": 7 * 86400, "30d": 30 * 86400}
STEPS = 120
# A rate needs two scrapes, and many scrape once a minute.
SHORTEST_WINDOW_S = 120
NOT_SET = "History comes from Prometheus. Set the chart's value monitoring.prometheusUrl."


class Subject(Question, frozen=True, kw_only=True):
    span: Span = "6h"
    node: Name = ""
    namespace: Name = ""
    kind: Name = ""
    name: Name = ""


class Line(msgspec.Struct, frozen=True, kw_only=True):
    """Points are [Unix time, value]. Where nothing is known there is no point."""

    name: str
    points: list[tuple[float, float]]


class Chart(msgspec.Struct, frozen=True, kw_only=True):
    title: str
    unit: Unit
    lines: list[Line]


class History(msgspec.Struct, frozen=True, kw_only=True):
    start: int
    end: int
    step_s: int
    charts: list[Chart]


# The queries of each chart's lines, by its title and unit.
Plan = dict[tuple[str, Unit], dict[str, str]]


async def history(sources: Sources, subject: Subject) -> History:
    """Charts of the pool; or of a `node`, a `namespace`, or the workload `kind` and `name` in it."""
    if sources.prometheus is None:
        raise RefusedError(HTTPStatus.NOT_FOUND, NOT_SET)
    if (subject.kind or subject.name) and not (subject.namespace and subject.kind and subject.name):
        raise RefusedError(HTTPStatus.BAD_REQUEST, "A workload needs all of namespace, kind and name.")
    step_s = SPANS_S[subject.span] // STEPS
    plan = _tenant_plan(subject, step_s) if subject.namespace else _card_plan(subject.node or None)
    end = int(time.time())
    empty = History(start=end - STEPS * step_s, end=end, step_s=step_s, charts=[])
    try:
        charts = [await _chart(sources.prometheus, empty, *key, queries) for key, queries in plan.items()]
    except PrometheusError as error:
        raise RefusedError(HTTPStatus.BAD_GATEWAY, str(error)) from error
    return msgspec.structs.replace(empty, charts=charts)


async def _chart(
    prometheus: Prometheus, span: History, title: str, unit: Unit, queries: dict[str, str]
) -> Chart:
    async def line(name: str, query: str) -> Line:
        found = await prometheus.range(query, span.start, span.end, span.step_s)
        return Line(name=name, points=found[0].points if found else [])

    return Chart(title=title, unit=unit, lines=await asyncio.gather(*map(line, queries, queries.values())))


def _over(operator: str, series: str) -> str:
    """An agent that restarts, or is scraped twice, gives each series twice."""
    return f"{operator}(max by (uuid, UUID, namespace, pod, container, cause, owner, reason) ({series}))"


def _card_plan(node: str | None) -> Plan:
    def cards(operator: str, figure: str) -> str:
        return _over(operator, selector(f"gpupool_{figure}", node=node))

    plan: Plan = {
        ("Memory", "bytes"): {
            "total": cards("sum", "card_memory_total_bytes"),
            "granted": cards("sum", "card_memory_granted_bytes"),
            "elastic": cards("sum", "card_memory_elastic_bytes") + " > 0",
            "used": cards("sum", "card_memory_used_bytes"),
            "unaccounted": cards("sum", "unaccounted_memory_used_bytes"),
        },
        ("Compute", "ratio"): {
            "granted": cards("avg", "card_compute_granted_ratio"),
            "elastic": cards("avg", "card_compute_elastic_ratio") + " > 0",
            "used": cards("avg", "card_compute_used_ratio"),
        },
        ("Power", "watts"): {"used": _over("sum", selector("DCGM_FI_DEV_POWER_USAGE", Hostname=node))},
    }
    if node:
        hottest = _over("max", selector("DCGM_FI_DEV_GPU_TEMP", Hostname=node))
        return plan | {("Temperature", "celsius"): {"hottest": hottest}}
    return plan | {("Pending pods", "count"): {"pending": _pending(None)}}


def _tenant_plan(subject: Subject, step_s: int) -> Plan:
    window_s = max(step_s, SHORTEST_WINDOW_S)

    def tenants(operator: str, figure: str, function: str = "") -> str:
        series = selector(
            f"gpupool_container_{figure}", namespace=subject.namespace, node=subject.node or None
        )
        if function:
            series = f"{function}({series}[{window_s}s])"
        if subject.name:
            own = {"namespace": subject.namespace, "workload": f"{subject.kind}/{subject.name}"}
            series += f" and on (pod) {selector('gpupool_container_info', **own)}"
        return _over(operator, series)

    plan: Plan = {
        ("Memory", "bytes"): {
            "granted": tenants("sum", "memory_granted_bytes"),
            "used": tenants("sum", "memory_used_bytes"),
        },
        ("Compute, of one card", "ratio"): {
            "granted": tenants("sum", "compute_granted_ratio"),
            "used": tenants("sum", "compute_used_ratio"),
        },
        ("Time held back by the cap", "ratio"): {
            "throttled": tenants("avg", "throttled_seconds_total", "rate")
        },
    }
    if subject.name:
        title = f"Allocations refused in {window_s // 60} min"
        return plan | {(title, "count"): {"refused": tenants("sum", "refused_allocations_total", "increase")}}
    return plan | {("Pending pods", "count"): {"pending": _pending(subject.namespace)}}


def _pending(namespace: str | None) -> str:
    """No series means no pods, but only while a leader was scraped."""
    pods = _over("sum", selector("gpupool_pending_pods", namespace=namespace))
    return f"{pods} or 0 * max(gpupool_leader == 1)"
