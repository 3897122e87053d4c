"""Advice in a terminal. Lines are not wrapped, so that a command can be copied."""

import json
from collections.abc import Iterator, Sequence

import click

from gpupool.advice.results import Advice, Edit, Suggestion, Verdict
from gpupool.model.sizes import some_of
from gpupool.printable import printable

_COLOURS = {Verdict.BLOCKED: "red", Verdict.UNKNOWN: "yellow", Verdict.WAITS: "yellow"}
MOST_EDITS = 8
MOST_PODS = 10


def render(answers: Sequence[Advice]) -> str:
    return "\n\n".join("\n".join(_lines(each)) for each in answers)


def describe_edit(edit: Edit) -> str:
    place = f"{edit.file}:{edit.line}" if edit.file else edit.object
    field = f"{edit.field} of container {edit.container}" if edit.container else edit.field
    if edit.value is None:
        return f"{place}: remove {field}"
    if edit.was is None:
        return f"{place}: add {field}: {_shown(edit.value)}"
    return f"{place}: {field}: {_shown(edit.was)} -> {_shown(edit.value)}"


def _lines(advice: Advice) -> Iterator[str]:
    headline = printable(f"{advice.subject} in {advice.namespace} {advice.summary}.")
    yield click.style(headline, fg=_COLOURS.get(advice.verdict, "green"), bold=True)
    if advice.asks and not any(advice.asks in each.detail for each in advice.causes):
        yield printable(f"  Asks: {advice.asks}.")
    for cause in advice.causes:
        yield f"  {click.style(printable(cause.code), bold=True)}: {printable(cause.detail)}"
    if advice.leaving:
        title = "Would evict" if advice.verdict is Verdict.FITS else "Leaving"
        yield printable(f"  {title}: {_pods(advice.leaving)}.")
    if advice.suggestions:
        yield "\nAny one of these would fit now:" if len(advice.suggestions) > 1 else "\nThis would fit now:"
    for number, suggestion in enumerate(advice.suggestions, 1):
        yield from _suggestion(number, suggestion)
    if advice.notes:
        yield ""
        yield from (printable(note) for note in advice.notes)


def _suggestion(number: int, suggestion: Suggestion) -> Iterator[str]:
    outcome = f"It then fits on {some_of(suggestion.nodes)}"
    if suggestion.card_nodes:
        outcome += f", with remote cards on {some_of(suggestion.card_nodes)}"
    if suggestion.evicts:
        outcome += f", by evicting {_pods(suggestion.evicts)}"
    who = " (an administrator's change)" if suggestion.needs_administrator else ""
    title = click.style(printable(f"{suggestion.summary}{who}."), bold=True)
    yield f"\n  {number}. {title} {printable(outcome)}."
    yield from (f"     {printable(describe_edit(edit))}" for edit in suggestion.edits[:MOST_EDITS])
    if (more := len(suggestion.edits) - MOST_EDITS) > 0:
        yield f"     and {more} more, which -o json lists"
    told = set()
    for step in suggestion.steps:
        if step.how and step.how not in told:
            told.add(step.how)
            yield f"     {printable(step.how)}"
        yield from (f"       {click.style(printable(command), fg='cyan')}" for command in step.commands)


def _pods(names: Sequence[str]) -> str:
    return some_of(names) if len(names) > MOST_PODS else ", ".join(names)


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
