"""What a check works with: programs on the card, inside a share or bare, under one deadline."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parents[1] / "shim" / "programs"


class SkippedError(Exception):
    pass


class FailedError(Exception):
    pass


def require(condition, message):
    if not condition:
        raise FailedError(message)


class Bench(ExitStack):
    """On leaving, it ends every process that it started. `measured` is kept even if the check fails."""

    def __init__(self, limit_s, simulated):
        super().__init__()
        self.deadline, self.simulated, self.measured = time.monotonic() + limit_s, simulated, {}

    def start(self, *argv, share=None, variables=None):
        """Runs Python with `argv`; with `share`, under `gpupool run` with those options."""
        wrapper = [] if share is None else [sys.executable, "-m", "gpupool", "run", *map(str, share), "--"]
        errors = self.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        process = subprocess.Popen(
            [*wrapper, sys.executable, *map(str, argv)],
            env=os.environ | (variables or {}),
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
        process.errors = errors
        self.callback(_end, process)
        return process

    def results(self, process, stdin=""):
        """The JSON lines that the program prints before it ends."""
        output, _ = process.communicate(stdin, timeout=self.deadline - time.monotonic())
        lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
        process.errors.seek(0)
        require(lines, f"status {process.returncode} and no result: {process.errors.read()[-1500:]}")
        return lines

    def run(self, *argv, stdin="", **options):
        return self.results(self.start(*argv, **options), stdin)[-1]

    def line(self, process):
        """The program's next line. A hang ends with the check's own alarm."""
        text = process.stdout.readline().strip()
        process.errors.seek(0)
        require(text, f"the program ended early: {process.errors.read()[-1500:]}")
        return text


def _end(process):
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # a process stuck in the driver must not stop the run
            process.wait(5)
