"""The server pod's end: a proxy that admits the tenant alone, and the other side of the tenant's watch."""

import socket
import time
from contextlib import suppress
from pathlib import Path

from gpupool.remote.link import Link, Peer
from gpupool.remote.names import READY
from gpupool.tunnel.credentials import Credentials, is_certificate
from gpupool.tunnel.proxy import Proxy, server_services

RESTART_S = 1.0
_LISTENING_FLAGS = b"00010000"


class ServerEnd:
    def __init__(self, credentials: Credentials, engine_socket: Path, host: str | None, port: int) -> None:
        self._credentials, self._engine_socket = credentials, engine_socket
        watch_path = credentials.folder / "watch.sock"
        host = host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        self._services = server_services(f"{host}:{port}", watch_path, engine_socket)
        watch_path.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._listener.bind(str(watch_path))
        self._listener.listen()
        self._watches: list[socket.socket] = []
        self._tenant: Peer | None = None
        self._proxy: Proxy | None = None
        self._start_at = 0.0
        self._engine: bytes | None = None

    def step(self, link: Link) -> str:
        tenant = next(iter(link.peers), None)
        if _identity(tenant) != _identity(self._tenant):
            self.stop()
            self._tenant, self._start_at = tenant, 0.0
        engine = _listener_at(self._engine_socket)
        if engine != self._engine:
            self._hang_up()
            self._engine = engine
        if tenant is None:
            return "waiting for the tenant's certificate"
        if not (self._proxy and self._proxy.running):
            return self._start_proxy(tenant)
        if engine is None:
            return "waiting for the engine to listen"
        self._tend_watches()
        return READY

    def sockets(self) -> list[socket.socket]:
        serving = self._engine and self._proxy and self._proxy.running
        return [self._listener, *self._watches] if serving else []

    def reload(self) -> None:
        if self._proxy:
            self._proxy.reload()

    def stop(self) -> None:
        self._hang_up()
        if self._proxy:
            self._proxy.stop()
        self._proxy = None

    def _start_proxy(self, tenant: Peer) -> str:
        if not is_certificate(tenant.certificate):
            return "the tenant's certificate is not valid"
        if time.monotonic() >= self._start_at:
            stem, leaf_file = self._credentials.folder / "server", self._credentials.leaf_file
            self._proxy = Proxy(stem, leaf_file, tenant.certificate, self._services)
            self._start_at = time.monotonic() + RESTART_S
        return "starting the proxy"

    def _tend_watches(self) -> None:
        with suppress(OSError):
            watch, _ = self._listener.accept()
            watch.setblocking(False)
            self._watches.append(watch)
            watch.send(b"ready\n")
        for watch in list(filter(_has_ended, self._watches)):
            self._watches.remove(watch)
            watch.close()

    def _hang_up(self) -> None:
        while self._watches:
            self._watches.pop().close()


def _identity(peer: Peer | None) -> tuple[str, str] | None:
    return (peer.uid, peer.certificate) if peer else None


def _has_ended(watch: socket.socket) -> bool:
    """The tenant never writes on it."""
    try:
        watch.recv(1)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _listener_at(path: Path) -> bytes | None:
    """The inode of the socket that listens there. A trial connection would make the engine fork."""
    for line in Path("/proc/net/unix").read_bytes().splitlines():
        fields = line.split(maxsplit=7)
        if fields[7:] == [bytes(path)] and fields[3] == _LISTENING_FLAGS:
            return fields[6]
    return None
