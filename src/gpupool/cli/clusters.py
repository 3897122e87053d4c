"""How a command is told which cluster to read."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from gpupool.sandbox import Sandbox

F = TypeVar("F", bound=Callable[..., Any])


def kubeconfig_options(command: F) -> F:
    command = click.option("--context", metavar="NAME", help="Default: the current one.")(command)
    return click.option("--kubeconfig", metavar="FILE", help="Default: as for kubectl.")(command)


def cluster_options(command: F) -> F:
    text = "Where gpupool is installed. Default: found in the cluster."
    return kubeconfig_options(click.option("--gpupool-namespace", metavar="NAME", help=text)(command))


def prefer_sandbox(kubeconfig: str | None, context: str | None) -> None:
    """Does not return while a sandbox is up, unless the user has named a cluster."""
    if not (kubeconfig or context or os.environ.get("KUBECONFIG")):
        Sandbox().rerun_inside()
