from pathlib import Path

import click

from gpupool.agent.main import Agent
from gpupool.agent.settings import AgentSettings
from gpupool.service import read_settings, run_until_stopped


@click.command()
@click.option("--settings", type=click.Path(path_type=Path), help="The JSON file that the chart writes.")
@click.option("--node-name", envvar="NODE_NAME", required=True)
@click.option("--node-ip", envvar="NODE_IP", required=True, help="Where the kubelet listens.")
def command(settings: Path | None, node_name: str, node_ip: str) -> None:
    """Run the node agent, in the pod that the chart makes."""
    run_until_stopped(Agent(read_settings(settings, AgentSettings), node_name, node_ip).serve)
