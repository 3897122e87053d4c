import subprocess
import sys
from collections.abc import Sequence

import click

from gpupool import assets
from gpupool.cli.sandbox import show_portal, timed_progress
from gpupool.errors import GpupoolError
from gpupool.sandbox import Sandbox
from gpupool.sandbox.host import as_typed

START_TIMEOUT_S = 180
SHOWN_POD = "native"


@click.command()
def command() -> None:
    """Start two nodes with simulated cards, run the examples, and show the result. Needs Linux and root.

    The cluster stays up for you to try; `gpupool sandbox down` removes it.
    """
    sandbox, progress, examples = Sandbox(), timed_progress(), str(assets.examples_dir())
    sandbox.up(progress=progress)
    progress(f"Applying the examples in {examples}")
    for name in _run(sandbox, ["kubectl", "apply", "-f", examples, "-o", "name"]).split():
        progress(f"Waiting for {name}")
        condition = "Ready" if name.startswith("pod/") else "Available"
        _run(
            sandbox,
            ["kubectl", "wait", name, f"--for=condition={condition}", f"--timeout={START_TIMEOUT_S}s"],
        )

    _show(sandbox, f"The pod `{SHOWN_POD}` asked for 4 GiB, and sees a card of that size:", ["nvidia-smi"])
    _show(sandbox, "Its kernels run:", ["cuda-client", "vector-add"])
    _show(sandbox, "It cannot have 5 GiB:", ["cuda-client", "alloc", "5120"], expected_status=1)
    _heading("The simulated cards, and who holds them:", ["gpupool", "status"])
    click.echo(_run(sandbox, [sys.executable, "-P", "-m", "gpupool", "status"]))
    click.secho("To watch the pool, open this in a browser and sign in with the password:", bold=True)
    show_portal(sandbox)
    click.echo(
        "\nThe cluster is still up. Try:\n"
        f"  {as_typed('sandbox exec -- kubectl get pods -o wide')}\n"
        f"  {as_typed('sandbox down')}"
    )


def _show(sandbox: Sandbox, title: str, argv: Sequence[str], expected_status: int = 0) -> None:
    command = ["kubectl", "exec", SHOWN_POD, "--", *argv]
    _heading(title, command)
    click.echo(_run(sandbox, command, expected_status), nl=False)


def _heading(title: str, argv: Sequence[str]) -> None:
    click.secho(f"\n{title}", bold=True)
    click.secho(f"$ {' '.join(argv)}", dim=True)


def _run(sandbox: Sandbox, argv: Sequence[str], expected_status: int = 0) -> str:
    result = subprocess.run(sandbox.command(argv), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode != expected_status:
        raise GpupoolError(
            f"`{' '.join(argv)}` ended with status {result.returncode}:\n{result.stdout}{result.stderr}"
            "The cluster is still up: `gpupool status` tells why a pod waits."
        )
    return result.stdout
