"""`make chaos`: churns GPU pods on a sandbox while its parts fail. See docs/reference/faults.md."""

import json
import os
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import click
import msgspec

from gpupool.errors import GpupoolError
from gpupool.sandbox import Sandbox
from tests.chaos import report
from tests.chaos.run import GPUS, VALUES, Run
from tests.remote.engines import small_engine
from tests.support.shared_sandbox import keep_logs


def _cut_short(run, *_):
    run.cut_short = True
    run.say("Going on to the last checks. Press Ctrl-C again to stop at once")
    signal.signal(signal.SIGINT, signal.default_int_handler)


@click.command()
@click.option("--seed", type=int, default=1)
@click.option("--faults", type=click.IntRange(0), default=200)
@click.option("--pods", type=click.IntRange(0), default=2000)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="build/chaos")
def main(seed, faults, pods, out):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    out.mkdir(parents=True, exist_ok=True)
    kept, passed = os.environ.get("GPUPOOL_TEST_SANDBOX"), False
    with tempfile.TemporaryDirectory(prefix="gpupool-") as scratch:
        sandbox = Sandbox(Path(kept or scratch))
        try:
            sandbox.up(
                gpus=GPUS, values=[VALUES], remote_engine=small_engine(), quick_restarts=True, progress=print
            )
            run = Run(sandbox, seed, faults, pods)
            signal.signal(signal.SIGINT, partial(_cut_short, run))
            run.go()
            result = report.verdict(run, sandbox.state.logs)
            (out / "result.json").write_text(json.dumps(result, indent=1))
            (out / "record.json").write_bytes(msgspec.json.encode(run.record))
            print(f"\n{report.summary(result)}\n\nThe details are in {out / 'result.json'}")
            passed = result["ok"]
        except GpupoolError as error:
            raise click.ClickException(str(error)) from error
        finally:
            if not kept and sandbox.state.logs.is_dir():
                sandbox.down()
                if not passed:
                    keep_logs(sandbox, out / "logs")
    sys.exit(not passed)


main()
