"""What elastic shares add to a launch and to the driver's own restore. Exits 1 on a missed target."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any

from shim_card import HERE, Machine, build_c, open_machine

from gpupool.simulated_driver import inject_fault

NOTEBOOK = [sys.executable, str(HERE.parent / "tests/gpu/notebook.py"), "driver", "16"]
LAUNCH_TARGET_NS, WAKE_TARGET_MS = 5, 20
IDLE_S = 1
REST_S = 2.5  # the shim counts a pause under 1.5 s as work, whatever the idle time


class Notebook:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self._answer()

    def _answer(self) -> Any:
        assert self._process.stdout
        return json.loads(self._process.stdout.readline() or sys.exit("a program ended early; see above"))

    def _ask(self, command: str) -> Any:
        print(command, file=self._process.stdin, flush=True)
        return self._answer()

    def first_call_ms(self) -> float:
        answer = self._ask("compare")
        if answer["differences"]:
            sys.exit(f"these came back changed: {answer['differences']}")
        return float(answer["first_call_s"] * 1000)

    def steps_ms(self, *names: str) -> float:
        answers = [self._ask(name) for name in names]
        if any(answer["result"] for answer in answers):
            sys.exit(f"a checkpoint call failed: {answers}")
        return float(sum(answer["seconds"] for answer in answers) * 1000)


def environment(machine: Machine) -> dict[str, str]:
    return machine.environment | {"GPUPOOL_RUN_DIR": str(machine.folder / "shares")}


def in_share(*options: str) -> list[str]:
    return [sys.executable, "-m", "gpupool", "run", *options, "--"]


@contextmanager
def notebook(machine: Machine, wrapper: list[str]) -> Iterator[Notebook]:
    pipe = subprocess.PIPE
    command = [*wrapper, *NOTEBOOK]
    with subprocess.Popen(command, env=environment(machine), stdin=pipe, stdout=pipe, text=True) as process:
        yield Notebook(process)


def compare_launches(machine: Machine, rounds: int) -> dict[str, object]:
    """Each process times its shim against the bare driver, so what is left between them is the gate."""
    command = [str(build_c("shim_cost.c", machine.folder / "shim_cost")), str(machine.libcuda), "51"]

    def shim_ns(*options: str) -> float:
        output = subprocess.check_output([*in_share(*options), *command], env=environment(machine))
        return float(json.loads(output.splitlines()[0])["added_ns"])

    pairs = [(shim_ns(), shim_ns("--elastic", "--park")) for _ in range(rounds)]
    added_ns = median(elastic - reserved for reserved, elastic in pairs)
    return {
        "case": "launch",
        "reserved_shim_ns": median(reserved for reserved, _ in pairs),
        "added_ns": round(added_ns, 1),
        "most_added_ns": round(max(elastic - reserved for reserved, elastic in pairs), 1),
        "target_ns": LAUNCH_TARGET_NS,
        "ok": added_ns < LAUNCH_TARGET_NS,
    }


def wake_result(case: str, driver_ms: list[float], pauses_ms: list[float]) -> dict[str, object]:
    own_ms = median(driver_ms)
    if min(pauses_ms) < own_ms / 2:
        sys.exit(f"{case}: the program had not been parked, so there is nothing to measure")
    added_ms = median(pauses_ms) - own_ms
    return {
        "case": case,
        "driver_ms": round(own_ms, 1),
        "added_ms": round(added_ms, 1),
        "most_added_ms": round(max(pauses_ms) - own_ms, 1),
        "target_ms": WAKE_TARGET_MS,
        "ok": added_ms < WAKE_TARGET_MS,
    }


def compare_wakes(machine: Machine, rounds: int) -> Iterator[dict[str, object]]:
    """The pause of a parked program's first call, less the same driver calls made with no gpupool."""
    with notebook(machine, []) as bare:
        times_ms = [
            (bare.steps_ms("Lock", "Checkpoint"), bare.steps_ms("Restore", "Unlock")) for _ in range(rounds)
        ]
    # That is also 60% of the memory, so no two such shares can have a card at once.
    share = in_share("--elastic", "--park", "--compute=60", f"--idle-seconds={IDLE_S}")
    with notebook(machine, share) as first:
        pauses_ms = []
        for _ in range(rounds):
            with notebook(machine, share):
                pass
            pauses_ms.append(first.first_call_ms())
        yield wake_result("wake on a free card", [back for _, back in times_ms], pauses_ms)
        with notebook(machine, share) as second:
            pauses_ms = []
            for turn in range(rounds):
                time.sleep(REST_S)
                pauses_ms.append((first, second)[turn % 2].first_call_ms())
    yield wake_result("wake that parks another", [out + back for out, back in times_ms], pauses_ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--real", action="store_true", help="use this machine's card, which must be its only one"
    )
    parser.add_argument("--rounds", type=int, default=9, choices=range(1, 100), metavar="N")
    arguments = parser.parse_args()
    with open_machine(None if arguments.real else 1) as machine:
        if not arguments.real:  # the host's page faults would drown the difference in noise
            inject_fault(machine.folder / "machine", 0, "checkpoint:sparse")
        results = [compare_launches(machine, arguments.rounds), *compare_wakes(machine, arguments.rounds)]
    for result in results:
        print(json.dumps(result))
    sys.exit(0 if all(result["ok"] for result in results) else 1)


if __name__ == "__main__":
    main()
