"""`gpupool sandbox`: a local Kubernetes with simulated cards."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from gpupool.errors import GpupoolError
from gpupool.sandbox import Sandbox
from gpupool.sandbox.host import as_typed
from gpupool.sandbox.plan import DEFAULT_GPUS, DEFAULT_NODES, MOST_NODES, make_plan

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def timed_progress() -> Callable[[str], None]:
    """Prints each step to stderr, with the seconds since this call."""
    start = time.monotonic()
    return lambda step: click.echo(
        f"{click.style(f'[{time.monotonic() - start:3.0f} s]', dim=True)} {step}", err=True
    )


def show_portal(sandbox: Sandbox, port: int | None = None) -> None:
    access = sandbox.open_portal(port)
    click.echo(f"Portal:    {access.url}\nPassword:  {access.password}\nAPI token: {access.token}")


@contextlib.contextmanager
def _as_wrong_use() -> Iterator[None]:
    try:
        yield
    except GpupoolError as error:
        raise click.UsageError(str(error)) from error


@click.group("sandbox")
def command() -> None:
    """Run a local Kubernetes with simulated cards. It needs Linux and root.

    Set GPUPOOL_SANDBOX_DIR to a folder of its own for each sandbox, to run several side by side.
    """


@command.command()
@click.option(
    "--nodes", type=click.IntRange(1, MOST_NODES), help=f"How many nodes.  [default: {DEFAULT_NODES}]"
)
@click.option(
    "--gpus",
    multiple=True,
    default=[DEFAULT_GPUS],
    show_default=True,
    metavar="CARDS",
    help="Each node's cards, such as 1xT4,1xA100 or none. Repeat it to give the nodes different cards.",
)
@click.option(
    "--nvidia-smi", type=EXISTING_FILE, help="NVIDIA's own nvidia-smi, in place of the simulated one."
)
@click.option(
    "--values", type=EXISTING_FILE, multiple=True, help="Helm values for the chart. May be repeated."
)
@click.option(
    "--driver-memory-limits",
    metavar="NODE",
    multiple=True,
    help="Give this node a driver that can limit a cgroup's memory itself. May be repeated.",
)
@click.option(
    "--old-driver",
    metavar="NODE",
    multiple=True,
    help="Give this node driver 550, which cannot checkpoint a process. May be repeated.",
)
@click.option(
    "--bare",
    metavar="NODE",
    multiple=True,
    help="Give this node its cards, but no driver or toolkit: gpupool installs them. May be repeated.",
)
@click.option(
    "--remote-engine",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Turn remote cards on, with this copy of LUPINE: bin/ and lib/, as in its images' /opt/lupine.",
)
@click.option("--no-install", is_flag=True, help="Start Kubernetes without gpupool.")
def up(
    nodes: int | None,
    gpus: tuple[str, ...],
    nvidia_smi: Path | None,
    values: tuple[Path, ...],
    driver_memory_limits: tuple[str, ...],
    old_driver: tuple[str, ...],
    bare: tuple[str, ...],
    remote_engine: Path | None,
    no_install: bool,
) -> None:
    """Start the cluster, and wait until GPU pods can be scheduled."""
    drivers = driver_memory_limits, old_driver, bare
    with _as_wrong_use():
        make_plan(nodes, gpus, nvidia_smi, values, not no_install, *drivers, remote_engine=remote_engine)
    progress = timed_progress()
    Sandbox().up(
        nodes, gpus, nvidia_smi, values, not no_install, progress, *drivers, remote_engine=remote_engine
    )
    look, down = as_typed("sandbox exec -- kubectl get nodes"), as_typed("sandbox down")
    progress(f"Ready. Try `{look}`; stop it with `{down}`.")


@command.command()
def down() -> None:
    """Stop the cluster, and remove all but its logs."""
    removed = Sandbox().down(timed_progress())
    click.echo("The sandbox is down." if removed else "The sandbox was not up.", err=True)


@command.command("exec", context_settings={"allow_interspersed_args": False})
@click.option(
    "--node", metavar="NAME", help="Run on this node (node1, node2, ...), with this folder at /mnt."
)
@click.argument("argv", nargs=-1, required=True, metavar="-- CMD...")
def execute(node: str | None, argv: tuple[str, ...]) -> None:
    """Run a command with kubectl, helm and KUBECONFIG set."""
    inside = Sandbox().command(argv, node)
    os.execv(inside[0], inside)


@command.command()
@click.argument("node")
@click.argument("card", type=click.IntRange(min=0))
@click.argument("fault")
def fault(node: str, card: int, fault: str) -> None:
    """Break a simulated card, or mend it.

    CARD is its index on NODE. FAULT is xid:NUMBER, ecc, lost, checkpoint:MIB_PER_S,
    checkpoint:sparse, checkpoint:fails, exclusive, prohibited or clear.
    """
    from gpupool.simulated_driver.faults import parse_fault

    with _as_wrong_use():
        parse_fault(fault)
    Sandbox().inject_fault(node, card, fault)


@command.command()
@click.option("--port", type=click.IntRange(1, 65535), help="Default: 9403, or any that is free.")
def portal(port: int | None) -> None:
    """Open the portal on 127.0.0.1 until `down`, and print how to sign in."""
    show_portal(Sandbox(), port)


@command.command()
def reload() -> None:
    """Rebuild gpupool's image from the current code, and run it."""
    progress = timed_progress()
    Sandbox().reload(progress)
    progress("Ready.")
