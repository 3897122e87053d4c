from functools import partial
from pathlib import Path

import click

from gpupool.controller.main import serve
from gpupool.controller.settings import ControllerSettings
from gpupool.service import read_settings, run_until_stopped


@click.command()
@click.option("--settings", type=click.Path(path_type=Path), help="The JSON file that the chart writes.")
def command(settings: Path | None) -> None:
    """Run the webhook and the scheduler extender, in the pod that the chart makes."""
    run_until_stopped(partial(serve, read_settings(settings, ControllerSettings)))
