import asyncio

import click
import msgspec

from gpupool.kube.client import ApiClient
from gpupool.kube.credentials import from_kubeconfig
from gpupool.overview.cluster import read_report
from gpupool.overview.report import Report
from gpupool.overview.table import show


@click.command()
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format.")
@click.option("--kubeconfig", metavar="FILE", help="Default: as for kubectl.")
@click.option("--context", metavar="NAME", help="Default: the current one.")
def command(output: str, kubeconfig: str | None, context: str | None) -> None:
    """Show the cluster's cards, their tenants, and the pods that wait."""
    report = asyncio.run(_read(kubeconfig, context))
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
    else:
        show(report)


async def _read(kubeconfig: str | None, context: str | None) -> Report:
    async with ApiClient(await from_kubeconfig(kubeconfig, context)) as api:
        return await read_report(api)
