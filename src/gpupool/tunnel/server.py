"""The server pod's end: a gate that admits the tenant alone, and the other side of the tenant's watch."""

import socket
from contextlib import suppress
from pathlib import Path

from gpupool.remote.link import Link, Peer
from gpupool.remote.names import READY
from gpupool.tunnel.credentials import Credentials, is_certificate
from gpupool.tunnel.gate import Gate
from gpupool.tunnel.proxy import ENGINE, WATCH, server_service, stunnel_program, tls_name, write_settings

_LISTENING_FLAGS = b"00010000"


class ServerEnd:
    def __init__(self, credentials: Credentials, engine_socket: Path, host: str | None, port: int) -> None:
        stunnel_program()  # fails now, not at the first connection
        self._credentials = credentials
        self._targets = {ENGINE: engine_socket, WATCH: credentials.folder / "watch.sock"}
        self._names = {each: tls_name(each, credentials.certificate()).encode() for each in self._targets}
        self._address = host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0"), port
        self._targets[WATCH].unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._listener.bind(str(self._targets[WATCH]))
        self._listener.listen()
        self._watches: list[socket.socket] = []
        self._tenant: Peer | None = None
        self._gate: Gate | None = None
        self._engine: bytes | None = None

    def step(self, link: Link) -> str:
        tenant = next(iter(link.peers), None)
        if _identity(tenant) != _identity(self._tenant):
            self.stop()
            self._tenant = tenant
            if tenant and is_certificate(tenant.certificate):
                self._gate = self._open_gate(tenant)
        engine = _listener_at(self._targets[ENGINE])
        if engine != self._engine:
            self._hang_up()
            self._engine = engine
        if not self._gate:
            return (
                "the tenant's certificate is not valid" if tenant else "waiting for the tenant's certificate"
            )
        self._gate.step()
        if engine is None:
            return "waiting for the engine to listen"
        self._tend_watches(self._gate)
        return READY

    def sockets(self) -> list[socket.socket]:
        if not self._gate:
            return []
        return [*self._gate.sockets(), *([self._listener, *self._watches] if self._engine else [])]

    def reload(self) -> None:
        """Each connection's proxy reads the certificate for itself."""

    def stop(self) -> None:
        self._hang_up()
        if self._gate:
            self._gate.close()
        self._gate = None

    def _open_gate(self, tenant: Peer) -> Gate:
        folder, leaf_file = self._credentials.folder, self._credentials.leaf_file
        services = {
            self._names[each]: write_settings(
                folder / each, leaf_file, tenant.certificate, server_service(path)
            )
            for each, path in self._targets.items()
        }
        return Gate(*self._address, services)

    def _tend_watches(self, gate: Gate) -> None:
        for watch in list(filter(_has_ended, self._watches)):
            self._watches.remove(watch)
            watch.close()
            # Otherwise one with data in flight would hold its card's memory until TCP gave up.
            if not self._watches:
                gate.hang_up(self._names[ENGINE])
        with suppress(OSError):
            watch, _ = self._listener.accept()
            watch.setblocking(False)
            self._watches.append(watch)
            watch.send(b"ready\n")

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
