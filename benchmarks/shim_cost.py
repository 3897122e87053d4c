"""The CPU time that the shim adds to a call. Prints JSON for each case, and exits 1 on a missed target."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from shim_card import open_machine

HERE = Path(__file__).resolve().parent
TARGETS_NS = {None: 15, 50: 40}  # for a launch, by cap
ALLOCATION_TARGET_NS = 300


def build(program: Path) -> Path:
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", f"-I{HERE.parent / 'native/include'}"]
    subprocess.run(["cc", *flags, HERE / "shim_cost.c", "-ldl", "-o", program], check=True)
    return program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true", help="use this machine's first card")
    parser.add_argument("--pairs", type=int, default=201, help="of blocks of 20,000 calls")
    parser.add_argument("--program", type=Path, help="a prebuilt shim_cost.c")
    arguments = parser.parse_args()
    all_ok = True
    with open_machine(None if arguments.real else 1) as machine:
        program = arguments.program or build(machine.folder / "shim_cost")
        for cap, launch_target_ns in TARGETS_NS.items():
            command = [program, machine.libcuda, str(arguments.pairs)]
            for line in subprocess.check_output(command, env=machine.share(0, cap)).splitlines():
                result = json.loads(line)
                target_ns = launch_target_ns if result["case"].startswith("launch") else ALLOCATION_TARGET_NS
                ok = result["added_ns"] <= target_ns
                print(json.dumps(result | {"cap": cap, "target_ns": target_ns, "ok": ok}), flush=True)
                all_ok &= ok
    sys.exit(0 if all_ok else 1)


if __name__ == "__main__":
    main()
