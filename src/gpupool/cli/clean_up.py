"""`gpupool clean-up`."""

import asyncio

import click

from gpupool.cli.clusters import kubeconfig_options, prefer_sandbox
from gpupool.kube.client import ApiClient
from gpupool.kube.credentials import from_kubeconfig
from gpupool.kube.release import USUAL_NAMESPACE
from gpupool.uninstalling import clean_up


@click.command()
@click.option(
    "--gpupool-namespace",
    metavar="NAME",
    default=USUAL_NAMESPACE,
    show_default=True,
    help="Where gpupool was installed.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and change nothing.")
@kubeconfig_options
def command(gpupool_namespace: str, dry_run: bool, kubeconfig: str | None, context: str | None) -> None:
    """Remove what an uninstalled gpupool wrote: labels and cordons on Nodes, DaemonSets, Leases, GpuNodes.

    `helm uninstall` runs this in a Job. Run it yourself if that Job failed or was skipped. It leaves
    tenants, GpuQuotas, and every label that someone else has set.
    """
    prefer_sandbox(kubeconfig, context)

    async def run() -> None:
        async with ApiClient(await from_kubeconfig(kubeconfig, context)) as api:
            await clean_up(api, gpupool_namespace, click.echo, dry_run=dry_run)

    asyncio.run(run())
    if not dry_run:
        click.echo("The clean-up is complete.")
