"""Typed JSON in and out of the controller's listeners."""

from typing import TypeVar

import msgspec
from aiohttp import web

T = TypeVar("T")
# The API server takes objects of up to 3 MiB, and a review carries two.
MAX_BODY_BYTES = 8 * 1024 * 1024


async def read(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"malformed request: {error}") from error


def reply(body: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")
