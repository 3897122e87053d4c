"""Rows as lines of text. A narrow terminal loses the bars first, then the state."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from gpupool.history.span import format_duration
from gpupool.model.sizes import count_of
from gpupool.model.usage import UnaccountedUse
from gpupool.overview.elastic_text import state_text
from gpupool.overview.report import CardRow, PendingPod, TenantRow
from gpupool.overview.totals import Totals, state_of
from gpupool.printable import printable
from gpupool.top.selection import OnCard, Row, name_of

FIGURES_WIDTH = len("  100.0/100.0  100/100")
BAR_WIDTH = 10
BARS_WIDTH = 2 * (BAR_WIDTH + 1)
NAME_WIDTH = 30
STATE_WIDTH = 20
NARROW_NAME_WIDTH = 22
LEGEND = "used/granted; # used, = idle, + elastic, ? unknown"


@dataclass(frozen=True)
class Amount:
    used: float | None
    granted: float | None
    of: float
    # The part of `granted` that is elastic.
    elastic: float = 0

    def figures(self, unit: int, decimals: int) -> str:
        used = "?" if self.used is None else f"{self.used / unit:.{decimals}f}"
        return f"{used}/{'-' if self.granted is None else f'{self.granted / unit:.{decimals}f}'}"

    def bar(self) -> Text:
        used, reserved, granted = (
            min(BAR_WIDTH, math.ceil(BAR_WIDTH * (each or 0) / max(self.of, 1) - 0.05))
            for each in (self.used, (self.granted or 0) - self.elastic, self.granted)
        )
        if self.used is None:
            reserved = granted
        return Text.assemble(
            ("#" * min(used, granted), "green"),
            ("#" * (used - granted), "yellow"),
            (("?" if self.used is None else "=") * (reserved - used), "blue"),
            ("+" * (granted - max(used, reserved)), "cyan"),
            ("." * (BAR_WIDTH - max(used, granted)), "dim"),
        )


class Layout:
    """`width` is None in a pipe, where nothing is cut. `nested`: users stand under their card."""

    def __init__(self, rows: Sequence[Row], width: int | None, *, nested: bool) -> None:
        self._nested = nested
        wanted = max([NARROW_NAME_WIDTH, *(cell_len(self._name(row)) for row in rows)])
        room = math.inf if width is None else width - FIGURES_WIDTH
        self._bars = room >= min(wanted, NAME_WIDTH) + BARS_WIDTH + STATE_WIDTH
        self._states = room >= NARROW_NAME_WIDTH + STATE_WIDTH / 2
        room -= self._bars * BARS_WIDTH + self._states * STATE_WIDTH
        self._name_width = int(min(wanted, max(room, NARROW_NAME_WIDTH if self._states else 8)))

    def header(self, title: str) -> Text:
        gap = Text(" " * BAR_WIDTH)
        return self._join(Text(self._fit(title)), ("MEMORY GiB", gap), ("COMPUTE", gap), Text("STATE"))

    def line(self, row: Row) -> Text:
        name = self._fit(self._name(row))
        if isinstance(row, PendingPod):
            return Text.assemble((name, "yellow"), "  ", (_waiting(row), "yellow"), _reason(row))
        if isinstance(row, CardRow):
            state, style = _state_of_card(row), "bold red" if row.healthy is False else "bold"
            memory, compute = amounts_of(row, row.total_memory_mib)
        else:
            state = _state_of_user(row, with_card=not self._nested)
            style = "" if isinstance(row.user, TenantRow) and not row.user.overrun else "red"
            memory, compute = _amounts_of_user(row)
        return self._join(
            Text(name, style),
            (memory.figures(1024, 1), memory.bar()),
            (compute.figures(1, 0), compute.bar()),
            state,
        )

    def _join(self, name: Text, memory: tuple[str, Text], compute: tuple[str, Text], state: Text) -> Text:
        parts: list[str | Text] = [name]
        for (figures, bar), width in ((memory, 13), (compute, 9)):
            parts.append(figures.rjust(width))
            if self._bars:
                parts += [" ", bar]
        if self._states and state:
            parts += ["  ", state]
        return Text.assemble(*parts)

    def _name(self, row: Row) -> str:
        if isinstance(row, CardRow):
            return printable(f"{row.name}  {row.kind.removeprefix('NVIDIA ')}")
        if isinstance(row, PendingPod):
            return printable(f"{row.namespace}/{row.pod}")
        mark = "! " if isinstance(row.user, UnaccountedUse) else "  " * self._nested
        return mark + printable(name_of(row.user))

    def _fit(self, name: str) -> str:
        """Cuts out the middle, since replicas differ only at the end."""
        if cell_len(name) > self._name_width:
            half = (self._name_width - 1) // 2
            name = f"{set_cell_size(name, self._name_width - 1 - half)}~{name[-half:]}"
        return set_cell_size(name, self._name_width)


def amounts_of(cards: CardRow | Totals, total_mib: int) -> tuple[Amount, Amount]:
    """Memory and compute."""
    mib, percent = cards.elastic_memory_mib, cards.elastic_compute_percent
    return (
        Amount(cards.memory_used_mib, cards.booked_memory_mib + mib, total_mib, mib),
        Amount(cards.compute_used_percent, cards.booked_compute_percent + percent, 100, percent),
    )


def _amounts_of_user(row: OnCard) -> tuple[Amount, Amount]:
    card, user = row
    mib, percent, elastic = None, None, False
    if isinstance(user, TenantRow):
        mib, percent, elastic = user.memory_mib, user.compute_percent, user.elastic
    return (
        Amount(user.memory_used_mib, mib, card.total_memory_mib, elastic * (mib or 0)),
        Amount(user.compute_used_percent, percent, 100, elastic * (percent or 0)),
    )


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _reason(pod: PendingPod) -> str:
    """Without kube-scheduler's preamble, which would push the cause off the screen."""
    return re.sub(r"^0/\d+ nodes are available: (\d+ (?=[A-Z]\w+:))?", "", _one_line(pod.reason))


def _waiting(pod: PendingPod) -> str:
    if pod.created is None:
        return "pending: "
    waited_s = (datetime.now(UTC) - datetime.fromisoformat(pod.created)).total_seconds()
    return f"pending {format_duration(max(0, waited_s))}: "


def _state_of_card(card: CardRow) -> Text:
    cordon = ", cordoned" * card.cordoned
    if card.healthy is None:
        return Text(f"unknown{cordon}: its agent is silent", "yellow")
    if not card.healthy:
        return Text(f"unhealthy{cordon}: {_one_line(card.unhealthy_reason or 'no reason given')}", "red")
    facts = [f"{state_of(card):6}", f"{card.total_memory_mib / 1024:.1f} GiB"]
    if card.elastic_memory_mib:
        facts.append(f"({card.elastic_memory_mib / 1024:.1f} elastic)")
    if card.temperature_celsius is not None:
        facts.append(f"{card.temperature_celsius}C")
    if card.power_watts is not None:
        facts.append(f"{card.power_watts:.0f}W")
    return Text(" ".join(facts), "magenta" if card.cordoned or card.reshaping else "dim")


def _state_of_user(row: OnCard, *, with_card: bool) -> Text:
    card, user = row
    facts = [Text(printable(card.name), "dim")] if with_card else []
    if isinstance(user, UnaccountedUse):
        facts.append(Text(f"no Grant: {printable(user.cause)}", "red"))
        return Text(", ").join(facts)
    if user.elastic:  # first, since a narrow terminal cuts the rest
        facts.insert(0, state_text(user))
    if user.remote:
        facts.append(Text(printable(user.remote.describe()), "red" if user.remote.is_broken else "cyan"))
    if user.overrun:
        facts.append(Text("over its Grant", "red"))
    if user.refused_allocations:
        facts.append(Text(f"{count_of(user.refused_allocations, 'allocation')} refused", "yellow"))
    if user.note:
        facts.append(Text(_one_line(user.note), "dim"))
    if user.throttled_s and user.throttled_s >= 1:
        facts.append(Text(f"throttled {format_duration(user.throttled_s)}", "dim"))
    return Text(", ").join(facts)
