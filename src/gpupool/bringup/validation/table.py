"""A validation's report, for people."""

from collections import Counter
from collections.abc import Mapping

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpupool.bringup.validation.on_demand import Report
from gpupool.bringup.validation.outcome import State, Step
from gpupool.model.card import Card
from gpupool.model.sizes import count_of
from gpupool.printable import printable

STYLES = {State.PASSED: "green", State.FAILED: "bold red", State.UNTESTED: "yellow", State.RUNNING: "dim"}


def show_report(console: Console, report: Report, cards: Mapping[str, Card]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in ("NODE", "STEP", "CARDS", "RESULT"):
        table.add_column(title, no_wrap=True)
    table.add_column("DETAIL", overflow="fold")
    for result in report.nodes:
        for row, step in enumerate(result.steps):
            detail = f"{step.reason}: {step.detail}" if step.state is State.FAILED else step.detail
            texts = ("" if row else result.node, step.name, _numbers(step, cards))
            verdict = Text(step.state, STYLES[step.state])
            table.add_row(*(Text(printable(text)) for text in texts), verdict, Text(printable(detail)))
    with console.capture() as padded:
        console.print(table)
    console.file.writelines(f"{line.rstrip()}\n" for line in padded.get().splitlines())
    counts = Counter(result.state for result in report.nodes)
    summary = ", ".join(f"{count_of(counts[state], 'node')} {state}" for state in State if counts[state])
    console.print(Text(f"\n{summary}.", "green" if report.ok else "bold red"))
    if counts[State.FAILED]:
        console.print("`gpupool doctor --cluster` may name the cause and the fix.")


def _numbers(step: Step, cards: Mapping[str, Card]) -> str:
    def number(card: Card) -> str:
        return f"{card.index}:{card.mig.gpu_instance_id}" if card.mig else str(card.index)

    return ",".join(number(cards[uuid]) if uuid in cards else "?" for uuid in step.cards) or "-"
