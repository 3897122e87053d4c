"""GpuQuotas as `gpupool quota` shows them, from their status alone."""

import sys
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import astuple
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpupool.advice.reading.lookups import controller_absence, is_forbidden, pages
from gpupool.advice.results import Cause
from gpupool.advice.settings import PoolSettings
from gpupool.advice.verdicts.hearsay import quotas_path
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.quotas import GPU_QUOTAS, GpuQuota
from gpupool.kube.release import release_namespace
from gpupool.model.quota import Bound, QuotaFigures, figures_of
from gpupool.model.sizes import format_mib
from gpupool.printable import printable

_FIGURES = ("used", "guarantee", "ceiling", "borrowed", "lendable")


class QuotaRow(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    model: str | None
    guarantee: QuotaFigures | None
    ceiling: QuotaFigures | None
    # These four are None while the controller has written no status.
    used: QuotaFigures | None
    borrowed: QuotaFigures | None
    lendable: QuotaFigures | None
    pending_pods: int | None
    message: str


class QuotaReport(msgspec.Struct):
    quotas: list[QuotaRow]
    # Whether a controller keeps the figures current. None for a user who may not read its Lease.
    current: bool | None
    notes: list[str]


async def read_quotas(api: ApiClient, namespace: str | None) -> QuotaReport:
    """None is every namespace."""
    try:
        path = quotas_path(namespace) if namespace else GPU_QUOTAS
        rows = [_row(each) async for page in pages(api, path, GpuQuota) for each in page]
    except ApiError as error:
        if error.not_found:
            raise GpupoolError(
                "this cluster has no GpuQuota resource. Install or upgrade gpupool."
            ) from error
        if is_forbidden(error) and namespace is None:
            raise GpupoolError(f"{error}. Name your namespace with -n.") from error
        raise
    absence = await controller_absence(api, PoolSettings(namespace=await release_namespace(api)))
    report = QuotaReport(rows, None if absence == "unknown" else absence == "leading", [])
    if rows and isinstance(absence, Cause):
        report.notes.append(f"These figures may be old: {absence.detail}")
    elif rows and absence == "unknown":
        report.notes.append(
            "Use is as the controller last wrote it. You may not read its Lease to see that it runs."
        )
    return report


def _row(stored: GpuQuota) -> QuotaRow:
    quota, status = stored.quota, stored.status
    used = status.used.bound.amount if status and status.used else None
    lendable = None
    if used is not None:
        pairs = zip(astuple(quota.guarantee or Bound(0, 0, 0)), astuple(used), strict=True)
        lendable = Bound(
            *(None if promised is None else max(promised - figure, 0) for promised, figure in pairs)
        )
    return QuotaRow(
        namespace=quota.namespace,
        name=quota.name,
        model=quota.model,
        guarantee=figures_of(quota.guarantee),
        ceiling=figures_of(quota.ceiling),
        used=figures_of(None if used is None else Bound(*astuple(used))),
        borrowed=figures_of(None if used is None else Bound(*astuple(quota.borrowed(used)))),
        lendable=figures_of(lendable),
        pending_pods=status.pending_pods if status and used is not None else None,
        message=status.message
        if status and used is not None
        else "The controller has not written its use yet.",
    )


def show_quotas(console: Console, rows: Sequence[QuotaRow], *, with_namespace: bool) -> None:
    """As a table, or quota by quota where that would cut names and figures."""
    names = [Text(printable(title_of(row, with_namespace=with_namespace)), "bold") for row in rows]
    table = Table("QUOTA", "", box=None, pad_edge=False)
    for title in (*_FIGURES, "pending"):
        table.add_column(title.upper(), justify="right")
    for name, row in zip(names, rows, strict=True):
        for number, cells in enumerate(_lines(row)):
            table.add_row("" if number else name, *cells, "" if number else _pending(row))
    if console.measure(table, options=console.options.update_width(sys.maxsize)).maximum <= console.width:
        console.print(table)
        return
    for name, row in zip(names, rows, strict=True):
        console.print(Text.assemble(name, ", pending: ", _pending(row)))
        for dimension, *cells in _lines(row):
            pairs = zip(_FIGURES, cells, strict=True)
            figures = (Text.assemble(title, " ", cell) for title, cell in pairs if cell.plain != "-")
            console.print(Padding.indent(Text.assemble(dimension, ": ", Text(", ").join(figures)), 2))


def _pending(row: QuotaRow) -> Text:
    count = row.pending_pods
    return Text("unknown" if count is None else str(count), "yellow" if count else "")


def title_of(row: QuotaRow, *, with_namespace: bool) -> str:
    name = f"{row.namespace}/{row.name}" if with_namespace else row.name
    return f"{name} ({row.model})" if row.model else name


def _lines(row: QuotaRow) -> Iterator[list[Text]]:
    """One for each figure that the quota states."""
    formats = (("cards", "{:g}".format), ("memory", format_mib), ("compute", "{}%".format))
    columns = [
        astuple(each or QuotaFigures(None, None, None))
        for each in (row.used, row.guarantee, row.ceiling, row.borrowed, row.lendable)
    ]
    for (dimension, spell), figures in zip(formats, zip(*columns, strict=True), strict=True):
        used, guarantee, ceiling, borrowed, lendable = figures
        if guarantee is None and ceiling is None:
            continue
        is_full = used is not None and ceiling is not None and used >= ceiling
        cells = [
            Text(dimension),
            Text("unknown", "yellow") if used is None else Text(spell(used), "red" if is_full else ""),
        ]
        cells += (Text("-" if each is None else spell(each)) for each in (guarantee, ceiling))
        for figure, style in ((borrowed, "yellow"), (lendable, "green")):
            cells.append(
                Text("unknown") if used is None else Text(spell(figure), style) if figure else Text("-")
            )
        yield cells
