"""The server's port. It starts a proxy for each connection, so that what a stranger can cost is bounded.

One stunnel for all would let a few hundred slow handshakes shut the tenant out for good. Here a connection
costs only a descriptor until its first TLS record has named the server. That name is no credential: the
proxy checks the certificate.
"""

import logging
import socket
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpupool.errors import GpupoolError
from gpupool.tunnel.proxy import HANDSHAKE_S, Proxy

log = logging.getLogger(__name__)
ACCEPTS_PER_STEP = 64
MOST_WAITING = 256
HELLO_BYTES = 4096
START_EVERY_S = 0.05
MOST_HANDSHAKES = 16
# Each proxy takes 2.5 MiB of the container's 192.
MOST_CONNECTIONS = 48
REPORT_EVERY_S = 60
_TLS_HANDSHAKE, _TLS_HEADER_BYTES = b"\x16", 5


class _Caller(NamedTuple):
    connection: socket.socket
    deadline: float


class Gate:
    def __init__(self, host: str, port: int, services: Mapping[bytes, Path]) -> None:
        """`services` has the proxy's settings for each TLS server name."""
        self._services = services
        self._listener = _listen(host, port)
        self._unknown: deque[_Caller] = deque()
        self._named: deque[tuple[_Caller, bytes]] = deque()
        self._handshakes: dict[Proxy, float] = {}
        self._proxies: dict[Proxy, bytes] = {}
        self._start_at = self._report_at = 0.0
        self._refused = 0

    def step(self) -> None:
        now = time.monotonic()
        self._tend_proxies(now)
        self._accept(now)
        self._read_names(now)
        self._start_proxy(now)
        if self._refused and now >= self._report_at:
            log.warning("refused %d connections; %d are open", self._refused, len(self._proxies))
            self._refused, self._report_at = 0, now + REPORT_EVERY_S

    def sockets(self) -> list[socket.socket]:
        callers = [*self._unknown, *(caller for caller, _ in self._named)]
        return [self._listener, *(caller.connection for caller in callers)]

    def hang_up(self, name: bytes) -> None:
        for proxy, service in self._proxies.items():
            if service == name:
                proxy.stop()

    def close(self) -> None:
        for each in self.sockets():
            each.close()
        for proxy in self._proxies:
            proxy.stop()

    def _tend_proxies(self, now: float) -> None:
        for proxy, deadline in list(self._handshakes.items()):
            if proxy.has_admitted:
                del self._handshakes[proxy]
            elif now >= deadline or not proxy.running:
                proxy.stop()
                del self._handshakes[proxy]
        self._proxies = {proxy: name for proxy, name in self._proxies.items() if proxy.running}

    def _accept(self, now: float) -> None:
        """The oldest makes room: the tenant's first record comes at once, so it is never the oldest."""
        with suppress(OSError):
            for _ in range(ACCEPTS_PER_STEP):
                self._unknown.append(_Caller(self._listener.accept()[0], now + HANDSHAKE_S))
                if len(self._unknown) > MOST_WAITING:
                    self._refuse(self._unknown.popleft())

    def _read_names(self, now: float) -> None:
        for _ in range(len(self._unknown)):
            caller = self._unknown.popleft()
            hello = _peek(caller.connection)
            name = next((name for name in self._services if name in (hello or b"")), None)
            if name and len(self._named) < MOST_CONNECTIONS:
                self._named.append((caller, name))
            elif not name and now < caller.deadline and (hello is None or _is_unfinished(hello)):
                self._unknown.append(caller)
            else:
                self._refuse(caller)

    def _start_proxy(self, now: float) -> None:
        while self._named and (now >= self._named[0][0].deadline or len(self._proxies) >= MOST_CONNECTIONS):
            self._refuse(self._named.popleft()[0])
        if self._named and now >= self._start_at and len(self._handshakes) < MOST_HANDSHAKES:
            caller, name = self._named.popleft()
            with caller.connection:
                proxy = Proxy(self._services[name], caller.connection)
            self._proxies[proxy], self._handshakes[proxy] = name, now + HANDSHAKE_S
            self._start_at = now + START_EVERY_S

    def _refuse(self, caller: _Caller) -> None:
        caller.connection.close()
        self._refused += 1


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        raise GpupoolError(f"the tunnel cannot listen on port {port}: {error.strerror}") from error
    listener.setblocking(False)
    return listener


def _peek(connection: socket.socket) -> bytes | None:
    """None if nothing has come yet, and empty if nothing will."""
    try:
        return connection.recv(HELLO_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return None if isinstance(error, BlockingIOError) else b""


def _is_unfinished(hello: bytes) -> bool:
    record_bytes = _TLS_HEADER_BYTES + int.from_bytes(hello[3:_TLS_HEADER_BYTES])
    return hello.startswith(_TLS_HANDSHAKE) and len(hello) < min(record_bytes, HELLO_BYTES)
