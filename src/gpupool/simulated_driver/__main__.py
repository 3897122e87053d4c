"""`python -m gpupool.simulated_driver --root ROOT [fault CARD FAULT]`."""

import argparse
import signal
import sys
from contextlib import suppress
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.simulated_driver.daemon import Daemon
from gpupool.simulated_driver.faults import FAULTS, inject_fault


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m gpupool.simulated_driver",
        description="Run the simulated driver's daemon, or inject a fault into a running one.",
    )
    parser.add_argument("--root", type=Path, required=True, help="where the driver is installed")
    parser.add_argument("--owner-pid", type=int, help="end when this parent process does")
    fault = parser.add_subparsers(dest="command").add_parser("fault", help="inject a fault")
    fault.add_argument("card", type=int, help="the card's index")
    fault.add_argument("fault", help=FAULTS)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if arguments.command:
            inject_fault(arguments.root, arguments.card, arguments.fault)
        else:
            with suppress(KeyboardInterrupt):
                Daemon(arguments.root).serve(arguments.owner_pid)
    except GpupoolError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
