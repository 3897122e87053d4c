import asyncio

import click

from gpupool.cli.clusters import prefer_sandbox
from gpupool.cli.output import as_json
from gpupool.cli.sites import find_site, simulate_option
from gpupool.kube.client import ApiClient
from gpupool.kube.credentials import from_kubeconfig
from gpupool.local import share
from gpupool.overview.cluster import read_report
from gpupool.overview.report import Report
from gpupool.overview.table import show


@click.command()
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format.")
@click.option("--kubeconfig", metavar="FILE", help="Default: as for kubectl.")
@click.option("--context", metavar="NAME", help="Default: the current one.")
@click.option("--local", is_flag=True, help="Show the shares of `gpupool run` on this machine instead.")
@simulate_option
def command(
    output: str, kubeconfig: str | None, context: str | None, local: bool, simulate: str | None
) -> None:
    """Show the cluster's cards, their tenants, and the pods that wait.

    While a sandbox is up, this shows the sandbox, unless KUBECONFIG or an option names a cluster.
    """
    if local or simulate:
        if kubeconfig or context:
            raise click.UsageError(
                "--local and --simulate show this machine; drop --kubeconfig and --context."
            )
        report = share.read_report(find_site(simulate))
    else:
        prefer_sandbox(kubeconfig, context)
        report = asyncio.run(_read(kubeconfig, context))
    if output == "json":
        click.echo(as_json(report))
    else:
        show(report)


async def _read(kubeconfig: str | None, context: str | None) -> Report:
    async with ApiClient(await from_kubeconfig(kubeconfig, context)) as api:
        return await read_report(api)
