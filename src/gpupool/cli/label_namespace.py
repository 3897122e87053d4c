"""`gpupool label-namespace`, for the chart's hook: Helm cannot label the namespace that it installs into."""

import asyncio

import click

from gpupool.kube.client import ApiClient
from gpupool.kube.credentials import in_cluster
from gpupool.kube.objects import Object


@click.command()
@click.argument("namespace")
@click.option("--label", "labels", type=(str, str), multiple=True, metavar="KEY VALUE")
def command(namespace: str, labels: tuple[tuple[str, str], ...]) -> None:
    """Give a namespace the labels that it lacks. One that an administrator has set is kept."""
    asyncio.run(_add_missing(f"/api/v1/namespaces/{namespace}", dict(labels)))


async def _add_missing(path: str, wanted: dict[str, str]) -> None:
    async with ApiClient(in_cluster()) as api:
        present = (await api.get(path, Object)).metadata.labels
        if missing := {key: value for key, value in wanted.items() if key not in present}:
            await api.patch(path, {"metadata": {"labels": missing}})
    for key, value in wanted.items():
        click.echo(f"Kept {key}={present[key]}" if key in present else f"Set {key}={value}")
