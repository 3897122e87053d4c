"""The portal as the controller starts it. Whatever goes wrong in it, the controller's block runs on."""

import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer, unused_port

from gpupool.advice.settings import PoolSettings
from gpupool.overview.live import LiveView
from gpupool.portal import app, viewing
from gpupool.portal.access import keys
from gpupool.portal.settings import PortalSettings
from tests.portal.stand_in import api_client
from tests.support.waiting import until

TOKEN = "t" * 40


@pytest.fixture
def serving(port, stand_in, monkeypatch):
    monkeypatch.setattr(app, "PORT", unused_port())
    monkeypatch.setattr(keys, "RETRY_S", 0.01)
    stand_in.secrets[keys.OWN_SECRET]["token"] = TOKEN.encode()
    stand_in.pool.silent.update(stand_in.pool.nodes)  # so that no agent is dialled

    @asynccontextmanager
    async def serving(**settings):
        url, headers = f"http://127.0.0.1:{app.PORT}", {"Authorization": f"Bearer {TOKEN}"}
        async with (
            api_client(port) as api,
            app.serving_portal(api, PoolSettings(), PortalSettings(**settings), lambda: None),
            aiohttp.ClientSession(url, headers=headers) as client,
        ):
            yield client

    return serving


async def answer(client, path, status):
    async def text():
        response = await client.get(f"/api/v1/{path}")
        return response.status == status and await response.text()

    return await until(text)


@pytest.mark.parametrize("secret", [None, {"password": "not base64!"}])
async def test_a_missing_or_unreadable_secret_refuses_until_it_is_mended(serving, stand_in, caplog, secret):
    stand_in.secrets["mine"] = secret
    async with serving(existing_secret="mine") as client:
        await until(lambda: "reading the portal's password" in caplog.text)
        assert "has not read its Secret" in await answer(client, "pending", 503)
        stand_in.secrets["mine"] = {"password": b"mended"}
        assert "InsufficientMemory" in await answer(client, "pending", 200)


@pytest.mark.parametrize("secret", [None, {}, {"tls.crt": b"\xff", "tls.key": b"\0"}])
async def test_a_bad_certificate_is_logged_and_nothing_is_served_in_the_clear(
    serving, stand_in, caplog, secret
):
    stand_in.secrets["tls"] = secret
    async with serving(tls_secret="tls") as client:
        await until(lambda: "reading the portal's certificate" in caplog.text)
        with pytest.raises(aiohttp.ClientError):
            await client.get("/healthz")


async def test_a_port_that_is_taken_is_logged(serving, caplog):
    with socket.create_server(("127.0.0.1", app.PORT)):
        async with serving():
            assert "cannot listen on port" in caplog.text


async def test_a_view_that_fails_is_started_again(serving, monkeypatch, caplog):
    monkeypatch.setattr(viewing, "RETRY_S", 0.01)
    async with serving() as client:
        await answer(client, "pending", 200)
        with monkeypatch.context() as broken:
            broken.setattr(LiveView, "_note_alive", None)
            await until(lambda: "view of the cluster failed" in caplog.text)
        assert "InsufficientMemory" in await answer(client, "pending", 200)


@pytest.mark.parametrize(
    ("url", "status", "said"),
    [
        ("http://127.0.0.1:port", 404, "monitoring.prometheusUrl"),
        ("http://me:密码@127.0.0.1:{port}", 502, "cannot ask Prometheus"),
        ("http://127.0.0.1:{port}", 502, "answered with over"),
    ],
)
async def test_a_wrong_prometheus_costs_only_the_charts(serving, url, status, said):
    async def too_much(_):
        return web.Response(body=b" " * (app.MAX_PROMETHEUS_BYTES + 1))

    wrong = web.Application()
    wrong.router.add_get("/api/v1/query_range", too_much)
    async with TestServer(wrong) as server, serving(prometheus_url=url.format(port=server.port)) as client:
        await answer(client, "pending", 200)
        assert said in await answer(client, "history", status)
