"""One tenant's socket. Each has its own, with its own bounds, so that a flood delays only its sender."""

import asyncio
import logging
import os
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from gpupool.agent.elastic.protocol import GO, MAX_PACKET_BYTES, Phase, Report, refusal
from gpupool.listeners.pace import Pace

log = logging.getLogger(__name__)
MAX_LINKS = 128
FIRST_REPORT_S = ANSWER_S = 5
# Packets and new connections together.
EVENTS_PER_S, BURST_S = 100, 2
SO_PASSRIGHTS = 83  # Linux 6.16
PEER_CREDENTIALS = struct.Struct("iII")

Address = Path | str  # a file, or an abstract name


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """The PID, which is 0 from another namespace, and the UID."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, PEER_CREDENTIALS.size)
    pid, uid, _ = PEER_CREDENTIALS.unpack(credentials)
    return pid, uid


class Link:
    """One process of the tenant."""

    def __init__(self, connection: socket.socket, pid: int) -> None:
        self._connection, self.pid = connection, pid
        self.report = Report(version=1)
        self.asked_at = self.reported_at = self.ordered_at = time.monotonic()
        self._orders = self._last_go = 0

    @property
    def is_current(self) -> bool:
        """Whether its report takes every order into account."""
        return self.report.orders >= self._orders

    @property
    def is_on_card(self) -> bool:
        return self.report.orders < self._last_go or self.report.phase not in (Phase.OFF, Phase.PARKED)

    @property
    def is_parked(self) -> bool:
        return self.report.phase is Phase.PARKED and not self.is_on_card

    @property
    def is_moving(self) -> bool:
        """Whether some unknown part of its GPU state may be in host memory."""
        return self.is_on_card and not (self.is_current and self.report.phase is Phase.HOLDING)

    @property
    def asks(self) -> bool:
        return self.report.asks and not self.is_on_card

    @property
    def quiet_since(self) -> float | None:
        resting = self.report.rested_ms and self.report.orders >= self._last_go
        return self.reported_at - self.report.rested_ms / 1000 if resting else None

    def is_silent(self, now: float) -> bool:
        return not self.is_current and now > self.ordered_at + ANSWER_S

    def take(self, report: Report) -> None:
        self.reported_at = time.monotonic()
        if not self.report.asks:
            self.asked_at = self.reported_at
        self.report = report

    def order(self, packet: bytes) -> None:
        """It leaves once the caller has finished its round, and so has written the journal and the limits."""
        self._orders += 1
        self._last_go = self._orders if packet == GO else self._last_go
        self.ordered_at = time.monotonic()
        asyncio.get_running_loop().call_soon(self._send, packet)

    def hang_up(self) -> None:
        """The process drops the orders that it has not read."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def _send(self, packet: bytes) -> None:
        try:
            self._connection.send(packet)
        except OSError:
            self.hang_up()


class TenantSocket:
    def __init__(
        self, address: Address, is_tenant: Callable[[int, int], bool], changed: Callable[[], None]
    ) -> None:
        """`is_tenant` judges a peer's PID and UID. Raises OSError."""
        self._is_tenant, self._changed = is_tenant, changed
        self.links: list[Link] = []
        self._events = Pace(EVENTS_PER_S, EVENTS_PER_S * BURST_S)
        self._queue = asyncio.Lock()
        self._conversations: dict[asyncio.Task[None], socket.socket] = {}
        listener = _listen(address)
        self._accepting = asyncio.create_task(self._accept(listener))
        self._accepting.add_done_callback(lambda _: listener.close())

    def close(self) -> None:
        for task in (self._accepting, *self._conversations):
            task.cancel()

    async def _pace(self) -> None:
        async with self._queue:
            self._events.charge(1)
            await self._events.wait()

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            await self._pace()
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                log.warning("accepting a tenant's process: %s", error)
                await asyncio.sleep(1)
                continue
            pid, uid = peer_of(connection)
            if len(self._conversations) < MAX_LINKS and self._is_tenant(pid, uid):
                task = asyncio.create_task(self._converse(connection, Link(connection, pid)))
                self._conversations[task] = connection
                task.add_done_callback(lambda done: self._conversations.pop(done).close())
            else:
                _refuse(connection, f"this socket is for {MAX_LINKS} processes of its own tenant")
                connection.close()

    async def _converse(self, connection: socket.socket, link: Link) -> None:
        self.links.append(link)
        patience_s: float | None = FIRST_REPORT_S
        try:
            while True:
                async with asyncio.timeout(patience_s):
                    packet = await asyncio.get_running_loop().sock_recv(connection, MAX_PACKET_BYTES)
                link.take(msgspec.json.decode(packet, type=Report))
                patience_s = None
                self._changed()
                await self._pace()
        # The end of the connection is an empty packet, and so no report either.
        except (OSError, ValueError, RecursionError) as error:
            _refuse(connection, str(error) or "no report came")
        self.links.remove(link)
        self._changed()


def _refuse(connection: socket.socket, cause: str) -> None:
    with suppress(OSError):
        connection.send(refusal(cause))


def _listen(address: Address) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    # A descriptor that a tenant sends is closed by the thread that receives it, and a close can block.
    with suppress(OSError):
        listener.setsockopt(socket.SOL_SOCKET, SO_PASSRIGHTS, 0)
    try:
        if isinstance(address, Path):
            _bind_file(listener, address)
        else:
            listener.bind(f"\0{address}")
        listener.listen(MAX_LINKS)
    except OSError:
        listener.close()
        raise
    return listener


def _bind_file(listener: socket.socket, path: Path) -> None:
    """By way of its folder, since the whole path can be too long for a socket's address."""
    path.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)
    path.chmod(0o666)
