"""A listener on a free port of the loopback, and clients that call it from addresses of their own."""

import asyncio
import ssl
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime

from aiohttp import web
from aiohttp.test_utils import unused_port
from msgspec.structs import replace

from gpupool.controller.admission.authority import new_authority, new_serving_pair
from gpupool.listeners import bounds
from gpupool.listeners.http import listening

GET = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
NOISY, QUIET = "127.0.0.2", "127.0.0.3"


def post(path, body, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: x", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


class Caller:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, data):
        self.writer.write(data)
        return self

    async def answer(self):
        """The status and the body."""
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        size = int(head.partition(b"content-length:")[2].split()[0])
        return int(head.split()[1]), await self.reader.readexactly(size)

    async def status(self, request=GET):
        return (await self.send(request).answer())[0]

    async def until_dropped(self):
        """How many bytes came first."""
        size = 0
        with suppress(ConnectionError):
            while data := await self.reader.read(1 << 20):
                size += len(data)
        return size


class Served(AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._trust = folder, None
        self.port = unused_port()

    async def start(self, app, limits=bounds.WEBHOOK, tls=False, **changes):
        async def health(_):
            return web.Response(text="ok")

        app.router.add_get("/healthz", health)
        context = self._certify() if tls else None
        await self.enter_async_context(
            listening(app, "127.0.0.1", self.port, replace(limits, **changes), context)
        )

    async def call(self, source=NOISY, plain=False):
        tls = {"ssl": self._trust, "server_hostname": "webhook"} if self._trust and not plain else {}
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, local_addr=(source, 0), **tls)
        self.callback(lambda: writer.transport.abort())  # a writer that nobody holds closes itself
        return Caller(reader, writer)

    def _certify(self):
        authority = new_authority(now := datetime.now(UTC))
        pair, path = new_serving_pair(authority, "webhook", now), self._folder / "pair.pem"
        path.write_bytes(pair.key_pem + pair.certificate_pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        self._trust = ssl.create_default_context(cadata=authority.certificate_pem.decode())
        return context
