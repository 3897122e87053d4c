"""Requests to the API server, or to anything that answers as it does."""

import asyncio
import copy
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import Any, Self, TypeVar

import aiohttp
import msgspec

from gpupool import __version__
from gpupool.errors import GpupoolError
from gpupool.kube.credentials import Credentials

T = TypeVar("T")
TIMEOUT_S = 15
# Others queue, for up to TIMEOUT_S more. Watches are not counted, and never wait.
REQUESTS_AT_ONCE = 64
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"


class ApiError(GpupoolError):
    """`status` is None when no answer came, so a write may or may not have happened."""

    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def not_found(self) -> bool:
        return self.status == HTTPStatus.NOT_FOUND

    @property
    def conflict(self) -> bool:
        return self.status == HTTPStatus.CONFLICT

    @property
    def changed_nothing(self) -> bool:
        return self.status is not None and self.status < HTTPStatus.INTERNAL_SERVER_ERROR


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class ApiClient:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        # A connection's TLS buffers grow to the most that it has carried, and a pool uses its connections in
        # turn. So lists, and each path's watches, keep apart from the many that a burst of Bindings opens.
        self._pools: dict[str, aiohttp.ClientSession] = defaultdict(partial(_new_session, credentials))
        self._before_write: Callable[[], Awaitable[None]] | None = None
        self._slots = asyncio.Semaphore(REQUESTS_AT_ONCE)

    def guarded_by(self, before_write: Callable[[], Awaitable[None]]) -> Self:
        """A client on the same connections, whose writes `before_write` may stop by raising."""
        guarded = copy.copy(self)
        guarded._before_write = before_write
        return guarded

    def with_own_queue(self) -> Self:
        """A client for requests that must not wait behind this one's."""
        apart = copy.copy(self)
        apart._slots = asyncio.Semaphore(REQUESTS_AT_ONCE)
        return apart

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    async def get(self, path: str, kind: type[T], query: Mapping[str, str] | None = None) -> T:
        return msgspec.json.decode(await self._send("GET", path, query), type=kind)

    async def create(self, path: str, body: Any) -> None:
        await self._send("POST", path, None, body)

    async def delete(self, path: str) -> None:
        await self._send("DELETE", path, None)

    async def patch(self, path: str, body: Any, patch_type: str = MERGE_PATCH) -> bytes:
        return await self._send("PATCH", path, {"fieldManager": "gpupool"}, body, patch_type)

    async def apply(self, path: str, body: Any, manager: str = "gpupool") -> None:
        """Server-side apply: creates the object, and removes fields that we no longer set."""
        await self._send("PATCH", path, {"fieldManager": manager, "force": "true"}, body, APPLY_PATCH)

    async def lines(self, path: str, query: Mapping[str, str], timeout_s: float) -> AsyncIterator[bytes]:
        async with self._request("GET", path, query, timeout_s=timeout_s) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *whole, rest = (rest + chunk).split(b"\n")
                for line in whole:
                    yield line

    async def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        body: Any = None,
        content_type: str = "application/json",
    ) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        async with self._slot():
            if self._before_write and method != "GET":
                await self._before_write()
            async with self._request(method, path, query, data, content_type) as response:
                return await response.read()

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await self._slots.acquire()
        except TimeoutError:
            cause = f"{self._credentials.server} is too slow to answer the requests before it"
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, f"not sent: {cause}") from None
        try:
            yield
        finally:
            self._slots.release()

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        data: bytes | None = None,
        content_type: str = "application/json",
        timeout_s: float = TIMEOUT_S,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        server = self._credentials.server.rstrip("/")
        headers = [("Content-Type", content_type), *self._credentials.impersonation]
        if authorization := await self._credentials.authorization():
            headers.append(("Authorization", authorization))
        try:
            async with self._pools[_pool_for(method, path, query)].request(
                method,
                server + path,
                params=query,
                data=data,
                headers=headers,
                timeout=aiohttp.ClientTimeout(total=timeout_s, sock_connect=5),
                server_hostname=self._credentials.tls_server_name,
                proxy=self._credentials.proxy,
            ) as response:
                if not response.ok:
                    raise ApiError(response.status, _message(response.status, await response.read()))
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(None, f"no answer from {server}: {str(error) or 'timed out'}") from error


def _pool_for(method: str, path: str, query: Mapping[str, str] | None) -> str:
    if method != "GET" or not query:
        return "objects"
    return path if "watch" in query else "lists"


def _new_session(credentials: Credentials) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=credentials.tls, limit=0),
        headers={"User-Agent": f"gpupool/{__version__}", "Accept": "application/json"},
    )


def _message(status: int, body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=Status).message or f"HTTP {status}"
    except msgspec.DecodeError:
        return f"HTTP {status}: {body[:200].decode(errors='replace').strip()}"
