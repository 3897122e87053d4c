import math
import sys
from functools import partial
from pathlib import Path

import click

from gpupool.agent.settings import ElasticTerms
from gpupool.cli.sites import find_site, simulate_option
from gpupool.dialects import DialectSettings
from gpupool.local.child import run_to_end
from gpupool.local.share import Share
from gpupool.model.quantity import parse_quantity
from gpupool.model.request import CardFilter, ContainerRequest, Request
from gpupool.model.sizes import MIB
from gpupool.shim.limits import MAX_CARDS, MAX_MEMORY_MIB, MAX_WAIT_S

NOT_EXECUTABLE, NOT_FOUND = 126, 127
TERMS = ElasticTerms()


def _memory_mib(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    size = parse_quantity(text.replace(" ", "").removesuffix("B"))
    if size is None or not MIB <= size <= MAX_MEMORY_MIB * MIB:
        raise click.BadParameter(f"{text!r} is not a size of 1Mi to 16Ti. Give a unit, as in 8Gi or 512Mi.")
    return -(-size // MIB)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--memory",
    "memory_mib",
    metavar="SIZE",
    callback=_memory_mib,
    help="On each card, such as 8Gi.  [default: the same percentage as --compute, else a quarter]",
)
@click.option(
    "--compute",
    type=click.IntRange(1, 100),
    metavar="PERCENT",
    help="Of each card, booked and capped.  [default: a part of what is not booked]",
)
@click.option("--gpus", type=click.IntRange(1, MAX_CARDS), default=1, help="Cards to take a share of.")
@click.option(
    "--model", "models", multiple=True, metavar="NAME", help="Use only such a card. May be repeated."
)
@click.option("--lend-compute", is_flag=True, help="Go past --compute while the card has idle time.")
@click.option("--wait", is_flag=True, help="Wait for room instead of failing.")
@click.option("--elastic", is_flag=True, help="Hold the cards only while in use, and take turns with others.")
@click.option("--park", is_flag=True, help="With --elastic: when idle, may be moved to host memory.")
@click.option(
    "--idle-seconds",
    type=click.FloatRange(0, MAX_WAIT_S),
    metavar="S",
    help=f"With --elastic: until an unused share is lent out.  [default: {TERMS.idle_seconds}]",
)
@click.option(
    "--wait-seconds",
    type=click.FloatRange(1, MAX_WAIT_S),
    metavar="S",
    help=f"With --elastic: how long a CUDA call waits for its turn.  [default: {TERMS.wait_seconds}]",
)
@click.option(
    "--on-overrun",
    type=click.Choice(["report", "kill"]),
    default="report",
    show_default=True,
    help="For a program that gets round the shim and holds more than its share.",
)
@simulate_option
@click.argument("argv", nargs=-1, required=True, metavar="-- CMD...")
def command(
    memory_mib: int | None,
    compute: int | None,
    gpus: int,
    models: tuple[str, ...],
    lend_compute: bool,
    wait: bool,
    elastic: bool,
    park: bool,
    idle_seconds: float | None,
    wait_seconds: float | None,
    on_overrun: str,
    simulate: str | None,
    argv: tuple[str, ...],
) -> None:
    """Run a command on a share of this machine's cards, with no Kubernetes and no root.

    \b
      gpupool run --memory 8Gi --compute 30 -- python train.py
      gpupool run --simulate T4 --memory 4Gi -- nvidia-smi

    The exit status is the command's. `gpupool status --local` shows everyone's shares.
    """
    container = ContainerRequest(
        container="main",
        gpus=gpus,
        memory_mib=memory_mib,
        compute_percent=compute,
        implied_memory_percent=compute or DialectSettings().unsized_memory_percent,
    )
    terms = _terms(elastic, park, idle_seconds=idle_seconds, wait_seconds=wait_seconds)
    share = Share(find_site(simulate), Path(argv[0]).name, _tell, lend_compute=lend_compute, terms=terms)
    try:
        environment = share.acquire(
            Request(containers=(container,), cards=CardFilter(models=models), elastic=elastic), wait=wait
        )
        sys.exit(_run(argv, environment, partial(share.follow_agent, kill_on_overrun=on_overrun == "kill")))
    finally:
        share.release()


def _terms(elastic: bool, park: bool, **seconds: float | None) -> ElasticTerms:
    given = {name: value for name, value in seconds.items() if value is not None}
    if (park or given) and not elastic:
        raise click.UsageError(
            "--park, --idle-seconds and --wait-seconds are for elastic shares. Add --elastic."
        )
    if any(map(math.isnan, given.values())):
        raise click.UsageError("nan is not a time. Give a number of seconds.")
    return ElasticTerms(parking=park, **given)


def _run(argv: tuple[str, ...], environment: dict[str, str], meanwhile: partial[None]) -> int:
    try:
        return run_to_end(argv, environment, meanwhile)
    except (OSError, ValueError) as error:
        _tell(f"cannot run {argv[0]!r}: {getattr(error, 'strerror', error)}")
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE


def _tell(message: str) -> None:
    click.echo(f"gpupool: {message}", err=True)
