"""One screenful, or all of it for a pipe."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from rich.text import Text

from gpupool.model.card import Cause
from gpupool.model.sizes import count_of
from gpupool.overview.elastic_text import counted_states
from gpupool.overview.report import Report
from gpupool.overview.totals import CardState, Totals, totals_of
from gpupool.printable import printable
from gpupool.top.lines import LEGEND, Layout, amounts_of
from gpupool.top.selection import Order, Row, Selection, View

Choice = TypeVar("Choice")
NOTE_LINES = 3
_TITLES = {View.CARDS: "CARD / TENANT", View.TENANTS: "TENANT"}
_SCROLLS = {"up": -1, "k": -1, "down": 1, "j": 1}
_PAGES = {
    "page-up": -1,
    "b": -1,
    "page-down": 1,
    " ": 1,
    "home": -(10**9),
    "g": -(10**9),
    "end": 10**9,
    "G": 10**9,
}


def whole_frame(report: Report, selection: Selection, width: int | None) -> list[Text]:
    rows = selection.rows(report)
    body = _body(report, selection, rows, rows, width)
    return [*_summary(report), Text(), *body, *(Text(printable(note), "yellow") for note in report.notes)]


@dataclass
class Pager:
    """What the keys change."""

    selection: Selection = field(default_factory=Selection)
    typing: bool = False
    quit: bool = False
    _first: int = 0
    _page: int = 1

    def press(self, key: str) -> None:
        selection = self.selection
        if key == "escape":
            selection.text, self.typing = "", False
        elif self.typing:
            self._type(key)
        elif key in _SCROLLS or key in _PAGES:
            self._first += _SCROLLS.get(key) or _PAGES[key] * self._page
        elif key in ("v", "tab"):
            selection.view, self._first = _after(selection.view, list(View)), 0
        elif key == "s":
            selection.order, self._first = _after(selection.order, list(Order)), 0
        else:
            self.typing, self.quit = key == "/", self.quit or key in ("q", "Q")

    def frame(self, report: Report, width: int, height: int) -> list[Text]:
        rows = self.selection.rows(report)
        # The view's own troubles, such as a silent API server, come last and matter most.
        notes = [Text(printable(note), "yellow") for note in reversed(report.notes)]
        if notes[NOTE_LINES:]:
            notes[NOTE_LINES - 1 :] = [
                Text(f"{len(notes) - NOTE_LINES + 1} more notes: see --once", "yellow")
            ]
        top = [*_summary(report), *notes][: max(0, height - 5)]
        self._page = max(1, height - len(top) - 2)
        self._first = max(0, min(self._first, len(rows) - self._page))
        shown = rows[self._first : self._first + self._page]
        lines = [*top, *_body(report, self.selection, rows, shown, width)]
        lines += [Text()] * (height - 1 - len(lines))
        return [*lines[: height - 1], self._footer(len(shown), len(rows), width)]

    def _type(self, key: str) -> None:
        self._first = 0
        if key == "enter":
            self.typing = False
        elif key == "backspace":
            self.selection.text = self.selection.text[:-1]
        elif len(key) == 1 and key.isprintable():
            self.selection.text += key

    def _footer(self, shown: int, count: int, width: int) -> Text:
        selection, text = self.selection, printable(self.selection.text)
        if self.typing:
            return Text(f"/{text}_  (Enter keeps it, Esc clears it)".ljust(width), "reverse")
        place = f"{self._first + 1}-{self._first + shown} of {count}  " if shown < count else ""
        keys = f"{place}q quit  v {selection.view}  s by {selection.order}  /{text or ' filter'}"
        legend = LEGEND if len(keys) + len(LEGEND) + 2 <= width else ""
        return Text(keys.ljust(width - len(legend)) + legend, "reverse")


def _after(current: Choice, choices: Sequence[Choice]) -> Choice:
    return choices[(choices.index(current) + 1) % len(choices)]


def _body(
    report: Report, selection: Selection, rows: Sequence[Row], shown: Sequence[Row], width: int | None
) -> list[Text]:
    if not rows:
        if selection.text or selection.namespace or selection.node:
            return [Text("Nothing matches.")]
        if selection.view is View.CARDS and not report.cards:
            return [Text("No cards. A node appears here once its agent has found a working NVIDIA driver.")]
        return [Text("No pod waits." if selection.view is View.PENDING else "No tenants.")]
    layout = Layout(rows, width, nested=selection.view is View.CARDS)
    header = layout.header(_TITLES[selection.view]) if selection.view in _TITLES else Text("PENDING POD")
    header.stylize("bold underline")
    return [header, *map(layout.line, shown)]


def _summary(report: Report) -> list[Text]:
    """Of the whole pool, whatever the filter."""
    totals = totals_of(report.cards)
    free, tenants = totals.states[CardState.FREE], count_of(totals.tenants, "tenant")
    counts = [Text(f"{totals.counted}, {free} free; {tenants}", "bold")]
    causes = [use.cause for card in report.cards for use in card.unaccounted]
    for count, what, style in (
        (totals.states[CardState.UNHEALTHY], "unhealthy", "red"),
        (totals.states[CardState.UNKNOWN], "unknown", "yellow"),
        (sum(card.cordoned for card in report.cards), "cordoned", "magenta"),
        (totals.states[CardState.RESHAPING], "reshaping", "magenta"),
        (sum(cause != Cause.HOST_GRAPHICS for cause in causes), "unaccounted", "red"),
        (len(report.pending), "pending", "yellow"),
    ):
        counts += [Text(f"{count} {what}", style)] if count else []
    lines = [Text("; ").join(counts), *([_use(totals)] if totals.cards else [])]
    if totals.elastic_memory_mib:
        elastic = f"{totals.elastic_memory_mib / 1024:.1f} GiB, {totals.elastic_compute_percent:.0f}%"
        lines.append(Text.assemble(f"Of that, elastic: {elastic}; ", counted_states(totals)))
    return lines


def _use(totals: Totals) -> Text:
    memory, compute = amounts_of(totals, totals.memory_mib)
    text = f"Used/granted: {memory.figures(1024, 1)} of {totals.memory_mib / 1024:.1f} GiB"
    text += f", {compute.figures(1, 0)}% of compute"
    if totals.unmeasured_cards:
        text += f"; {totals.unmeasured_cards} unmeasured"
    return Text(text)
