from pathlib import Path
from typing import TextIO

import click

from gpupool.bringup.probe import examine
from gpupool.errors import GpupoolError
from gpupool.model import stored


@click.command()
@click.option("--root", type=click.Path(exists=True, file_okay=False, path_type=Path), default="/")
@click.option("--output", type=click.File("w"), default="-")
def command(root: Path, output: TextIO) -> None:
    """Say whether a node has cards, a driver and a toolkit (the controller runs this)."""
    try:
        output.write(stored.encode(examine(root)) + "\n")
    except OSError as error:
        raise GpupoolError(f"cannot examine the node: {error}") from error
