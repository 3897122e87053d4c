"""How close compute caps land, by work completed. Prints a line of JSON for each case; exits 1 on a miss."""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from queue import SimpleQueue

from shim_card import PROGRAMS, Machine, open_machine

TOLERANCE_POINTS = 3
LOAD = [sys.executable, "-S", str(PROGRAMS / "gpu_load.py")]
KINDS = ["short", "long", "graph", "mixed"]


@dataclass(frozen=True)
class Tenant:
    cap: int | None
    expected: int | None  # None: there to compete, and not scored
    lend: bool = False


# A card gives two busy processes equal turns, so 75 is possible only if the neighbour is held to the rest.
CASES = {
    **{f"alone-{cap}": [Tenant(cap, cap)] for cap in (10, 25, 50, 75)},
    **{f"beside-{cap}": [Tenant(cap, cap), Tenant(None, None)] for cap in (10, 25, 50)},
    "beside-75": [Tenant(75, 75), Tenant(25, 25)],
    "pair-30-70": [Tenant(30, 30), Tenant(70, 70)],
    "lend-alone": [Tenant(30, 100, lend=True)],
    "lend-30-70": [Tenant(30, 30, lend=True), Tenant(70, 70, lend=True)],
}


def measure(machine: Machine, card: int, tenants: list[Tenant], options: list[str]) -> list[float]:
    with ExitStack() as stack:
        loads = []
        for tenant in tenants:
            environment = machine.share(card, tenant.cap, lend=tenant.lend)
            load = subprocess.Popen(
                [*LOAD, "--wait", *options],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            loads.append(stack.enter_context(load))
            stack.callback(load.kill)
        if any(load.stdout.readline() != "ready\n" for load in loads):
            sys.exit("a load did not start; its messages are above")
        for load in loads:
            print(file=load.stdin, flush=True)
        return [json.loads(load.stdout.readline())["percent"] for load in loads]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--real", action="store_true", help="use this machine's first card, which must be idle"
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--warm-up-s", type=float, default=0, help="by default, scored from the first launch")
    parser.add_argument(
        "--cards", type=int, default=4, help="simulated cards, each running one case at a time"
    )
    parser.add_argument(
        "--rough-nvml", choices=["one_pid", "own_only", "node_pids", "silent"], help="see shim_rough_nvml.c"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    card_count = 1 if arguments.real else arguments.cards
    options = [f"--seconds={arguments.seconds}", f"--warm-up-s={arguments.warm_up_s}"]
    idle_cards: SimpleQueue[int] = SimpleQueue()
    for card in range(card_count):
        idle_cards.put(card)

    def run(case: str, kind: str) -> bool:
        card, tenants = idle_cards.get(), CASES[case]
        try:
            percents = measure(machine, card, tenants, [*options, f"--kind={kind}"])
        finally:
            idle_cards.put(card)
        expected = [tenant.expected for tenant in tenants]
        ok = all(
            want is None or abs(got - want) <= TOLERANCE_POINTS
            for got, want in zip(percents, expected, strict=True)
        )
        result = {"case": case, "kind": kind, "expected": expected, "percent": percents, "ok": ok}
        print(json.dumps(result) + "\n", end="", flush=True)
        return ok

    with (
        open_machine(None if arguments.real else card_count) as machine,
        ThreadPoolExecutor(card_count) as pool,
    ):
        if arguments.rough_nvml:
            machine = machine.with_rough_nvml(arguments.rough_nvml)
        if arguments.real:
            calibration = subprocess.check_output([*LOAD, "--calibrate"], env=machine.environment)
            options.append(f"--rounds-per-ms={json.loads(calibration)['rounds_per_ms']}")
        runs = [pool.submit(run, case, kind) for case in arguments.cases for kind in arguments.kinds]
        sys.exit(0 if all(done.result() for done in runs) else 1)


if __name__ == "__main__":
    main()
