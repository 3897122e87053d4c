"""Typed JSON in and out of the controller's listeners."""

from typing import TypeVar

import msgspec
from aiohttp import web

T = TypeVar("T")


async def read(request: web.Request, kind: type[T]) -> T:
    return decode(await request.read(), kind)


def decode(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"malformed request: {error}") from error


def reply(body: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")
