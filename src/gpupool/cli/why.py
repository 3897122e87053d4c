import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import click

from gpupool.advice.reading.sight import read_sight
from gpupool.advice.results import Advice
from gpupool.advice.subjects.files import advise_files, read_files
from gpupool.advice.subjects.live import Adviser
from gpupool.advice.subjects.workloads import WORKLOAD_KINDS, advise_workload
from gpupool.advice.text import render
from gpupool.cli.clusters import cluster_options, prefer_sandbox
from gpupool.cli.output import as_json
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.contexts import NAME, default_namespace
from gpupool.kube.credentials import from_kubeconfig

# Takes the namespace for whatever names none.
Question = Callable[[Adviser, str], Awaitable[list[Advice]]]
_POD_WORDS = ("pod", "pods", "po")
_FILE = click.Path(exists=True, allow_dash=True)


@click.command()
@click.argument("words", metavar="[POD | NAMESPACE/POD | KIND/NAME | FILE]", nargs=-1)
@click.option(
    "-f",
    "--filename",
    "files",
    type=_FILE,
    metavar="FILE",
    multiple=True,
    help="A manifest not yet applied, a folder, or - for standard input. May be repeated.",
)
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format.")
@cluster_options
@click.pass_context
def command(
    ctx: click.Context,
    /,
    words: tuple[str, ...],
    files: tuple[str, ...],
    namespace: str | None,
    output: str,
    gpupool_namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Say what blocks a pod, and the smallest changes that would fit.

    \b
      gpupool why train-0 -n vision
      gpupool why deployment/serve
      gpupool why -f job.yaml

    Each change has been tried on the pool as it is now, and nothing is altered. The exit status is
    0 if the pod runs or fits, and 1 if it is blocked or that cannot be told.
    """
    for name in (namespace, gpupool_namespace):
        if name is not None:
            _check_name(name)
    if bool(words) == bool(files):
        raise click.UsageError(
            "Name a pod or a workload, or give a manifest with -f." + " Not both." * bool(words)
        )
    if words and _is_path(words[0]):
        files = tuple(os.fsdecode(_FILE.convert(word, None, ctx)) for word in words)
    question = None if files else _about_object(words, namespace)
    prefer_sandbox(kubeconfig, context)
    question = question or _about_files(files)

    async def ask() -> list[Advice]:
        flags = [
            f"--{key}={value}" for key, value in (("kubeconfig", kubeconfig), ("context", context)) if value
        ]
        async with ApiClient(await from_kubeconfig(kubeconfig, context)) as api:
            adviser = Adviser(api, partial(read_sight, api, gpupool_namespace, flags))
            return await question(adviser, namespace or default_namespace(kubeconfig, context))

    answers = asyncio.run(ask())
    ok = all(each.ok for each in answers)
    click.echo(as_json({"ok": ok, "advice": answers}) if output == "json" else render(answers))
    sys.exit(0 if ok else 1)


def _is_path(word: str) -> bool:
    """A file that is named like a pod, and like nothing else, is taken for the pod."""
    if word == "-" or Path(word).suffix.lower() in (".yaml", ".yml", ".json"):
        return True
    return not all(map(NAME.fullmatch, word.split("/"))) and os.path.exists(word)  # noqa: PTH110 - never raises


def _check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise click.UsageError(f"{name!r} is not a Kubernetes name, and no file either.")


def _about_files(paths: tuple[str, ...]) -> Question:
    files = read_files(paths)
    return lambda adviser, namespace: advise_files(adviser, files, namespace)


def _about_object(words: tuple[str, ...], given_namespace: str | None) -> Question:
    *before, name = "/".join(words).split("/")
    first = before[0].lower().removesuffix(".apps").removesuffix(".batch") if before else "pod"
    is_kind = first in _POD_WORDS or first in WORKLOAD_KINDS
    if len(before) > 1 or (len(words) > 1 and not is_kind):
        raise click.UsageError("Name one pod or workload, as POD, NAMESPACE/POD or KIND/NAME.")
    for each in (first, name):
        _check_name(each)
    if not is_kind and given_namespace not in (None, first):
        raise click.UsageError(
            f"{first} is neither the namespace of -n nor a built-in workload's kind. Name one of its pods."
        )

    async def question(adviser: Adviser, usual_namespace: str) -> list[Advice]:
        namespace = usual_namespace if is_kind else first
        try:
            if first in WORKLOAD_KINDS:
                return [await advise_workload(adviser, first, namespace, name)]
            return [await adviser.pod(namespace, name)]
        except ApiError as error:
            if not error.not_found:
                raise
            step = "Give its namespace with -n, a workload as deployment/NAME, or a manifest with -f"
            if not is_kind:
                step = f"If {first} is a kind, name one of its pods, or give its manifest with -f"
            raise GpupoolError(f"{error} in the namespace {namespace}. {step}.") from error

    return question
