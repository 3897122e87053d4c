"""The commands of gpupool's containers in the pods of a remote share. Each imports only what it needs."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import click

from gpupool.errors import GpupoolError
from gpupool.remote import names
from gpupool.tunnel.folders import Folders

lifetime_option = click.option(
    "--lifetime",
    "lifetime_s",
    type=click.IntRange(3, 1 << 30),
    default=names.CERTIFICATE_LIFETIME_S,
    help="Of a certificate, in s.",
)
port_option = click.option(
    "--port", type=click.IntRange(1, 65535), default=names.SERVER_PORT, help="The server's port."
)


@click.group()
@click.option("--root", type=click.Path(path_type=Path), default="/", help="In place of the pod's /.")
@click.pass_context
def command(context: click.Context, root: Path) -> None:
    """Run one end of a tunnel to remote cards (admission and the controller set this up)."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    context.obj = Folders.under(root)
    context.with_resource(_explaining_failures())


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GpupoolError(f"the tunnel cannot use its pod's volumes: {error}") from error


@command.command()
@click.pass_obj
def prepare_client(folders: Folders) -> None:
    """Make the tenant's key, and lay out the client libraries."""
    from gpupool.tunnel.pod_files import install_client

    grant = folders.grant()
    install_client(folders.shared, grant)
    folders.write_state("the tunnel has not started" if grant.legs else names.READY)
    if grant.legs:
        from gpupool.tunnel.credentials import Credentials, Side

        folders.termination_log.write_text(Credentials(folders.keys, Side.CLIENT).create_authority())


@command.command()
@click.pass_obj
def prepare_server(folders: Folders) -> None:
    """Make the server's key, and lay out the engine's launcher."""
    from gpupool.tunnel.credentials import Credentials, Side
    from gpupool.tunnel.pod_files import install_launcher

    install_launcher(folders.shared)
    folders.write_state("the tunnel has not started")
    folders.termination_log.write_text(Credentials(folders.keys, Side.SERVER).create_authority())


@command.command()
@port_option
@click.option("--first-port", type=click.IntRange(1, 65500), default=names.FIRST_CLIENT_PORT)
@lifetime_option
@click.pass_obj
def client(folders: Folders, port: int, first_port: int, lifetime_s: int) -> None:
    """Carry the tenant's connections to its servers."""
    grant = folders.grant()
    if not grant.legs:
        logging.info("the cards are on this node, so no tunnel is needed")
        while True:
            signal.pause()
    from gpupool.tunnel.client import ClientEnd
    from gpupool.tunnel.credentials import Credentials, Side
    from gpupool.tunnel.supervisor import supervise

    credentials = Credentials(folders.keys, Side.CLIENT, timedelta(seconds=lifetime_s))
    supervise(ClientEnd(grant, credentials, port, first_port, folders.termination_log), folders, credentials)


@command.command()
@click.option("--host", help="The address to listen on; by default all.")
@port_option
@lifetime_option
@click.pass_obj
def server(folders: Folders, host: str | None, port: int, lifetime_s: int) -> None:
    """Admit the tenant, and nobody else, to the engine."""
    from gpupool.tunnel.credentials import Credentials, Side
    from gpupool.tunnel.server import ServerEnd
    from gpupool.tunnel.supervisor import supervise

    credentials = Credentials(folders.keys, Side.SERVER, timedelta(seconds=lifetime_s))
    supervise(ServerEnd(credentials, folders.shared / names.ENGINE_SOCKET, host, port), folders, credentials)
