import asyncio
import re
import secrets
from contextlib import suppress
from http import HTTPStatus

import click
import msgspec

from gpupool.cli.clusters import kubeconfig_options, prefer_sandbox
from gpupool.cli.durations import Duration
from gpupool.cli.output import as_json
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.contexts import NAME, default_namespace
from gpupool.kube.credentials import from_kubeconfig
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import Pod
from gpupool.kube.resizes import MEMORY, GpuResize, Phase, ResizeSpec, ResizeStatus, resizes_path
from gpupool.model.names import API_VERSION
from gpupool.printable import printable

POLL_S = 0.1


def _name(_context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text is not None and option.name == "pod":
        text = text.removeprefix("pod/").removeprefix("pods/")
    if text is not None and not NAME.fullmatch(text):
        raise click.BadParameter(f"{text!r} is not a name. Give one as `kubectl get` prints it.")
    return text


def _memory(_context: click.Context, _option: click.Parameter, text: str | None) -> str:
    if text is None:
        return ""
    size = text.replace(" ", "").removesuffix("B")
    wanted = ResizeSpec(memory=size).wanted
    if not MEMORY.fullmatch(size) or not (wanted.memory_mib or 0 < (wanted.memory_percent or 0) <= 100):
        raise click.BadParameter(f"{text!r} is not a size. Give a unit, as in 8Gi or 512Mi, or up to 100%.")
    return size


def _percent(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is not None and not re.fullmatch(r"(100|[1-9][0-9]?)%?", text):
        raise click.BadParameter(f"{text!r} is not a percentage. Give a whole number from 1 to 100.")
    return int(text.removesuffix("%")) if text else None


@click.command()
@click.argument("pod", callback=_name)
@click.option("--memory", metavar="SIZE", callback=_memory, help="On each card, such as 8Gi or 50%.")
@click.option("--compute", callback=_percent, metavar="PERCENT", help="Of each card, booked and capped.")
@click.option("-n", "--namespace", metavar="NAME", callback=_name, help="Default: the context's.")
@click.option("-c", "--container", metavar="NAME", help="Needed if the pod has several shares.")
@click.option(
    "--timeout",
    "timeout_s",
    type=Duration(),
    default="2m",
    show_default=True,
    help="Then the request is withdrawn. 0 waits for ever.",
)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format.")
@kubeconfig_options
def command(
    pod: str,
    memory: str,
    compute: int | None,
    namespace: str | None,
    container: str | None,
    timeout_s: float,
    output: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Change a running share's size, within its cards and its quota, with no restart.

    \b
      gpupool resize notebook --memory 8Gi
      gpupool resize train-0 -n vision -c worker --memory 50% --compute 30

    What is not given stays as it is. The exit status is 1 if the resize is refused.
    """
    if not memory and compute is None:
        raise click.UsageError("give --memory, --compute or both.")
    prefer_sandbox(kubeconfig, context)

    async def run() -> ResizeStatus:
        async with ApiClient(await from_kubeconfig(kubeconfig, context)) as api:
            spec = ResizeSpec(pod=pod, container=container or "", memory=memory, compute=compute)
            return await ask(api, namespace or default_namespace(kubeconfig, context), spec, timeout_s)

    status = asyncio.run(run())
    if output == "json":
        click.echo(as_json(status))
    elif status.phase == Phase.SUCCEEDED:
        click.echo(printable(f"pod/{pod} {status.reason.lower()}: {status.message}"))
    if status.phase != Phase.SUCCEEDED:
        raise GpupoolError(printable(f"{status.reason}: {status.message}"))


async def ask(api: ApiClient, namespace: str, spec: ResizeSpec, timeout_s: float) -> ResizeStatus:
    """A request that is given up is withdrawn, or it would take effect whenever the controller returns."""
    spec = msgspec.structs.replace(spec, pod_uid=await _uid_of(api, namespace, spec.pod))
    request = GpuResize(Metadata(f"{spec.pod[:200].rstrip('.-')}-{secrets.token_hex(3)}", namespace), spec)
    status = ResizeStatus()
    try:
        await _create(api, request)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s or None):
                while not (status := await _status_of(api, request)).phase:  # noqa: ASYNC110
                    await asyncio.sleep(POLL_S)
    finally:
        withdrawal = "" if status.phase else await _withdraw(api, request)
    if not status.phase:
        raise GpupoolError(
            f"NoAnswer: gpupool's controller gave no outcome in {timeout_s:g} s. {withdrawal} "
            "See the pod's size with gpupool status, and the controller with gpupool doctor."
        )
    return status


async def _uid_of(api: ApiClient, namespace: str, name: str) -> str:
    """Empty for a user who may not read the pod."""
    try:
        return (await api.get(Pod(Metadata(name, namespace)).path, Pod)).metadata.uid
    except ApiError as error:
        if error.not_found:
            raise GpupoolError(
                f"NoSuchPod: namespace {namespace} has no pod {name}. Check the name, or pass -n."
            ) from error
        if error.status == HTTPStatus.FORBIDDEN:
            return ""
        raise


async def _create(api: ApiClient, request: GpuResize) -> None:
    namespace, metadata = request.metadata.namespace, {"name": request.metadata.name}
    body = {"apiVersion": API_VERSION, "kind": "GpuResize", "metadata": metadata, "spec": request.spec}
    try:
        await api.create(resizes_path(namespace), body)
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise GpupoolError(
                f"Forbidden: {error}. Ask for the role edit or gpupool-resize in namespace {namespace}."
            ) from error
        if error.not_found:
            raise GpupoolError(f"cannot create a GpuResize: {error}. Install or upgrade gpupool.") from error
        raise


async def _status_of(api: ApiClient, request: GpuResize) -> ResizeStatus:
    try:
        return (await api.get(request.path, GpuResize)).status
    except ApiError as error:
        if error.changed_nothing and error.status != HTTPStatus.TOO_MANY_REQUESTS:
            raise
        return ResizeStatus()


async def _withdraw(api: ApiClient, request: GpuResize) -> str:
    try:
        await api.delete(request.path)
    except ApiError as error:
        return f"The request still stands ({error}); delete the GpuResize {request.metadata.name}."
    return "The request is withdrawn."
