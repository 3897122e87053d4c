"""The report in a terminal. Names and messages are `Text`, so that nothing in them is read as markup."""

from collections.abc import Iterator
from itertools import groupby

from rich.table import Table
from rich.text import Text

from gpupool.console import table_console
from gpupool.model.enforcement import Layer
from gpupool.model.sizes import count_of, format_mib
from gpupool.overview.elastic_text import counted_states, state_text
from gpupool.overview.report import CardRow, Report, TenantRow
from gpupool.overview.totals import CardState, state_of, totals_of
from gpupool.printable import printable

BAR_WIDTH = 10


def show(report: Report) -> None:
    console = table_console()
    if report.cards:
        console.print(_table(report.cards))
        console.print()
        console.print(*_summary(report.cards), sep="\n")
    else:
        console.print("No cards. A node appears here once its agent has found a working NVIDIA driver.")
    for line in _out_of_service(report.cards):
        console.print(Text(printable(line), "red"))
    for card in report.cards:
        if card.unaccounted_mib or card.unaccounted:
            console.print(Text(_outside_use(card), "yellow"))
    for line in {f"{_name(t)} {t.overrun}": None for card in report.cards for t in card.tenants if t.overrun}:
        console.print(Text(printable(line), "red"))
    for line in {f"{_name(t)} {t.note}": None for card in report.cards for t in card.tenants if t.note}:
        console.print(Text(printable(line)))
    for note in report.notes:
        console.print(Text(printable(note), "yellow"))
    for pod in report.pending:
        console.print(
            Text.assemble((f"{pod.namespace}/{pod.pod} is waiting: ", "yellow"), printable(pod.reason))
        )


def _out_of_service(cards: list[CardRow]) -> Iterator[str]:
    """A cause that holds for all instances of a card is told once."""
    for (node, index), rows in groupby(cards, lambda card: (card.node, card.index)):
        reasons = {card.name: card.unhealthy_reason for card in rows}
        if len(reasons) > 1 and len(same := set(reasons.values())) == 1:
            reasons = {f"{node} card {index}": same.pop()}
        yield from (f"{name} is out of service: {reason}" for name, reason in reasons.items() if reason)


def _table(cards: list[CardRow]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("CARD / TENANT", overflow="fold")
    table.add_column("MEMORY", justify="right", no_wrap=True)
    table.add_column("COMPUTE", justify="right", no_wrap=True)
    table.add_column("BOOKED / HELD BY", no_wrap=True)
    lends = any(card.elastic_memory_mib for card in cards)
    if lends:
        table.add_column("ELASTIC", no_wrap=True)
    for card in cards:
        booked = format_mib(card.booked_memory_mib) if card.booked_memory_mib else 0
        table.add_row(
            Text(printable(f"{card.name}  {card.kind}"), "bold"),
            f"{booked} of {format_mib(card.memory_mib)}",
            f"{card.booked_compute_percent}%",
            _state(card),
            *([_elastic_sum(card)] if lends else []),
        )
        for tenant in card.tenants:
            compute = "-" if tenant.compute_percent is None else f"{tenant.compute_percent}%"
            table.add_row(
                Text.assemble(f"  {_name(tenant)}", *_remoteness(tenant)),
                format_mib(tenant.memory_mib),
                compute,
                _holding(tenant, card),
                *([state_text(tenant)] if tenant.elastic else []),
            )
    return table


def _elastic_sum(card: CardRow) -> str:
    compute = f", {card.elastic_compute_percent}%" if card.elastic_compute_percent else ""
    return f"+{format_mib(card.elastic_memory_mib)}{compute}" if card.elastic_memory_mib else ""


def _outside_use(card: CardRow) -> str:
    what = f"{format_mib(card.unaccounted_mib)} is held" if card.unaccounted_mib else "it is used"
    owners = ", ".join(f"{use.owner} ({use.cause})" for use in card.unaccounted)
    return printable(f"{card.name}: {what} without a Grant{owners and f', by {owners}'}")


def _name(tenant: TenantRow) -> str:
    return printable(f"{tenant.namespace}/{tenant.pod} ({tenant.container})")


def _remoteness(tenant: TenantRow) -> Iterator[tuple[str, str]]:
    if tenant.remote:
        yield f"  {printable(tenant.remote.describe())}", "red" if tenant.remote.is_broken else "cyan"


def _holding(tenant: TenantRow, card: CardRow) -> Text:
    if tenant.overrun:
        return Text("over its Grant", "red")
    if tenant.whole and tenant.enforcement is not Layer.OTHER_STACK:
        return Text("MIG instance" if card.mig else "whole card", "dim")
    return Text(tenant.enforcement or "unknown", "yellow" if tenant.enforcement is Layer.WATCHDOG else "dim")


def _state(card: CardRow) -> Text:
    if not card.healthy:
        health = Text("unknown", "yellow") if card.healthy is None else Text("unhealthy", "red")
        return health + ", cordoned" * card.cordoned
    if card.cordoned or card.reshaping:
        return Text(", ".join(["reshaping"] * card.reshaping + ["cordoned"] * card.cordoned), "magenta")
    reserved, granted = (
        min(BAR_WIDTH, -(-BAR_WIDTH * mib // max(card.memory_mib, 1)))
        for mib in (card.booked_memory_mib, card.booked_memory_mib + card.elastic_memory_mib)
    )
    parts = (
        ("#" * reserved, "green"),
        ("+" * (granted - reserved), "cyan"),
        ("." * (BAR_WIDTH - granted), "dim"),
    )
    return Text.assemble("[", *parts, "]")


def _summary(cards: list[CardRow]) -> Iterator[Text]:
    tenants = {_name(tenant) for card in cards for tenant in card.tenants}
    free = sum(1 for card in cards if state_of(card) is CardState.FREE and card.memory_mib)
    booked_mib, total_mib = (
        sum(card.booked_memory_mib for card in cards),
        sum(card.memory_mib for card in cards),
    )
    totals = totals_of(cards)
    cordoned = f", {count} cordoned" if (count := sum(card.cordoned for card in cards)) else ""
    yield Text(
        f"{totals.counted}, {free} free{cordoned}; {count_of(len(tenants), 'tenant')}; "
        f"{format_mib(booked_mib)} of {format_mib(total_mib)} booked."
    )
    if totals.elastic_memory_mib:
        more = format_mib(totals.elastic_memory_mib)
        yield Text.assemble(f"{more} more in elastic shares, which take turns: ", counted_states(totals), ".")
