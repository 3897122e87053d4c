"""`gpupool check`."""

import sys
from typing import Any

import click

from gpupool.admission import AdmissionSettings, DialectSettings
from gpupool.cli.output import as_json
from gpupool.manifests import check_sources
from gpupool.manifests.text_report import render
from gpupool.model.card import SLOTS_PER_CARD
from gpupool.remote.settings import RemoteSettings

_DEFAULTS = DialectSettings()


@click.command(context_settings={"show_default": True})
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True)
)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format.")
@click.option(
    "--shares-per-card",
    type=click.IntRange(1, SLOTS_PER_CARD),
    default=_DEFAULTS.shares_per_card,
    metavar="N",
    help="How many shares that name no size fill a card.",
)
@click.option(
    "--aliyun-memory-unit",
    type=click.Choice(["GiB", "MiB"]),
    default=_DEFAULTS.aliyun_memory_unit,
    help="The unit of aliyun.com/gpu-mem.",
)
@click.option(
    "--hami-memory-factor",
    type=click.IntRange(1, 2**20),
    default=_DEFAULTS.hami_memory_factor,
    metavar="MIB",
    help="The unit of nvidia.com/gpumem.",
)
@click.option(
    "--volcano-memory-factor",
    type=click.IntRange(1, 2**20),
    default=_DEFAULTS.volcano_memory_factor,
    metavar="MIB",
    help="The unit of volcano.sh/vgpu-memory.",
)
@click.option(
    "--orion-resource", default=_DEFAULTS.orion_resource, metavar="NAME", help="OrionX's resource name."
)
@click.option("--remote", is_flag=True, help="As for a cluster on which remote cards are on.")
def command(files: tuple[str, ...], output: str, remote: bool, **dialect_settings: Any) -> None:
    """Read manifests offline, as the webhook would, and show what they ask for.

    FILE is YAML or JSON, a folder of such files, or - for standard input. The exit status is 1 if
    a manifest would be refused.

    \b
      gpupool check deploy/
      helm template my-chart | gpupool check -
    """
    dialects = DialectSettings(**dialect_settings)
    report = check_sources(files, AdmissionSettings(dialects=dialects, remote=RemoteSettings(enabled=remote)))
    click.echo(as_json(report) if output == "json" else render(report))
    sys.exit(0 if report.ok else 1)
