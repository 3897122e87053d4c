"""The tenant's end: one proxy for each server, and one connection through it that only watches.

A busy connection sends no keepalives, and TCP_USER_TIMEOUT cannot tell a lost peer from one that is alive and
not reading, as during a long kernel. The watch is always idle, so it ends exactly when the link does; the
proxy is then stopped, which breaks the tenant's connections whatever they were doing.
"""

import ipaddress
import socket
import time
from contextlib import suppress
from pathlib import Path

from gpupool.model.grant import Grant
from gpupool.remote.link import Link, Peer, client_endpoints
from gpupool.remote.names import READINESS_PERIOD_S, READY
from gpupool.tunnel.credentials import Credentials, is_certificate
from gpupool.tunnel.proxy import Proxy, client_services, write_settings

FIRST_RETRY_S = 0.1
LONGEST_RETRY_S = 2.0
# Even a short loss breaks running programs, so a probe must see it. A new program waits for longer than this.
LOSS_SHOWN_S = 2 * READINESS_PERIOD_S + 1


class Leg:
    def __init__(self, node: str, entrance: str, server_port: int, stem: Path, leaf_file: Path) -> None:
        self.node = node
        self.watch: socket.socket | None = None
        self._entrance, self._server_port = entrance, server_port
        self._stem, self._leaf_file, self._watch_path = stem, leaf_file, stem.with_suffix(".sock")
        self._peer: Peer | None = None
        self._proxy: Proxy | None = None
        self._up = self._was_up = False
        self._loss_shown_until = 0.0
        self._retry_at, self._retry_s = 0.0, FIRST_RETRY_S

    def step(self, peer: Peer | None) -> str | None:
        """Returns what is wrong."""
        if peer != self._peer:
            self.stop()
            self._peer, self._retry_at, self._retry_s = peer, 0.0, FIRST_RETRY_S
        if peer is None:
            return self.loss or f"waiting for the server on {self.node} to start"
        if self.watch:
            self._listen(self.watch)
        if not self.watch and time.monotonic() >= self._retry_at:
            if not _is_usable(peer):
                return f"the address or certificate of the server on {self.node} is not valid"
            self._dial(peer)
        if self._up:
            return self.loss
        return self.loss or f"waiting for the link to {self.node} ({peer.address})"

    @property
    def loss(self) -> str | None:
        lost = (self._was_up and not self._up) or time.monotonic() < self._loss_shown_until
        return f"lost the link to {self.node}" if lost else None

    def reload(self) -> None:
        if self._proxy:
            self._proxy.reload()

    def stop(self) -> None:
        self._hang_up()
        if self._proxy:
            self._proxy.stop()
        if self._up:
            self._loss_shown_until = time.monotonic() + LOSS_SHOWN_S
        self._proxy, self._up = None, False

    def _dial(self, peer: Peer) -> None:
        if not (self._proxy and self._proxy.running):
            self._watch_path.unlink(missing_ok=True)
            # stunnel takes what follows the last colon as the port, so IPv6 needs no brackets.
            server = f"{peer.address}:{self._server_port}"
            services = client_services(self._entrance, self._watch_path, server, peer.certificate)
            self._proxy = Proxy(write_settings(self._stem, self._leaf_file, peer.certificate, services))
        self.watch = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        if self.watch.connect_ex(str(self._watch_path)):
            self._hang_up()

    def _listen(self, watch: socket.socket) -> None:
        """The server writes once its engine listens, and hangs up when it no longer does."""
        try:
            if watch.recv(64):
                self._up = self._was_up = True
                self._retry_s = FIRST_RETRY_S
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        if self._up:
            self.stop()
        else:
            self._hang_up()

    def _hang_up(self) -> None:
        if self.watch:
            self.watch.close()
        self.watch, self._retry_at = None, time.monotonic() + self._retry_s
        self._retry_s = min(LONGEST_RETRY_S, self._retry_s * 1.3)


class ClientEnd:
    def __init__(
        self, grant: Grant, credentials: Credentials, server_port: int, first_port: int, last_words: Path
    ) -> None:
        self._last_words = last_words
        endpoints = client_endpoints(grant, first_port)
        self._legs = [
            Leg(
                leg.node,
                f"{host}:{port}",
                server_port,
                credentials.folder / f"leg{position}",
                credentials.leaf_file,
            )
            for position, (leg, (host, port)) in enumerate(zip(grant.legs, endpoints, strict=True))
        ]

    def step(self, link: Link) -> str:
        problems = [leg.step(link.on(leg.node)) for leg in self._legs]
        return "; ".join(filter(None, problems)) or READY

    def sockets(self) -> list[socket.socket]:
        return [leg.watch for leg in self._legs if leg.watch]

    def reload(self) -> None:
        for leg in self._legs:
            leg.reload()

    def stop(self) -> None:
        """A tenant that meets an error may end before any probe has run, so a loss is left as last words."""
        losses = "; ".join(filter(None, (leg.loss for leg in self._legs)))
        for leg in self._legs:
            leg.stop()
        if losses:
            self._last_words.write_text(losses)


def _is_usable(peer: Peer) -> bool:
    """The address goes into the proxy's settings, and an IPv6 zone may hold any text."""
    with suppress(ValueError):
        ipaddress.ip_address(peer.address)
        return "%" not in peer.address and is_certificate(peer.certificate)
    return False
