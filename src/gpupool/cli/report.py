import asyncio
import os
import re
import ssl
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from gpupool.cli.clusters import cluster_options, prefer_sandbox
from gpupool.cli.output import as_json
from gpupool.errors import GpupoolError
from gpupool.history import Prometheus, PrometheusError, locate
from gpupool.history.csv_report import as_csv
from gpupool.history.gpu_hours import Usage
from gpupool.history.idle_shares import IdleShare
from gpupool.history.prometheus import parse_address
from gpupool.history.report import HoursReport, Question, build_report
from gpupool.history.right_sizes import RightSize
from gpupool.history.span import parse_duration_s
from gpupool.history.text_report import Part, show
from gpupool.kube.client import ApiClient
from gpupool.kube.credentials import NoClusterError, from_kubeconfig
from gpupool.kube.release import release_namespace
from gpupool.printable import printable

TOKEN_VARIABLE = "GPUPOOL_PROMETHEUS_TOKEN"
# Past Prometheus's own two minutes, so that it is Prometheus that gives up, and a smaller query is tried.
TIMEOUT_S = 130
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@dataclass(frozen=True)
class Source:
    address: str | None
    token: str | None
    tls: ssl.SSLContext | None
    headers: dict[str, str]
    kubeconfig: str | None
    context: str | None
    gpupool_namespace: str | None


def _duration(text: str) -> int:
    try:
        return parse_duration_s(text)
    except GpupoolError as error:
        raise click.BadParameter(str(error)) from error


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise click.BadParameter("write it as 2026-03-01 or 2026-03-01T09:00+01:00.") from error
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if not 0 < moment.timestamp() <= datetime.now(UTC).timestamp():
        raise click.BadParameter(f"{text} is not between 1970 and now.")
    return moment


def _address(text: str) -> str:
    try:
        return str(parse_address(text))
    except GpupoolError as error:
        raise click.BadParameter(str(error)) from error


def _pairs(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    name = r"[A-Za-z_]\w*" if option.name == "labels" else r"[\w-]+"
    matches = [re.fullmatch(f"({name})=([^\0-\x1f\x7f]*)", text, re.ASCII) for text in texts]
    if not all(matches):
        raise click.BadParameter("write it as NAME=VALUE.")
    return {match[1]: match[2] for match in matches if match}


@click.command()
@click.option("--since", "length_s", type=_duration, default="7d", metavar="DURATION", help="Default: 7d.")
@click.option("--until", type=_moment, metavar="TIME", help="What --since counts back from. Default: now.")
@click.option("-n", "--namespace", metavar="NAME", help="Only this namespace.")
@click.option("-o", "--output", type=click.Choice(["table", "text", "json", "csv"]), default="table")
@click.option("--right-sizes", is_flag=True, help="Show the right-sizes in full, and not the hours.")
@click.option("--idle-shares", is_flag=True, help="Show only the reserved shares that could be elastic.")
@click.option(
    "--min-hours",
    "least_hours",
    type=click.IntRange(min=1),
    default=12,
    metavar="N",
    help="Hours of data that a suggestion takes. Default: 12.",
)
@click.option(
    "--prometheus",
    "address",
    type=_address,
    metavar="URL",
    envvar="GPUPOOL_PROMETHEUS",
    help="Default: $GPUPOOL_PROMETHEUS, else the chart's monitoring.prometheusUrl.",
)
@click.option("--token-file", type=FILE, help=f"Prometheus's bearer token. Default: ${TOKEN_VARIABLE}.")
@click.option("--ca-file", type=FILE, help="The authority of Prometheus's certificate, in PEM.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    callback=_pairs,
    metavar="NAME=VALUE",
    help="Such as X-Scope-OrgID=a.",
)
@click.option(
    "--label", "labels", multiple=True, callback=_pairs, metavar="NAME=VALUE", help="Such as cluster=prod."
)
@cluster_options
def command(
    output: str,
    right_sizes: bool,
    idle_shares: bool,
    token_file: Path | None,
    ca_file: Path | None,
    **options: Any,
) -> None:
    """Sum up GPU-hours by namespace and model, granted against used, and suggest right-sizes.

    The history comes from Prometheus. An address inside the cluster, such as
    http://prometheus.monitoring.svc:9090, is reached through the API server.
    """
    if right_sizes and idle_shares:
        raise click.UsageError("Give --right-sizes or --idle-shares. With neither, you get both in short.")
    part: Part = "right-sizes" if right_sizes else "idle-shares" if idle_shares else "all"
    question = Question(**{name: options.pop(name) for name in Question.__struct_fields__})
    if options["address"] is None or locate.names_a_service(parse_address(options["address"])):
        prefer_sandbox(options["kubeconfig"], options["context"])
    source = Source(token=_token(token_file), tls=_authority(ca_file), **options)
    errors = Console(stderr=True)
    with errors.status("Asking Prometheus") if errors.is_terminal else nullcontext():
        report = asyncio.run(_read(source, question))
    if output == "json":
        click.echo(as_json(report))
    elif output == "csv":
        click.echo(_csv(report, part), nl=False)
        for note in report.notes:
            click.echo(printable(note), err=True)
    else:
        show(report, part)


def _csv(report: HoursReport, part: Part) -> str:
    if part == "right-sizes":
        return as_csv(RightSize, report.right_sizes)
    return as_csv(IdleShare, report.idle_shares) if part == "idle-shares" else as_csv(Usage, report.usage)


def _token(path: Path | None) -> str | None:
    token = path.read_text("utf-8-sig", "replace") if path else os.environ.get(TOKEN_VARIABLE)
    if (path or token) and not re.fullmatch(r"[!-~]+", (token or "").strip()):
        raise GpupoolError(f"{path or TOKEN_VARIABLE} must hold the token alone, as one word of plain text")
    return token.strip() if token else None


def _authority(path: Path | None) -> ssl.SSLContext | None:
    if path is None:
        return None
    try:
        # As text, since OpenSSL's own reader stops at what an editor may have put first.
        return ssl.create_default_context(cadata=path.read_text("ascii", "ignore") or "none")
    except ssl.SSLError as error:
        raise GpupoolError(f"{path} holds no certificate in PEM form") from error


async def _read(source: Source, question: Question) -> HoursReport:
    async with await _connect(source) as prometheus:
        try:
            return await build_report(prometheus, question)
        except PrometheusError as error:
            raise GpupoolError(printable(f"{str(error).rstrip('.')}. {_advice(error)}".strip())) from error


async def _connect(source: Source) -> Prometheus:
    address = source.address
    if address is None or locate.names_a_service(parse_address(address)):
        try:
            credentials = await from_kubeconfig(source.kubeconfig, source.context)
        except NoClusterError as error:
            raise GpupoolError(f"{error} With no cluster, pass --prometheus and its own address.") from error
        async with ApiClient(credentials) as api:
            namespace = source.gpupool_namespace or await release_namespace(api)
            address = address or await locate.charts_address(api, namespace)
            path = await locate.proxy_path(api, parse_address(address), namespace)
        if path and (source.token or parse_address(address).user):
            raise GpupoolError(
                "the API server passes no token or password on to Prometheus. "
                "Run `kubectl port-forward` to it, and pass that address with --prometheus."
            )
        if path:
            return Prometheus(path, through=credentials, headers=source.headers, timeout_s=TIMEOUT_S)
    return Prometheus(
        address, token=source.token, tls=source.tls, headers=source.headers, timeout_s=TIMEOUT_S
    )


def _advice(error: PrometheusError) -> str:
    if isinstance(error.__cause__, ssl.SSLCertVerificationError):
        return "Name its authority with --ca-file."
    if error.status is None:
        return "Check the address. Write one inside the cluster as http://SERVICE.NAMESPACE.svc:PORT."
    if error.status == 401:
        return "Check the password in its address, or pass a token with --token-file."
    return "Check the address and its prefix." if error.status == 404 else ""
