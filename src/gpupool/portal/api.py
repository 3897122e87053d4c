"""The JSON API. Its routes and its OpenAPI spec both come from the signatures of the answering functions."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_type_hints

import msgspec
from aiohttp import web

from gpupool.overview.pacing import paced
from gpupool.portal.answers import cards, concerns, history, namespaces, nodes, why, workloads
from gpupool.portal.answers.questions import Question, Sources, read_question

PREFIX = "/api/v1"
# The first request after a quiet spell waits for the cluster to be read. Proxies often give up at 30 s.
PATIENCE_S = 25
ITEMS_AT_ONCE = 50


@dataclass(frozen=True)
class Endpoint:
    path: str
    answer: Callable[[Sources, Any], Awaitable[msgspec.Struct]]

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.answer) or ""

    @property
    def question_type(self) -> type[Question]:
        _sources, question, _answer = get_type_hints(self.answer).values()
        return question  # type: ignore[no-any-return]

    @property
    def answer_type(self) -> type[msgspec.Struct]:
        return get_type_hints(self.answer)["return"]  # type: ignore[no-any-return]

    def route(self, sources: Sources) -> web.RouteDef:
        async def handle(request: web.Request) -> web.StreamResponse:
            question = read_question(request, self.question_type)
            await sources.viewing.ready(PATIENCE_S)
            return await _streamed(request, await self.answer(sources, question))

        return web.get(route_pattern(PREFIX + self.path), handle)


ENDPOINTS = (
    Endpoint("/overview", cards.overview),
    Endpoint("/nodes", nodes.nodes),
    Endpoint("/nodes/{name}", nodes.node),
    Endpoint("/namespaces", namespaces.namespaces),
    Endpoint("/namespaces/{name}", namespaces.namespace),
    Endpoint("/workloads", workloads.workloads),
    Endpoint("/workloads/{namespace}/{kind}/{name}", workloads.workload),
    Endpoint("/pending", concerns.pending),
    Endpoint("/pending/{namespace}/{name}", why.why),
    Endpoint("/unaccounted", concerns.unaccounted),
    Endpoint("/history", history.history),
)


def route_pattern(path: str) -> str:
    """By default a part of a path may hold no brace, but an owner's name can be any text."""
    return path.replace("}", ":[^/]+}")


async def _streamed(request: web.Request, answer: msgspec.Struct) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    with suppress(ConnectionError):  # the client has gone
        await response.prepare(request)
        async for piece in paced(_pieces(answer) if request.method == "GET" else ()):
            await response.write(piece)
    return response


def _pieces(answer: msgspec.Struct) -> Iterator[bytes]:
    """Long lists go in slices: all the cards of a large pool would cost 20 MB and stall the event loop."""
    for position, (name, value) in enumerate(msgspec.structs.asdict(answer).items()):
        key = (b"," if position else b"{") + msgspec.json.encode(name) + b":"
        if not isinstance(value, list):
            yield key + msgspec.json.encode(value)
            continue
        yield key + b"["
        for start in range(0, len(value), ITEMS_AT_ONCE):
            yield (b"," if start else b"") + msgspec.json.encode(value[start : start + ITEMS_AT_ONCE])[1:-1]
        yield b"]"
    yield b"}"
