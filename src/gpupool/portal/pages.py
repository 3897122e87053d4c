"""The pages. Each draws what the API would answer, a screenful at a time."""

from typing import Any, TypeVar

import msgspec
from aiohttp import web

from gpupool.portal.answers import cards, concerns, history, namespaces, nodes, why, workloads
from gpupool.portal.answers.questions import Paged, Search, Sources, read_question
from gpupool.portal.api import route_pattern
from gpupool.portal.drawing.pool_map import pool_map
from gpupool.portal.openapi import SPEC_PATH, spec
from gpupool.portal.rendering import Renderer

PagedT = TypeVar("PagedT", bound=Paged)
CARDS_ON_A_PAGE = 24
ROWS_ON_A_PAGE = 50
# After this a page says that the cluster is being read, and keeps asking.
PATIENCE_S = 2


class Pages:
    def __init__(self, sources: Sources, renderer: Renderer) -> None:
        self._sources, self._renderer = sources, renderer

    def routes(self) -> list[web.RouteDef]:
        pages = {
            "/": self.pool,
            "/nodes": self.nodes,
            "/nodes/{name}": self.node,
            "/namespaces": self.namespaces,
            "/namespaces/{name}": self.namespace,
            "/workloads": self.workloads,
            "/workloads/{namespace}/{kind}/{name}": self.workload,
            "/pending": self.pending,
            "/pending/{namespace}/{name}": self.why,
            "/unaccounted": self.unaccounted,
            "/history": self.history,
            "/charts": self.charts,
            "/api": self.api,
        }
        return [web.get(route_pattern(path), handler) for path, handler in pages.items()]

    async def pool(self, request: web.Request) -> web.Response:
        search = await self._question(request, cards.CardSearch, CARDS_ON_A_PAGE)
        found = await cards.overview(self._sources, msgspec.structs.replace(search, offset=0, limit=0))
        shown = range(search.offset, search.offset + search.limit)
        drawn = await pool_map(found.cards, shown) if found.matching > search.limit else None
        return await self._page(request, "pool", search=search, answer=found, map=drawn)

    async def nodes(self, request: web.Request) -> web.Response:
        search = await self._question(request, Search)
        return await self._page(
            request, "nodes", search=search, answer=await nodes.nodes(self._sources, search)
        )

    async def node(self, request: web.Request) -> web.Response:
        await self._sources.viewing.ready(PATIENCE_S)
        answer = await nodes.node(self._sources, read_question(request, nodes.OneNode, lenient=True))
        return await self._page(request, "node", answer=answer)

    async def namespaces(self, request: web.Request) -> web.Response:
        search = await self._question(request, Search)
        answer = await namespaces.namespaces(self._sources, search)
        return await self._page(request, "namespaces", search=search, answer=answer)

    async def namespace(self, request: web.Request) -> web.Response:
        search = await self._question(request, namespaces.OneNamespace)
        answer = await namespaces.namespace(self._sources, search)
        return await self._page(request, "namespace", search=search, answer=answer)

    async def workloads(self, request: web.Request) -> web.Response:
        search = await self._question(request, workloads.WorkloadSearch)
        answer = await workloads.workloads(self._sources, search)
        return await self._page(request, "workloads", search=search, answer=answer)

    async def workload(self, request: web.Request) -> web.Response:
        search = await self._question(request, workloads.OneWorkload)
        answer = await workloads.workload(self._sources, search)
        return await self._page(request, "workload", search=search, answer=answer)

    async def pending(self, request: web.Request) -> web.Response:
        search = await self._question(request, Search)
        answer = await concerns.pending(self._sources, search)
        return await self._page(request, "pending", search=search, answer=answer)

    async def why(self, request: web.Request) -> web.Response:
        await self._sources.viewing.ready(PATIENCE_S)
        pod = read_question(request, why.OnePod, lenient=True)
        return await self._page(request, "why", pod=pod, answer=await why.why(self._sources, pod))

    async def unaccounted(self, request: web.Request) -> web.Response:
        search = await self._question(request, Search)
        answer = await concerns.unaccounted(self._sources, search)
        return await self._page(request, "unaccounted", search=search, answer=answer)

    async def history(self, request: web.Request) -> web.Response:
        await self._sources.viewing.ready(PATIENCE_S)
        return await self._page(request, "history")

    async def charts(self, request: web.Request) -> web.Response:
        """Fetched apart from their page, which a slow Prometheus must not hold up."""
        answer = await history.history(self._sources, read_question(request, history.Subject, lenient=True))
        return await self._renderer.page(request, "charts", history=answer)

    async def api(self, request: web.Request) -> web.Response:
        await self._sources.viewing.ready(PATIENCE_S)
        return await self._page(request, "api", spec=spec(), spec_path=SPEC_PATH)

    async def _question(
        self, request: web.Request, kind: type[PagedT], limit: int = ROWS_ON_A_PAGE
    ) -> PagedT:
        question = read_question(request, kind, lenient=True)
        await self._sources.viewing.ready(PATIENCE_S)
        return msgspec.structs.replace(question, limit=limit)

    async def _page(self, request: web.Request, template: str, **values: Any) -> web.Response:
        snapshot = await self._sources.viewing.snapshot()
        return await self._renderer.page(request, template, snapshot=snapshot, **values)
