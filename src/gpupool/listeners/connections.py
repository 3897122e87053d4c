"""A listener's connections by client: their deadlines, and who gives way when there is no room."""

import asyncio
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, cast

from gpupool.listeners.bounds import Bounds
from gpupool.listeners.pace import Pace

# Clients that have left are remembered until they have rested, and are swept at every so many newcomers.
SWEEP_AFTER = 1024


class Stage(Enum):
    IDLE = auto()
    RECEIVING = auto()
    ANSWERING = auto()
    CLOSED = auto()


class Client:
    """One address."""

    def __init__(self, bounds: Bounds) -> None:
        # The one whose last request began longest ago is first.
        self.connections: dict[Connection, None] = {}
        self.buffered_bytes = 0
        self.turn = asyncio.Semaphore(bounds.at_once)
        self.pace = Pace(bounds.cpu_share or 1, bounds.burst_cpu_s)


class Crowd:
    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        self._known: dict[str, Client] = {}
        self._present: dict[Client, None] = {}
        self._sweep_at = SWEEP_AFTER
        self._connection_count = self._buffered_bytes = 0

    def client(self, address: str) -> Client:
        if len(self._known) >= self._sweep_at:
            known = self._known.items()
            self._known = {key: each for key, each in known if each.connections or not each.pace.is_rested}
            self._sweep_at = len(self._known) + SWEEP_AFTER
        if address not in self._known:
            self._known[address] = Client(self.bounds)
        return self._known[address]

    def enter(self, connection: "Connection") -> None:
        """A full listener never turns away a newcomer for the sake of a client that holds more."""
        connection.client.connections[connection] = self._present[connection.client] = None
        self._connection_count += 1
        if self._connection_count > self.bounds.connections:
            held = max(self._present, key=lambda client: len(client.connections)).connections
            next((each for each in held if each.stage is not Stage.ANSWERING), next(iter(held))).drop()

    def leave(self, connection: "Connection") -> None:
        self._connection_count -= 1
        del connection.client.connections[connection]
        if not connection.client.connections:
            del self._present[connection.client]

    def buffer(self, connection: "Connection", more_bytes: int) -> None:
        connection.buffered_bytes += more_bytes
        connection.client.buffered_bytes += more_bytes
        self._buffered_bytes += more_bytes
        while more_bytes > 0 and self._buffered_bytes > self.bounds.buffered_bytes:
            held = max(self._present, key=lambda client: client.buffered_bytes).connections
            max(held, key=lambda each: each.buffered_bytes).drop()

    def drop_all(self) -> None:
        for connection in [each for client in self._present for each in client.connections]:
            connection.drop()


class Connection(asyncio.Protocol):
    """Stands between the transport and aiohttp, which has no bounds of these kinds."""

    def __init__(self, crowd: Crowd, address: str, new_protocol: Callable[[], asyncio.Protocol]) -> None:
        self._crowd, self._bounds, self._new_protocol = crowd, crowd.bounds, new_protocol
        self.client, self.stage, self.buffered_bytes = crowd.client(address), Stage.IDLE, 0
        # What to cancel if it ends. Never a handler, which may be half-way through a Binding.
        self.waiter: asyncio.Task[Any] | None = None
        self._transport: asyncio.Transport | None = None
        self._inner = asyncio.Protocol()
        self._deadline: asyncio.TimerHandle | None = None
        self._stall: asyncio.TimerHandle | None = None

    def begin_answer(self) -> None:
        self._enter(Stage.ANSWERING, self._bounds.answer_s)

    def end_answer(self) -> None:
        self._enter(Stage.IDLE, self._bounds.idle_s)
        self._crowd.buffer(self, -self.buffered_bytes)

    def drop(self) -> None:
        if self.stage is Stage.CLOSED:
            return
        self.stage = Stage.CLOSED
        self._crowd.buffer(self, -self.buffered_bytes)
        self._crowd.leave(self)
        for timer in filter(None, (self._deadline, self._stall)):
            timer.cancel()
        if self.waiter:
            self.waiter.cancel()
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.stage is Stage.CLOSED:
            self._transport.abort()
            return
        self._enter(Stage.IDLE, self._bounds.idle_s)
        self._inner = self._new_protocol()
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self.stage is Stage.ANSWERING:
            self.drop()  # no client of ours sends a request before it has the last answer
        elif self.stage is Stage.IDLE:
            self._enter(Stage.RECEIVING, self._bounds.transfer_s)
            self.client.connections[self] = self.client.connections.pop(self)
        if self.stage is not Stage.CLOSED:
            self._crowd.buffer(self, len(data))
        if self.stage is not Stage.CLOSED:
            self._inner.data_received(data)

    def pause_writing(self) -> None:
        self._inner.pause_writing()
        if self._transport and self.stage is not Stage.CLOSED:
            self._stall = asyncio.get_running_loop().call_later(self._bounds.transfer_s, self.drop)
            self._crowd.buffer(self, self._transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        self._inner.resume_writing()
        if self._stall:
            self._stall.cancel()
        if self.stage is not Stage.RECEIVING:
            self._crowd.buffer(self, -self.buffered_bytes)

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self.drop()
        self._inner.connection_lost(error)

    def _enter(self, stage: Stage, within_s: float) -> None:
        if self.stage is not Stage.CLOSED:
            if self._deadline:
                self._deadline.cancel()
            self.stage, self._deadline = stage, asyncio.get_running_loop().call_later(within_s, self.drop)
