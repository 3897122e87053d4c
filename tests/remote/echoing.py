"""A tunnel with an echo in place of the engine, and ways to call on it."""

import os
import socket
import ssl
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from gpupool.tunnel.proxy import ENGINE, tls_name
from tests.remote.engines import small_engine
from tests.remote.loopback import ServerPod, TenantPod, free_port, short_folder

PATIENCE_S = 60


class EchoPod(ServerPod):
    def start_engine(self):
        self.engine_port, self.served = free_port(), self.root / "served"
        self.served.mkdir(exist_ok=True)
        program = (sys.executable, "-IS", Path(__file__).with_name("echo.py"), self.engine_port, self.served)
        self.launcher = self.start(self.confined(*program))

    def children(self):
        """Of the engine, dead or alive: one for each connection that has reached it."""
        return {int(path.name) for path in self.served.iterdir()}

    def call(self):
        return socket.create_connection((self.host, self.port), PATIENCE_S)

    @property
    def name(self):
        return tls_name(ENGINE, self.certificate)


@contextmanager
def echoing_tunnel(*options, host="127.0.0.1", networks=((), ())):
    with (
        short_folder() as folder,
        EchoPod(folder / "server", inside=networks[0]) as server,
        TenantPod(folder / "tenant", inside=networks[1]) as tenant,
    ):
        server.open(*options, host=host).start_engine()
        tenant.open(small_engine(), server.port, *options).join(server)
        tenant.wait_for_state()
        yield server, tenant


def enter(tenant):
    return socket.create_connection(tenant.entrance, PATIENCE_S)


def echoes(connection):
    message = os.urandom(1000)
    with suppress(ConnectionError, ssl.SSLError), connection.makefile("rb") as replies:
        connection.sendall(message)
        return replies.read(len(message)) == message
    return False


def wait_for_hang_up(connection):
    """Raises TimeoutError if none comes."""
    with suppress(ConnectionError):
        while connection.recv(1 << 16):
            continue


def tls_context(leaf_file=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if leaf_file:
        context.load_cert_chain(leaf_file)
    return context


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        tls_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def children_of(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
