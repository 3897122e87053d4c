"""The entry point. Commands are imported on use, so that `--help` and `check` start quickly."""

import importlib
import sys
from typing import Any

import click

from gpupool import __version__
from gpupool.errors import GpupoolError

# Each name is a module in this package with a click command called `command`.
SUMMARIES = {
    "status": "Show the cluster's cards and their tenants.",
    "top": "Watch what each card and tenant uses.",
    "why": "Say what blocks a pod, and the smallest change that would fit.",
    "quota": "Show each GpuQuota, and what is used of it.",
    "report": "Sum up GPU-hours, granted against used.",
    "resize": "Change the memory or compute of a running share.",
    "cordon": "Close a card to new pods.",
    "uncordon": "Open a cordoned card again.",
    "drain": "Cordon a card and evict its tenants.",
    "validate": "Run a vector addition on each node's cards, through the whole path.",
    "doctor": "Name what is wrong with a GPU node, a log or a cluster.",
    "simulate": "Replay a trace of pods through the placement code.",
    "check": "Read manifests offline, as the webhook would.",
    "import": "Turn a ClusterPolicy, a time-slicing config or OrionX's values into gpupool's.",
    "run": "Run a command on a share of this machine's cards.",
    "clean-up": "Remove what an uninstalled gpupool wrote (the chart does this).",
    "demo": "Start a sandbox, run the examples and show the result.",
    "sandbox": "Run a local Kubernetes with simulated cards.",
    "controller": "Run the webhook and the scheduler extender (the chart does this).",
    "agent": "Run the node agent (the chart does this).",
}
HIDDEN = {"probe-node", "tunnel", "local-agent", "label-namespace"}
# A module cannot be named for a keyword.
MODULES = {"import": "import_settings"}
INTERRUPTED = 130


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES and cmd_name not in HIDDEN:
            return None
        module = MODULES.get(cmd_name, cmd_name.replace("-", "_"))
        command: click.Command = importlib.import_module(f"gpupool.cli.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUMMARIES.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GpupoolError as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gpupool")
def main() -> None:
    """Share the NVIDIA cards of a Kubernetes cluster by memory and compute."""
