import asyncio
import io
import logging
import sys
from typing import Any
from urllib.parse import quote

import click
from rich.console import Console

from gpupool.cli.clusters import cluster_options, prefer_sandbox
from gpupool.cli.output import as_json
from gpupool.errors import GpupoolError
from gpupool.kube import objects
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.credentials import from_kubeconfig
from gpupool.kube.gpu_nodes import GPU_NODES
from gpupool.kube.objects import selector_of
from gpupool.kube.pods import PODS
from gpupool.kube.release import release_namespace
from gpupool.model.names import NAME_LABELS
from gpupool.overview.agents import through_api_server
from gpupool.overview.live import LiveView
from gpupool.overview.report import Report
from gpupool.service import background, wait_at_most
from gpupool.top.frame import Pager, whole_frame
from gpupool.top.screen import Screen
from gpupool.top.selection import Order, Selection, View

FIRST_READ_S = 120
ANY_LIST = objects.ObjectList[objects.Object]


@click.command()
@click.option("--view", type=click.Choice(View, case_sensitive=False), default="cards", help="What to list.")
@click.option(
    "--sort",
    "order",
    type=click.Choice(Order, case_sensitive=False),
    default="name",
    help="By use, largest first. idle: granted and not used.",
)
@click.option("-n", "--namespace", metavar="NAME", help="Only this namespace's tenants.")
@click.option("--node", metavar="NAME", help="Only this node.")
@click.option("--filter", "text", default="", metavar="WORDS", help="Such as 'a100 train', or 'unaccounted'.")
@click.option("--once", is_flag=True, help="Print everything once and exit, as in a pipe.")
@click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="json implies --once."
)
@cluster_options
def command(
    once: bool,
    output: str,
    kubeconfig: str | None,
    context: str | None,
    gpupool_namespace: str | None,
    **selection: Any,
) -> None:
    """Watch what each card and tenant uses against what it is granted.

    Keys: q quits, v changes the view, s the order, / filters, and arrows and page keys scroll.
    While a sandbox is up, this shows the sandbox, unless KUBECONFIG or an option names a cluster.
    """
    prefer_sandbox(kubeconfig, context)
    logging.disable()  # the watches log each retry, and the view says the same once
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a process may be named in any script
    console, chosen = Console(highlight=False), Selection(**selection)
    live = console.file.isatty() and not (once or output == "json" or console.is_dumb_terminal)

    async def run() -> Report | None:
        async with ApiClient(await from_kubeconfig(kubeconfig, context)) as api:
            view = await _open_view(api, gpupool_namespace)
            async with background(view.run()):
                return await (_watch(view, Screen(console, Pager(chosen))) if live else _read_once(view))

    if report := asyncio.run(run()):
        _print(console, report, chosen, output)


async def _open_view(api: ApiClient, namespace: str | None) -> LiveView:
    """A watch retries for ever, so what would always fail is tried here first."""
    namespace = namespace or await release_namespace(api)
    for path in (GPU_NODES, PODS):
        try:
            await api.get(path, ANY_LIST, {"limit": "1"})
        except ApiError as error:
            if error.not_found:
                raise GpupoolError("gpupool is not installed in this cluster: it has no GpuNodes") from error
            raise
    ours = {"labelSelector": selector_of(NAME_LABELS)}
    if not (await api.get(f"/api/v1/namespaces/{quote(namespace, '')}/pods", ANY_LIST, ours)).items:
        raise GpupoolError(
            f"gpupool has no pods in {namespace!r}. Name its namespace with --gpupool-namespace."
        )
    return LiveView(api, namespace, through_api_server(api))


async def _watch(view: LiveView, screen: Screen) -> None:
    async def read() -> Report | None:
        return await view.report() if view.synced.is_set() or view.troubles() else None

    await screen.show(read)


async def _read_once(view: LiveView) -> Report:
    if not await wait_at_most(view.measured, FIRST_READ_S) and not view.synced.is_set():
        raise GpupoolError(
            " ".join([f"the cluster could not be read in {FIRST_READ_S} s.", *view.troubles()])
        )
    return await view.report()


def _print(console: Console, report: Report, selection: Selection, output: str) -> None:
    if output == "json":
        click.echo(as_json(selection.narrowed(report)))
    elif console.file.isatty():
        console.print(*whole_frame(report, selection, console.width), sep="\n")
    else:
        click.echo("\n".join(line.plain.rstrip() for line in whole_frame(report, selection, None)))
