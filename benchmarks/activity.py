"""Cards saved by elastic shares, and the waits that they cost: `python -m benchmarks.activity FOLDER`.

FOLDER holds the trace (see activity_trace.py). docs/reference/oversubscription.md gives the assumptions.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.activity_replay import Assumptions, Mode, Outcome, place, replay
from benchmarks.activity_trace import Trace, read_trace
from gpupool.errors import GpupoolError
from gpupool.scheduling.settings import PlacementSettings

RATIOS = (1.5, 2, 3, 4)
# Waits shorter than this are rounding.
LEAST_WAIT_S = 1e-3
HEADINGS = ("Cards", "Of reserved", "Wait, %", "p50, s", "p90, s", "p99, s", "Time out, %", "Parked, GiB")


class Case(NamedTuple):
    title: str
    assumed: Assumptions
    # The part of the trace's time whose work is replayed.
    span: tuple[float, float] = (0, 1)


def by_ratio() -> list[Case]:
    cases = (Case(f"{ratio}, {mode}", Assumptions(ratio, mode)) for mode in Mode for ratio in RATIOS)
    return [Case("Reserved", Assumptions(None)), *cases]


def by_assumption() -> list[Case]:
    base = Assumptions(PlacementSettings().oversubscription_ratio)
    return [
        Case("As above", base),
        Case("Another seed", replace(base, seed=2)),
        Case("The first half of the day", base, (0, 0.5)),
        Case("The second half", base, (0.5, 1)),
        Case("Busy for the whole of a busy sample", replace(base, whole_interval=True)),
        Case("Park and restore in 0.1 s a GiB", replace(base, park_s_per_gib=0.1, restore_s_per_gib=0.1)),
        Case("Park and restore in 1 s a GiB", replace(base, park_s_per_gib=1, restore_s_per_gib=1)),
        Case("Idle after 5 s", replace(base, idle_s=5)),
        Case("Idle after 120 s", replace(base, idle_s=120)),
        Case("64 GiB of host memory a card", replace(base, host_gib_per_card=64)),
        Case("32 GiB of host memory a card", replace(base, host_gib_per_card=32)),
        Case("80 GiB cards", replace(base, card_gib=80)),
        Case("140 GiB cards", replace(base, card_gib=140)),
    ]


TABLES = {"ratios": by_ratio, "assumptions": by_assumption}


def cells(outcome: Outcome, reserved_cards: int) -> list[str]:
    """The percentiles are of the wake-ups that ran."""
    waits_s, wake_ups = np.array(outcome.waits_s), max(1, len(outcome.waits_s) + outcome.timed_out)
    waited = int((waits_s > LEAST_WAIT_S).sum()) + outcome.timed_out
    return [
        str(outcome.cards),
        f"{outcome.cards / reserved_cards:.0%}",
        f"{100 * waited / wake_ups:.1f}",
        *(f"{np.percentile(waits_s, rank):.0f}" if len(waits_s) else "-" for rank in (50, 90, 99)),
        f"{100 * outcome.timed_out / wake_ups:.1f}",
        f"{outcome.most_parked_mib / 1024:.0f}",
    ]


@cache
def _reserved_cards(trace: Trace, card_gib: int) -> int:
    return place(trace.pods, Assumptions(None, card_gib=card_gib))[0]


def _row(trace: Trace, case: Case) -> str:
    outcome = replay(trace.between(*(part * trace.length_s for part in case.span)), case.assumed)
    return f"| {' | '.join([case.title, *cells(outcome, _reserved_cards(trace, case.assumed.card_gib))])} |"


def report(trace: Trace, tables: list[str]) -> None:
    wake_ups = sum(len(pod.busy) for pod in trace.pods)
    print(f"{len(trace.pods)} pods, {trace.length_s / 3600:.1f} hours, {wake_ups} wake-ups")
    with ProcessPoolExecutor() as workers:
        for table in tables:
            cases = TABLES[table]()
            print(f"\n| {' | '.join([table.capitalize(), *HEADINGS])} |\n{'|---' * (len(HEADINGS) + 1)}|")
            for row in workers.map(_row, [trace] * len(cases), cases):
                print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=["ratios"])
    options = parser.parse_args()
    try:
        report(read_trace(options.folder), options.tables)
    except GpupoolError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
