import asyncio

import click
from rich.text import Text

from gpupool.advice.quota_table import QuotaReport, read_quotas, show_quotas, title_of
from gpupool.cli.clusters import kubeconfig_options, prefer_sandbox
from gpupool.cli.output import as_json
from gpupool.console import table_console
from gpupool.kube.client import ApiClient
from gpupool.kube.contexts import NAME, default_namespace
from gpupool.kube.credentials import from_kubeconfig
from gpupool.printable import printable


@click.command()
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option("-A", "--all-namespaces", is_flag=True, help="Show every namespace's.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format.")
@kubeconfig_options
def command(
    namespace: str | None, all_namespaces: bool, output: str, kubeconfig: str | None, context: str | None
) -> None:
    """Show each GpuQuota: its guarantee and ceiling, and what is used, borrowed and lendable.

    Borrowed is the use beyond the guarantee, which others may take back. Lendable is the part of
    the guarantee that is idle, which others may use meanwhile.
    """
    if namespace is not None and all_namespaces:
        raise click.UsageError("Give -n or -A, not both.")
    if namespace is not None and not NAME.fullmatch(namespace):
        raise click.UsageError(f"{namespace!r} is not the name of a namespace.")
    prefer_sandbox(kubeconfig, context)

    async def read() -> tuple[QuotaReport, str | None]:
        async with ApiClient(await from_kubeconfig(kubeconfig, context)) as api:
            scope = None if all_namespaces else namespace or default_namespace(kubeconfig, context)
            return await read_quotas(api, scope), scope

    report, scope = asyncio.run(read())
    if output == "json":
        click.echo(as_json(report))
    elif report.quotas:
        _show(report, with_namespace=scope is None)
    else:
        click.echo(f"No GpuQuota in {scope or 'any namespace'}, so nothing is limited or guaranteed there.")


def _show(report: QuotaReport, *, with_namespace: bool) -> None:
    console = table_console()
    show_quotas(console, report.quotas, with_namespace=with_namespace)
    messages = [
        f"{title_of(each, with_namespace=with_namespace)}: {each.message}"
        for each in report.quotas
        if each.message
    ]
    if messages or report.notes:
        console.print()
    for line in (*messages, *report.notes):
        console.print(Text(printable(line), "yellow"))
