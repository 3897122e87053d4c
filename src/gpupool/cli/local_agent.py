from contextlib import nullcontext
from pathlib import Path

import click

from gpupool.cli.sites import simulate_option, simulated_machine
from gpupool.local.agent import serve


@click.command()
@click.option("--nvml", type=click.Path(path_type=Path), required=True)
@click.option("--folder", type=click.Path(path_type=Path), required=True)
@simulate_option
def command(nvml: Path, folder: Path, simulate: str | None) -> None:
    """The agent that `gpupool run` starts by itself."""
    serve(nvml, folder, lambda: simulated_machine(folder, simulate) if simulate else nullcontext())
