"""Serves an aiohttp application within its Bounds.

Connections are accepted here, so that they are counted before their TLS handshake. Each address has a queue
and a part of the CPU, so a flood delays its sender.
"""

import asyncio
import errno
import logging
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from http import HTTPStatus
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from gpupool.errors import GpupoolError
from gpupool.listeners.bounds import Bounds
from gpupool.listeners.connections import Connection, Crowd

log = logging.getLogger(__name__)
BACKLOG = 4096
ACCEPTS_AT_ONCE = 16
MAX_HEAD_BYTES = 64 * 1024
HANDSHAKE_CPU_S = 0.0015
_CLIENTS_FAULT = (HttpProcessingError, web.RequestPayloadError, ConnectionError)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each malformed request, which would let anyone fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], _CLIENTS_FAULT))


log.addFilter(_is_our_fault)


@asynccontextmanager
async def listening(
    app: web.Application, host: str | None, port: int, bounds: Bounds, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, logger=log, auto_decompress=False, shutdown_timeout=2)
    await runner.setup()
    assert runner.server
    listener = _Listener(runner.server, bounds, tls)
    async with AsyncExitStack() as stack:
        stack.callback(listener.crowd.drop_all)
        stack.push_async_callback(runner.cleanup)
        for family in (socket.AF_INET,) if host else (socket.AF_INET, socket.AF_INET6):
            if bound := _bind(family, host or "", port):
                stack.enter_context(bound)
                stack.push_async_callback(_stop, asyncio.create_task(listener.accept(bound)))
        yield


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


def _bind(family: socket.AddressFamily, host: str, port: int) -> socket.socket | None:
    """None for IPv6 on a machine without it."""
    try:
        bound = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        if family == socket.AF_INET6 and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
            return None
        raise GpupoolError(f"cannot listen on port {port}: {error.strerror}") from error
    bound.setblocking(False)
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound


class _Listener:
    def __init__(self, server: web.Server, bounds: Bounds, tls: ssl.SSLContext | None) -> None:
        self._server, self._bounds, self._tls = server, bounds, tls
        self.crowd = Crowd(bounds)
        self._handler, server.request_handler = server.request_handler, self._serve

    async def accept(self, bound: socket.socket) -> None:
        while True:
            try:
                self._admit(*await asyncio.get_running_loop().sock_accept(bound))
                with suppress(BlockingIOError):
                    for _ in range(ACCEPTS_AT_ONCE):
                        self._admit(*bound.accept())
            except ConnectionError:
                pass
            except OSError as error:
                log.warning("accepting a connection: %s", error)
                await asyncio.sleep(1)
            await asyncio.sleep(0)

    def _admit(self, accepted: socket.socket, peer: tuple[str, int]) -> None:
        connection = Connection(self.crowd, peer[0], self._server)

        def opened(task: asyncio.Task[None]) -> None:
            if task.cancelled() or task.exception():  # a failed handshake is the client's affair
                connection.drop()
            accepted.close()

        connection.waiter = asyncio.create_task(self._open(connection, accepted))
        connection.waiter.add_done_callback(opened)
        self.crowd.enter(connection)

    async def _open(self, connection: Connection, accepted: socket.socket) -> None:
        async with self._turn(connection):
            connection.client.pace.charge(HANDSHAKE_CPU_S if self._tls else 0)
        await asyncio.get_running_loop().connect_accepted_socket(
            lambda: connection,
            socket.socket(fileno=accepted.detach()),
            ssl=self._tls,
            ssl_handshake_timeout=self._bounds.transfer_s if self._tls else None,
        )
        if connection.waiter is asyncio.current_task():
            connection.waiter = None

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.transport is None or request.transport.is_closing():
            raise ConnectionResetError
        connection = cast(Connection, request.transport.get_protocol())
        connection.waiter = asyncio.current_task()
        try:
            if refusal := await self._receive(request, connection):
                return refusal
            connection.begin_answer()
            try:
                return await self._answer(request, connection)
            finally:
                connection.end_answer()
        finally:
            connection.waiter = None

    async def _receive(self, request: web.BaseRequest, connection: Connection) -> web.Response | None:
        """All of it before its turn, so that a slow sender holds up nobody at the same address."""
        most = self._bounds.body_bytes
        try:
            size = request.content_length or 0
            size = size if size > most else len(await request.read())
        except web.HTTPRequestEntityTooLarge:
            size = most + 1
        except _CLIENTS_FAULT:
            return _last_word(HTTPStatus.BAD_REQUEST, "the body is malformed")
        if size > most:
            return _last_word(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a body may have {most} bytes here")
        if connection.buffered_bytes > size + MAX_HEAD_BYTES:
            status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
            return _last_word(status, f"the headers may have {MAX_HEAD_BYTES} bytes")
        return None

    async def _answer(self, request: web.BaseRequest, connection: Connection) -> web.StreamResponse:
        async with AsyncExitStack() as turn:
            try:
                await turn.enter_async_context(self._turn(connection))
            except TimeoutError:
                headers = {"Retry-After": "1"}
                raise web.HTTPTooManyRequests(text="this address asks too much", headers=headers) from None
            connection.waiter = None
            if self._bounds.handlers_wait:
                await turn.aclose()
            return await self._handler(request)

    @asynccontextmanager
    async def _turn(self, connection: Connection) -> AsyncIterator[None]:
        """Charges the client for the block. Raises TimeoutError."""
        client, bounds = connection.client, self._bounds
        if bounds.cpu_share is None:
            yield
            return
        async with asyncio.timeout(bounds.queue_s) as patience, client.turn:
            await client.pace.wait()
            patience.reschedule(None)
            began_at = time.process_time()
            try:
                yield
            finally:
                client.pace.charge(bounds.least_cpu_s + time.process_time() - began_at)


def _last_word(status: HTTPStatus, text: str) -> web.Response:
    response = web.Response(status=status, text=text)
    response.force_close()
    return response
