import asyncio
import signal
import sys

import click
from rich.console import Console

from gpupool.bringup.validation.on_demand import OnDemand, Report, gpu_nodes
from gpupool.bringup.validation.table import show_report
from gpupool.cli.clusters import cluster_options, prefer_sandbox
from gpupool.cli.durations import Duration
from gpupool.cli.output import as_json
from gpupool.console import PIPE_WIDTH
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient
from gpupool.kube.contexts import NAME
from gpupool.kube.credentials import from_kubeconfig
from gpupool.kube.gpu_nodes import GpuNode
from gpupool.kube.release import release_namespace
from gpupool.model.sizes import count_of, some_of
from gpupool.printable import printable


@click.command()
@click.argument("nodes", nargs=-1, metavar="[NODE]...")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format.")
@click.option(
    "--timeout", "timeout_s", type=Duration(), default="2m", show_default=True, help="For each node."
)
@cluster_options
def command(
    nodes: tuple[str, ...],
    output: str,
    timeout_s: float,
    gpupool_namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Run a pod on each GPU node that adds two vectors on every card and checks the memory limit.

    The pod takes the path of any tenant, through the webhook, the scheduler, the device plugin and the shim.
    It displaces nobody, so full cards are left untested. No node is opened or closed by the result.

    The exit status is 1 if a node fails, or if none could be tested.
    """
    if gpupool_namespace is not None and not NAME.fullmatch(gpupool_namespace):
        raise click.UsageError(f"{gpupool_namespace!r} is not the name of a namespace.")
    prefer_sandbox(kubeconfig, context)

    async def validate() -> tuple[Report, dict[str, GpuNode]]:
        _end_as_on_ctrl_c(signal.SIGTERM, signal.SIGHUP)
        async with ApiClient(await from_kubeconfig(kubeconfig, context)) as api:
            known = await gpu_nodes(api)
            chosen, namespace = _choose(nodes, known), gpupool_namespace or await release_namespace(api)
            if output == "text":
                _say(f"Validating {count_of(len(chosen), 'node')}...")
            return await OnDemand(api, namespace, timeout_s or float("inf"), _say).run(chosen), known

    try:
        report, known = asyncio.run(validate())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    if output == "json":
        click.echo(as_json(report))
    else:
        console = Console(highlight=False, width=None if sys.stdout.isatty() else PIPE_WIDTH)
        show_report(
            console, report, {card.uuid: card for node in known.values() for card in node.status.cards}
        )
    sys.exit(0 if report.ok else 1)


def _choose(named: tuple[str, ...], known: dict[str, GpuNode]) -> list[str]:
    if not known:
        raise GpupoolError("the cluster has no GPU node. `gpupool doctor --cluster` may say why.")
    if unknown := [name for name in named if name not in known]:
        raise click.UsageError(f"{unknown[0]!r} is not a GPU node. Those are {some_of(sorted(known))}.")
    return list(dict.fromkeys(named)) or sorted(known)


def _end_as_on_ctrl_c(*signals: signal.Signals) -> None:
    if task := asyncio.current_task():
        for number in signals:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)


def _say(line: str) -> None:
    click.echo(printable(line), err=True)
