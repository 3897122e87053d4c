"""The CPU time that the shim adds to a call. Prints JSON for each case, and exits 1 on a missed target."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from shim_card import Machine, build_c, open_machine

TARGETS_NS = {None: 15, 50: 40}  # for a launch, by cap
ALLOCATION_TARGET_NS = 300


def start_up_us(environment: dict[str, str]) -> float:
    """The CPU time of a program that does nothing."""
    usage = os.wait4(os.posix_spawn("/bin/true", ["true"], environment), 0)[2]
    return (usage.ru_utime + usage.ru_stime) * 1e6


def compare_start_up(machine: Machine, pairs: int) -> dict[str, object]:
    preloading = {"LD_PRELOAD": machine.share(0, None)["LD_PRELOAD"]}
    times_us = [(start_up_us({}), start_up_us(preloading)) for _ in range(pairs)]
    return {
        "case": "start a program",
        "bare_us": round(median(bare for bare, _ in times_us)),
        "added_us": round(median(loaded - bare for bare, loaded in times_us)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true", help="use this machine's first card")
    parser.add_argument("--pairs", type=int, default=201, help="of blocks of 20,000 calls")
    parser.add_argument("--program", type=Path, help="a prebuilt shim_cost.c")
    arguments = parser.parse_args()
    all_ok = True
    with open_machine(None if arguments.real else 1) as machine:
        program = arguments.program or build_c("shim_cost.c", machine.folder / "shim_cost")
        for cap, launch_target_ns in TARGETS_NS.items():
            command = [program, machine.libcuda, str(arguments.pairs)]
            for line in subprocess.check_output(command, env=machine.share(0, cap)).splitlines():
                result = json.loads(line)
                target_ns = launch_target_ns if result["case"].startswith("launch") else ALLOCATION_TARGET_NS
                ok = result["added_ns"] <= target_ns
                print(json.dumps(result | {"cap": cap, "target_ns": target_ns, "ok": ok}), flush=True)
                all_ok &= ok
        print(json.dumps(compare_start_up(machine, arguments.pairs)))
    sys.exit(0 if all_ok else 1)


if __name__ == "__main__":
    main()
