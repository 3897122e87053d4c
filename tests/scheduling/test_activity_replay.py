"""The activity benchmark, on made-up traces whose answers can be worked out by hand."""

import tarfile
from dataclasses import replace

import pytest

from benchmarks.activity import cells
from benchmarks.activity_replay import Assumptions, Mode, replay
from benchmarks.activity_trace import DUTY, MEMORY, read_trace
from gpupool.errors import GpupoolError

ELASTIC = Assumptions(2, card_gib=16, park_s_per_gib=1, restore_s_per_gib=0.5)
# One character a minute. Each pod holds 10 GiB, so only one is on the card at a time.
TURNS = {"a": "#...#.......", "b": ".#.........."}


def trace_of(folder, minutes):
    for name, value in ((DUTY, lambda mark: 100 * (mark == "#")), (MEMORY, lambda mark: 10 * 2**30)):
        rows = (
            f"{value(mark)},{1000 + 60 * minute},{pod}\n"
            for pod, marks in minutes.items()
            for minute, mark in enumerate(marks)
            if mark != " "
        )
        (folder / f"{name}.csv").write_text("value,timestamp_anon,container_ip\n" + "".join(rows))
    return read_trace(folder)


@pytest.mark.parametrize(
    ("changes", "cards", "waits_s", "timed_out", "parked_gib"),
    [
        ({"ratio": None}, 2, [0, 0, 0], 0, 0),
        # b waits for a's 30 idle seconds and 10 of parking; a for b's parking and 5 of its own restore.
        ({}, 1, [0, 40, 15], 0, 20),
        ({"mode": Mode.EXITING}, 1, [0, 30, 0], 0, 0),
        ({"mode": Mode.RELEASE}, 1, [0, 0], 1, 0),
        # There is host memory for a, but not for b beside it, so a never comes back.
        ({"host_gib_per_card": 15}, 1, [0, 40], 1, 10),
        ({"card_gib": 20}, 1, [0, 0, 0], 0, 0),
    ],
)
def test_two_pods_take_turns(tmp_path, changes, cards, waits_s, timed_out, parked_gib):
    outcome = replay(trace_of(tmp_path, TURNS), replace(ELASTIC, **changes))
    assert (outcome.cards, outcome.waits_s, outcome.timed_out) == (cards, waits_s, timed_out)
    assert outcome.most_parked_mib == parked_gib * 1024


def test_a_holder_that_is_never_idle_makes_the_other_time_out(tmp_path):
    outcome = replay(trace_of(tmp_path, {"a": "#######.....", "b": ".#.......#.."}), ELASTIC)
    assert (outcome.waits_s, outcome.timed_out) == ([0] * 7 + [10], 1)
    assert cells(outcome, reserved_cards=2) == ["1", "50%", "22.2", "0", "3", "9", "11.1", "10"]


def test_pods_that_do_not_overlap_need_one_card(tmp_path):
    outcome = replay(trace_of(tmp_path, {"a": "#.  ", "b": "  #."}), replace(ELASTIC, ratio=None))
    assert (outcome.cards, outcome.waits_s) == (1, [0, 0])


def test_the_trace_is_read_as_published_and_a_missing_file_is_named(tmp_path):
    unpacked = trace_of(tmp_path, TURNS)
    with tarfile.open(tmp_path / f"{DUTY}.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / f"{DUTY}.csv", f"{DUTY}.csv")
    (tmp_path / f"{DUTY}.csv").unlink()
    assert read_trace(tmp_path) == unpacked
    (tmp_path / f"{MEMORY}.csv").unlink()
    with pytest.raises(GpupoolError, match=MEMORY):
        read_trace(tmp_path)
