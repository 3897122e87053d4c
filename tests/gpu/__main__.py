"""The checks for a machine with a real, idle card. See docs/reference/verification.md."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.simulated_driver import SimulatedMachine
from tests.gpu.bench import Bench, FailedError, SkippedError
from tests.gpu.checks import CHECKS, first_card

WHOLE_RUN_S = 570


def time_is_up(*_):
    raise TimeoutError


def run_check(name, limit_s, check, simulated):
    started, outcome, detail = time.monotonic(), "passed", None
    with Bench(limit_s, simulated) as bench:
        try:
            if limit_s < 1:
                raise FailedError("not run: the whole run is out of time")
            signal.alarm(int(limit_s))
            check(bench)
        except SkippedError as reason:
            outcome, detail = "skipped", str(reason)
        except (TimeoutError, subprocess.TimeoutExpired):
            outcome, detail = "failed", f"no result in {limit_s:.0f} s"
        except Exception as error:  # the card is on loan: one broken check must not cost the others
            outcome, detail = "failed", str(error) if isinstance(error, FailedError) else repr(error)
        finally:
            signal.alarm(0)
    seconds = round(time.monotonic() - started, 1)
    print(f"{outcome:8}{name:28}{seconds:6} s  {detail or ''}", flush=True)
    return {
        "name": name,
        "outcome": outcome,
        "seconds": seconds,
        "detail": detail,
        "measured": bench.measured,
    }


def run_all(checks, output, simulated):
    card = first_card()
    print(f"{card.model}{' (simulated)' if simulated else ''}; results go to {output}", flush=True)
    signal.signal(signal.SIGALRM, time_is_up)
    deadline, results = time.monotonic() + WHOLE_RUN_S, []
    output.parent.mkdir(parents=True, exist_ok=True)
    for name, limit_s, check in checks:
        results.append(run_check(name, min(limit_s, deadline - time.monotonic()), check, simulated))
        report = {"version": 1, "simulated": simulated, "model": card.model, "checks": results}
        output.write_text(json.dumps(report, indent=2) + "\n")
    counts = [
        sum(each["outcome"] == outcome for each in results) for outcome in ("passed", "failed", "skipped")
    ]
    print("{} passed, {} failed, {} skipped".format(*counts))
    return counts[1] == 0


def main():
    parser = argparse.ArgumentParser(prog="make gpu-test", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], metavar="CHECK", help="patterns, such as 'cap-*'")
    parser.add_argument("--output", type=Path, default=Path("build/gpu-test.json"))
    parser.add_argument("--simulate", metavar="CARD", help="rehearse on a simulated card")
    parser.add_argument("--is-simulated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    checks = [check for check in CHECKS if any(fnmatch(check[0], name) for name in arguments.names)]
    if not checks:
        parser.error(f"no such check. There are: {', '.join(check[0] for check in CHECKS)}")
    try:
        if not arguments.simulate:
            sys.exit(0 if run_all(checks, arguments.output, arguments.is_simulated) else 1)
        # The loader reads its path once, so the rehearsal needs a new process.
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            machine = stack.enter_context(SimulatedMachine(folder, arguments.simulate))
            again = [sys.executable, "-m", "tests.gpu", *arguments.names, f"--output={arguments.output}"]
            variables = os.environ | machine.environment | {"GPUPOOL_RUN_DIR": str(folder / "shares")}
            sys.exit(subprocess.run([*again, "--is-simulated"], env=variables).returncode)
    except GpupoolError as error:
        sys.exit(f"error: {error}")


main()
