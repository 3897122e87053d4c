"""The report in a terminal."""

from typing import Literal

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gpupool.console import table_console
from gpupool.history.gpu_hours import Usage
from gpupool.history.idle_shares import IdleShare
from gpupool.history.report import HoursReport, format_moment
from gpupool.history.right_sizes import RightSize
from gpupool.model.sizes import format_mib
from gpupool.printable import printable

SHOWN_SUGGESTIONS = 10
# Nearly every sum lacks a scrape or two, from an agent's first seconds.
NEGLIGIBLE = 0.001


Part = Literal["all", "right-sizes", "idle-shares"]


def show(report: HoursReport, part: Part) -> None:
    console = table_console(markup=False)
    console.print(f"From {format_moment(report.since)} to {format_moment(report.until)}\n", style="bold")
    if part == "all":
        _show_hours(console, report)
        _show_elastic_hours(console, report)
    if part != "idle-shares":
        _show_right_sizes(console, report, in_full=part != "all")
    if part == "idle-shares" or (part == "all" and report.idle_shares):
        _show_idle_shares(console, report, in_full=part != "all")
    for note in report.notes:
        console.print(printable(note), style="yellow")


def _show_hours(console: Console, report: HoursReport) -> None:
    table = _table("GPU-HOURS\nGRANTED", "USED", "USED %", "GiB-HOURS\nGRANTED", "USED")
    for row in report.usage:
        table.add_row(printable(row.namespace), printable(row.model), *_figures(row))
    table.add_row("total", "", *_figures(report.total), style="bold")
    console.print(table if report.usage else "Nothing was granted.")
    pool = ", ".join(f"{_hours(hours)} on {model}" for model, hours in report.pool_gpu_hours.items())
    console.print("\n" + printable(f"GPU-hours in the pool: {pool}."))
    for use in report.unaccounted:
        amounts = f"{_hours(use.used_gpu_hours)} GPU-hours, {_hours(use.used_memory_gib_hours)} GiB-hours"
        console.print(printable(f"Used without a Grant, {use.cause} on {use.model}: {amounts}."))
    console.print()


def _show_elastic_hours(console: Console, report: HoursReport) -> None:
    table = _table("ELASTIC HOURS\nACTIVE", "IDLE", "PARKED", "WAITING", "GPU-HOURS\nRELEASED")
    for row in report.usage:
        hours = (
            row.active_hours,
            row.idle_hours,
            row.parked_hours,
            row.waiting_hours,
            row.released_gpu_hours,
        )
        if any(hours):
            table.add_row(printable(row.namespace), printable(row.model), *map(_hours, hours))
    if table.rows:
        console.print(table)
        console.print("While an elastic share has released its card, it does not count as granted.\n")


def _table(*figures: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in ("NAMESPACE", "MODEL"):
        table.add_column(title, overflow="fold")
    for title in figures:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def _figures(row: Usage) -> tuple[str, ...]:
    return (
        _hours(row.granted_gpu_hours),
        _used(row.used_gpu_hours, row.unmeasured_gpu_hours, row.granted_gpu_hours),
        "unknown" if row.used_percent is None else f"{row.used_percent:.0f}%",
        _hours(row.granted_memory_gib_hours),
        _used(row.used_memory_gib_hours, row.unmeasured_memory_gib_hours, row.granted_memory_gib_hours),
    )


def _used(used: float | None, unmeasured: float, granted: float) -> str:
    return _hours(used) + ("+" if used is not None and unmeasured > granted * NEGLIGIBLE else "")


def _hours(hours: float | None) -> str:
    if hours is None:
        return "unknown"
    return "<0.01" if 0 < hours < 0.005 else f"{hours:,.2f}"


def _show_right_sizes(console: Console, report: HoursReport, *, in_full: bool) -> None:
    if not report.right_sizes:
        console.print("No right-sizes to suggest.")
        return
    console.print(Text.assemble(("Right-sizes. ", "bold"), report.method))
    for row in report.right_sizes[: None if in_full else SHOWN_SUGGESTIONS]:
        _show_suggestion(console, row, row.reason, _evidence(row), in_full)
    console.print()
    if not in_full:
        console.print(f"--right-sizes lists every one ({len(report.right_sizes)}), with kubectl commands.")


def _show_idle_shares(console: Console, report: HoursReport, *, in_full: bool) -> None:
    if not report.idle_shares:
        console.print("No reserved share was idle for half of its hours.")
        return
    price = (
        "An elastic share lends its card while idle. It may wait on waking, or be evicted for a reserved one."
    )
    console.print(Text.assemble("" if in_full else "\n", ("Idle shares. ", "bold"), price))
    for row in report.idle_shares[: None if in_full else SHOWN_SUGGESTIONS]:
        evidence = f"Could have lent {_hours(row.idle_gpu_hours)} GPU-hours"
        evidence += ", with elastic.parking on: it keeps GPU memory while idle." if row.needs_parking else "."
        reason = f"was idle in {row.idle_hours} of {row.evidence_hours} hours"
        _show_suggestion(console, row, reason, evidence, in_full)
    console.print()
    if not in_full:
        console.print(f"--idle-shares lists every one ({len(report.idle_shares)}), with kubectl commands.")


def _show_suggestion(
    console: Console, row: RightSize | IdleShare, reason: str, evidence: str, with_command: bool
) -> None:
    name = printable(f"{row.namespace} {row.workload} ({row.container})")
    console.print(Text.assemble("\n", (name, "bold"), f" {reason}"))
    console.print(Padding.indent(evidence, 2))
    if row.change:
        advice = Text.assemble(("Change: ", "green"), printable(str(row.change)))
        console.print(Padding.indent(advice, 2))
    if row.command and with_command:
        console.print("  " + printable(row.command), soft_wrap=True, style="dim")


def _evidence(row: RightSize) -> str:
    granted = format_mib(row.granted_memory_mib)
    if row.granted_compute_percent:
        granted += f" and {row.granted_compute_percent}%"
    used = format_mib(row.peak_memory_mib)
    if row.busy_compute_percent is not None:
        used += f" and {row.busy_compute_percent:.0f}%"
    saved = f" Would have saved {_hours(row.saved_gpu_hours)} GPU-hours." if row.saved_gpu_hours > 0 else ""
    return f"Granted {granted}; used {used} over {row.evidence_hours}h.{saved}"
