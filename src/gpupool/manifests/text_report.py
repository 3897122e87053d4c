"""A Report for people. Plain strings and click's colours: rich would double the start-up time."""

import unicodedata
from collections import Counter
from collections.abc import Iterator

import click

from gpupool.dialects import Severity
from gpupool.manifests.report import FoundProblem, FoundRequest, Report
from gpupool.model.request import Role
from gpupool.model.sizes import count_of
from gpupool.printable import printable

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTICE: "cyan"}
_HEADINGS = ("OBJECT", "CONTAINER", "SYNTAX", "CARDS", "MEMORY", "COMPUTE", "FILE")


def render(report: Report) -> str:
    sections = [_table(report.requests)] if report.requests else []
    sections += map(_problem, report.problems)
    return "\n\n".join([*sections, _summary(report)])


def _table(requests: list[FoundRequest]) -> str:
    rows = [_HEADINGS, *(tuple(map(printable, _cells(request))) for request in requests)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    return "\n".join([click.style(lines[0], bold=True), *lines[1:]])


def _cells(request: FoundRequest) -> Iterator[str]:
    yield request.object or "-"
    yield request.container if request.role is Role.APP else f"{request.container} ({request.role})"
    yield request.dialect
    kind = "elastic" if request.elastic else "shared"
    if request.whole:
        kind = f"MIG {request.mig_profile}" if request.mig_profile else "whole"
    yield f"{request.gpus} {kind}"
    each = " each" if request.gpus > 1 else ""
    if request.whole:
        yield from ("all", "all")
    else:
        yield _memory(request, each)
        yield f"{request.compute_percent}%{each}" if request.compute_percent else "not booked"
    yield f"{request.file}:{request.line}"


def _memory(request: FoundRequest, each: str) -> str:
    if request.memory_mib:
        gib, rest = divmod(request.memory_mib, 1024)
        return f"{request.memory_mib} MiB{each}" if rest else f"{gib} GiB{each}"
    if request.memory_percent:
        return f"{request.memory_percent:.3g}%{each}"
    return f"{request.implied_memory_percent:.3g}%{each} (default)"


def _problem(problem: FoundProblem) -> str:
    place = printable(f"{problem.file}:{problem.line}" if problem.line else problem.file)
    severity = click.style(problem.severity, fg=_COLOURS[problem.severity], bold=True)
    body = ": ".join(part for part in (problem.field, problem.detail) if part)
    return f"{place}: {severity}: {problem.code}\n  {printable(body)}"


def _summary(report: Report) -> str:
    counts = Counter(problem.severity for problem in report.problems)
    parts = [f"{count_of(len(report.requests), 'GPU request')} in {count_of(report.files, 'file')}"]
    parts += [count_of(counts[severity], severity) for severity in Severity if counts[severity]]
    verdict = click.style("OK", fg="green") if report.ok else click.style("Refused", fg="red")
    return f"{verdict}: {', '.join(parts)}."


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)
