from functools import partial

import click

from gpupool.cli.cordon import card_arguments, mark, on_cards


@click.command()
@card_arguments
def command(words: tuple[str, ...], dry_run: bool, kubeconfig: str | None, context: str | None) -> None:
    """Open cordoned cards to new pods again.

    \b
      gpupool uncordon node1 0 1
      gpupool uncordon GPU-0a1b2c3d
    """
    on_cards(partial(mark, cordoned=False, dry_run=dry_run), words, kubeconfig, context)
