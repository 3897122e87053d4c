"""The portal's routes, behind one gate: a route is closed unless it is listed here as open."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from http import HTTPStatus

import aiohttp
import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from gpupool.advice.settings import PoolSettings
from gpupool.errors import GpupoolError
from gpupool.history import Prometheus
from gpupool.kube.client import ApiClient
from gpupool.listeners import bounds
from gpupool.listeners.http import listening
from gpupool.overview.agents import directly
from gpupool.overview.live import LiveView
from gpupool.portal.access.gate import Gate, local_path
from gpupool.portal.access.keys import KeyStore
from gpupool.portal.advising import Advising
from gpupool.portal.answers.questions import Sources
from gpupool.portal.api import ENDPOINTS, PREFIX
from gpupool.portal.openapi import SPEC_PATH, spec
from gpupool.portal.pages import Pages
from gpupool.portal.refusals import NotSignedInError, Problem, RefusedError
from gpupool.portal.rendering import STATIC, Renderer, static_route
from gpupool.portal.settings import PortalSettings
from gpupool.portal.sights import LeadersPicture, Sights
from gpupool.portal.viewing import Viewing
from gpupool.service import background

log = logging.getLogger(__name__)
PORT = 9403
OPEN_PATHS = frozenset({"/healthz", "/login", "/static/base.css", "/static/theme.js", "/static/icon.svg"})
PROMETHEUS_TIMEOUT_S = 20
# A line of a chart takes 4 KiB. A wrong address must not fill the controller's memory.
MAX_PROMETHEUS_BYTES = 1 << 20
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, a form's Origin would be null.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def serving_portal(
    api: ApiClient, pool: PoolSettings, settings: PortalSettings, leaders_picture: LeadersPicture
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        try:
            if settings.enabled:
                advising = Advising(Sights(api, pool, leaders_picture).advise)
                await _start(stack, api, pool.namespace, settings, advising)
        except Exception:  # pods are placed with or without a portal
            log.exception("the portal did not start")
        yield


async def _start(
    stack: AsyncExitStack, api: ApiClient, namespace: str, settings: PortalSettings, advising: Advising
) -> None:
    store = KeyStore(api, namespace, settings)
    # Connections are not kept, since there would be one for each node.
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True), auto_decompress=False)
    read_usage = directly(await stack.enter_async_context(session))
    viewing = Viewing(lambda: LiveView(api, namespace, read_usage))
    prometheus = await _prometheus(stack, settings.prometheus_url)
    app = portal_app(Gate(store), Sources(viewing, prometheus, advising))
    await stack.enter_async_context(listening(app, None, PORT, bounds.PORTAL, store.tls))
    await stack.enter_async_context(background(store.run(), viewing.run(), advising.run()))


def portal_app(gate: Gate, sources: Sources) -> web.Application:
    renderer = Renderer(has_history=sources.prometheus is not None)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def login_form(request: web.Request) -> web.Response:
        return await renderer.page(request, "login", next=_destination(request), message=None)

    async def openapi(_: web.Request) -> web.Response:
        return web.json_response(spec())

    app = web.Application(middlewares=[_guard(gate, renderer)], client_max_size=bounds.PORTAL.body_bytes)
    app.add_routes(
        [
            web.get("/healthz", health),
            web.get("/login", login_form),
            web.post("/login", gate.sign_in),
            web.post("/logout", gate.sign_out),
            web.get(SPEC_PATH, openapi),
            *(endpoint.route(sources) for endpoint in ENDPOINTS),
            *Pages(sources, renderer).routes(),
            *map(static_route, STATIC),
        ]
    )
    app.on_response_prepare.append(_add_headers)
    return app


def _guard(gate: Gate, renderer: Renderer) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        admitted, resource = False, request.match_info.route.resource
        try:
            if resource is None or resource.canonical not in OPEN_PATHS:
                gate.admit(request)
                admitted = True
            return await handler(request)
        except web.HTTPClientError as error:
            refusal = RefusedError(
                HTTPStatus(error.status), f"{error.reason}: {request.method} {request.path}"
            )
        except RefusedError as error:
            refusal = error
        response = await _refusal(request, renderer, refusal, admitted)
        response.set_status(refusal.status)
        response.headers.update(refusal.headers)
        return response

    return guard


async def _refusal(
    request: web.Request, renderer: Renderer, error: RefusedError, admitted: bool
) -> web.Response:
    if request.path.startswith(f"{PREFIX}/"):
        message = str(error).encode(errors="replace").decode()
        return web.Response(body=msgspec.json.encode(Problem(message)), content_type="application/json")
    if admitted:
        return await renderer.page(request, "refusal", snapshot=None, status=error.status, message=str(error))
    shown = None if isinstance(error, NotSignedInError) else str(error)
    return await renderer.page(request, "login", next=_destination(request), message=shown)


def _destination(request: web.Request) -> str:
    """Where signing in leads: back to the page that was asked for."""
    if request.path in ("/login", "/logout"):
        return local_path(request.query.get("next", "/"))
    return local_path(request.raw_path)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    response.headers["Server"] = "gpupool"


async def _prometheus(stack: AsyncExitStack, url: str) -> Prometheus | None:
    """A bad address costs the charts, and not the scheduler."""
    if not url:
        return None
    try:
        prometheus = Prometheus(url, timeout_s=PROMETHEUS_TIMEOUT_S, most_bytes=MAX_PROMETHEUS_BYTES)
        return await stack.enter_async_context(prometheus)
    except GpupoolError as error:
        log.error("the portal has no history: %s", error)
        return None
