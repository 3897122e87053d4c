"""Serves a SimulatedPool as the API server and the agents would, and runs the real portal against that.

tests/cluster/test_portal.py covers the real API server and agents.
"""

import asyncio
import base64
import re
import socket
import ssl
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import aiohttp
import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpupool.advice.settings import PoolSettings
from gpupool.history import Prometheus
from gpupool.kube.client import ApiClient
from gpupool.kube.credentials import Credentials
from gpupool.kube.gpu_nodes import GPU_NODES
from gpupool.kube.leases import leases_path
from gpupool.kube.nodes import NODES
from gpupool.kube.pods import PODS
from gpupool.kube.quotas import GPU_QUOTAS
from gpupool.overview.agents import directly
from gpupool.overview.live import LiveView
from gpupool.portal.access.gate import Gate
from gpupool.portal.access.keys import OWN_SECRET, KeyStore
from gpupool.portal.advising import Advising
from gpupool.portal.answers.questions import Sources
from gpupool.portal.app import portal_app
from gpupool.portal.settings import PortalSettings
from gpupool.portal.sights import Sights
from gpupool.portal.viewing import IDLE_S, Viewing
from gpupool.service import background
from tests.portal.simulated_pool import SYSTEM


def _json(value):
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


class StandIn:
    def __init__(self, pool):
        self.pool, self.secrets, self.requests = pool, {OWN_SECRET: {}}, Counter()
        self.watchers, self.down, self._secret_version = defaultdict(list), False, 0
        self._lists = {
            GPU_NODES: lambda: list(pool.nodes.values()),
            NODES: pool.hosts,
            GPU_QUOTAS: lambda: pool.quotas,
            PODS: lambda: list(pool.pods.values()),
            f"/api/v1/namespaces/{SYSTEM}/pods": pool.agents,
            leases_path(SYSTEM): pool.leases,
        }

    def announce(self, path, item, kind="MODIFIED"):
        for queue in self.watchers[path]:
            queue.put_nowait({"type": kind, "object": item})

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.add_routes([web.get(path, self._collection) for path in self._lists])
        app.router.add_get("/api/v1/namespaces/{namespace}/pods/{name}", self._pod)
        app.router.add_get("/usage", self._usage)
        app.router.add_route("*", f"/api/v1/namespaces/{SYSTEM}/secrets/{{name}}", self._secret)
        async with TestServer(app) as server:
            yield server.port

    async def _collection(self, request):
        self.requests[request.path] += 1
        if self.down:
            raise web.HTTPServiceUnavailable
        if "watch" in request.query:
            return await self._watch(request)
        items, start = self._lists[request.path](), int(request.query.get("continue", 0))
        if items is None:
            raise web.HTTPNotFound
        if node := re.match(r"spec\.nodeName=([^,]+)", request.query.get("fieldSelector", "")):
            items = [pod for pod in items if pod["spec"].get("nodeName") == node[1]]
        end = start + int(request.query.get("limit", len(items)))
        return _json(
            {"metadata": {"continue": str(end) if end < len(items) else ""}, "items": items[start:end]}
        )

    async def _watch(self, request):
        response, queue = web.StreamResponse(), asyncio.Queue()
        self.watchers[request.path].append(queue)
        try:
            await response.prepare(request)
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while True:
                    await response.write(msgspec.json.encode(await queue.get()) + b"\n")
        except TimeoutError:
            return response
        finally:
            self.watchers[request.path].remove(queue)

    async def _pod(self, request):
        for pod in self.pool.pods.values():
            if dict(request.match_info).items() <= pod["metadata"].items():
                return _json({"apiVersion": "v1", "kind": "Pod"} | pod)
        raise web.HTTPNotFound

    async def _usage(self, request):
        self.requests[request.path] += 1
        usage = self.pool.usages[request.url.host]
        return await usage() if callable(usage) else _json(usage)

    async def _secret(self, request):
        if (data := self.secrets.get(request.match_info["name"])) is None:
            raise web.HTTPNotFound
        if request.method == "PATCH":
            patch, version = await request.json(), str(self._secret_version)
            if patch.get("metadata", {}).get("resourceVersion", version) != version:
                raise web.HTTPConflict
            self._secret_version += 1
            for key, value in patch["data"].items():
                if value is None:
                    del data[key]
                else:
                    data[key] = base64.b64decode(value)
        return _json({"metadata": {"resourceVersion": str(self._secret_version)}, "data": data})


class _Loopback(aiohttp.abc.AbstractResolver):
    """Each agent's address is its node's name, which leads to the stand-in."""

    async def resolve(self, host, port=0, family=socket.AF_INET):
        return [
            {
                "hostname": host,
                "host": "127.0.0.1",
                "port": port,
                "family": socket.AF_INET,
                "proto": 0,
                "flags": 0,
            }
        ]

    async def close(self):
        pass


def api_client(port):
    async def anonymous():
        return None

    return ApiClient(
        Credentials(f"http://127.0.0.1:{port}", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), anonymous)
    )


def agent_session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True, resolver=_Loopback()))


@dataclass
class Portal:
    url: str
    app: web.Application
    store: KeyStore

    @property
    def password(self):
        return self.store.keys.password.decode()

    @property
    def bearer(self):
        return {"Authorization": f"Bearer {self.store.keys.token.decode()}"}


@asynccontextmanager
async def running_portal(port, settings=None, *, clock=time.time, idle_s=IDLE_S):
    """`port` is the stand-in's."""
    settings = settings or PortalSettings()
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        api, read_usage = await enter(api_client(port)), directly(await enter(agent_session()), port)
        store = KeyStore(api, SYSTEM, settings, clock)
        await store.refresh()
        viewing = Viewing(lambda: LiveView(api, SYSTEM, read_usage), idle_s)
        prometheus = await enter(Prometheus(settings.prometheus_url)) if settings.prometheus_url else None
        advising = Advising(Sights(api, PoolSettings(), lambda: None).advise)
        app = portal_app(Gate(store, clock), Sources(viewing, prometheus, advising))
        server = await enter(TestServer(app))
        await enter(background(viewing.run(), advising.run()))
        yield Portal(f"http://127.0.0.1:{server.port}", app, store)
