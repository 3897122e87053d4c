import asyncio
import re
from datetime import UTC, datetime

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpupool.controller.admission.authority import new_authority, new_serving_pair
from gpupool.kube.client import ApiError
from gpupool.portal.access.cookies import KNOWN_BROWSER, SESSION
from gpupool.portal.access.guesses import ALL_STRANGERS, EACH, GuessLimit, network_of
from gpupool.portal.access.keys import OWN_SECRET, KeyStore
from gpupool.portal.settings import PortalSettings
from tests.portal.simulated_pool import SYSTEM
from tests.portal.stand_in import api_client, running_portal
from tests.support.builders import Clock

PRIVATE = "/api/v1/openapi.json"
OPEN = {"/healthz", "/login", "/static/base.css", "/static/theme.js", "/static/icon.svg"}


def sign_in(client, password, **options):
    return client.post("/login", data={"password": password}, allow_redirects=False, **options)


async def cookies_of(client, password):
    return {name: each.value for name, each in (await sign_in(client, password)).cookies.items()}


async def status(client, **options):
    return (await client.get(PRIVATE, **options)).status


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer "}, {"Cookie": f"{SESSION.name}=1.x"}])
async def test_without_credentials_every_route_refuses_but_health_and_the_form(
    portal, client, stand_in, clock, headers
):
    routes = [(route.method, route.resource.canonical) for route in portal.app.router.routes()]
    assert {("GET", "/"), ("GET", "/api/v1/overview"), ("POST", "/logout")} < set(routes)
    answered = set()
    for method, pattern in [
        *routes,
        ("GET", "/metrics"),
        ("PUT", "/healthz"),
        ("GET", "/static/%2e%2e/app.py"),
    ]:
        clock.now += EACH.refill_s
        response = await client.request(method, re.sub(r"\{\w+\}", "node1", pattern), headers=headers)
        assert "Tesla" not in await response.text()
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        if response.status != 401:
            answered.add(pattern)
    assert answered == OPEN
    assert not stand_in.requests


async def test_the_password_gives_a_guarded_cookie_and_the_token_does_not(portal, client):
    assert (await sign_in(client, portal.store.keys.token.decode())).status == 401
    assert await status(client, headers={"Authorization": f"Bearer {portal.password}"}) == 401
    cookie = (await sign_in(client, portal.password)).cookies[SESSION.name]
    assert (cookie["httponly"], cookie["samesite"], cookie["secure"]) == (True, "Lax", "")
    proxied = await sign_in(client, portal.password, headers={"X-Forwarded-Proto": "https"})
    assert proxied.cookies[SESSION.name]["secure"]


async def test_a_session_works_on_another_replica_until_it_is_signed_out(portal, port, client):
    cookies = await cookies_of(client, portal.password)
    async with running_portal(port) as other, aiohttp.ClientSession(other.url) as others_client:
        assert await status(others_client, cookies=cookies) == 200
        await client.post("/logout", cookies=cookies)
        assert await status(client, cookies=cookies) == 401
        await other.store.refresh()
        assert await status(others_client, cookies=cookies) == 401


async def test_a_session_ends_and_cannot_be_lengthened(portal, client, clock, stand_in):
    cookies = await cookies_of(client, portal.password)
    assert await status(client, cookies={SESSION.name: cookies[KNOWN_BROWSER.name]}) == 401
    await client.post("/logout", cookies=await cookies_of(client, portal.password))
    clock.now += SESSION.life_s + 1
    version, session_id, ends_at, signature = cookies[SESSION.name].split(".")
    for text in (cookies[SESSION.name], f"{version}.{session_id}.{int(ends_at) + 999}.{signature}"):
        assert await status(client, cookies={SESSION.name: text}) == 401
    await portal.store.refresh()
    assert stand_in.secrets[OWN_SECRET].keys() == {"password", "token", "signing-key"}


async def test_rotation_ends_what_the_old_values_allowed(portal, client, stand_in):
    cookies, old_token = await cookies_of(client, portal.password), portal.bearer
    stand_in.secrets[OWN_SECRET]["password"] = "\ufeffsésame ouvre\r\n".encode()
    del stand_in.secrets[OWN_SECRET]["token"]
    await portal.store.refresh()
    assert [await status(client, cookies=cookies), await status(client, headers=old_token)] == [401, 401]
    assert await status(client, headers=portal.bearer) == 200
    assert (await sign_in(client, "sésame ouvre")).status == 303


async def test_replicas_that_start_together_agree(port):
    async with api_client(port) as api:
        stores = [KeyStore(api, SYSTEM, PortalSettings()) for _ in range(3)]
        await asyncio.gather(*(store.refresh() for store in stores), return_exceptions=True)
        first = {store.keys for store in stores} - {None}
        await asyncio.gather(*(store.refresh() for store in stores))
    assert len(first) == 1
    assert {store.keys for store in stores} == first


async def test_a_given_secret_is_used_and_its_loss_refuses_everyone(port, stand_in):
    stand_in.secrets["mine"] = {"password": b"hunter2\n", "token": b""}
    settings = PortalSettings(existing_secret="mine")
    async with running_portal(port, settings) as portal, aiohttp.ClientSession(portal.url) as client:
        assert (await sign_in(client, "hunter2")).status == 303
        assert stand_in.secrets[OWN_SECRET].keys() == {"token", "signing-key"}
        bearer = portal.bearer
        del stand_in.secrets["mine"]
        with pytest.raises(ApiError):
            await portal.store.refresh()
        assert [(await sign_in(client, "hunter2")).status, await status(client, headers=bearer)] == [503, 503]


async def test_guesses_are_held_back_without_locking_the_admin_out(portal, client, clock):
    cookies = await cookies_of(client, portal.password)
    guesses = await asyncio.gather(*(sign_in(client, f"guess-{number}") for number in range(20)))
    assert sorted(each.status for each in guesses) == [401] * EACH.burst + [429] * (20 - EACH.burst)
    held = await sign_in(client, portal.password, headers={"X-Forwarded-For": "192.0.2.1"})
    assert (held.status, held.headers["Retry-After"]) == (429, "12")
    assert await status(client, cookies=cookies) == 200
    known = {KNOWN_BROWSER.name: cookies[KNOWN_BROWSER.name]}
    assert (await sign_in(client, portal.password, cookies=known)).status == 303
    clock.now += EACH.refill_s + 1
    assert (await sign_in(client, portal.password)).status == 303


async def test_token_guesses_hold_back_all_but_a_long_token(portal, client, stand_in):
    statuses = [
        await status(client, headers={"Authorization": f"Bearer é{n}"}) for n in range(EACH.burst + 1)
    ]
    assert statuses == [401] * EACH.burst + [429]
    assert await status(client, headers=portal.bearer) == 200
    stand_in.secrets[OWN_SECRET]["token"] = b"short"
    await portal.store.refresh()
    assert await status(client, headers=portal.bearer) == 429


def test_many_addresses_share_one_allowance():
    limit = GuessLimit(Clock())
    for number in range(ALL_STRANGERS.burst):
        assert not limit.wait_s(f"192.0.2.{number}")
        limit.failed(f"192.0.2.{number}")
    assert limit.wait_s("198.51.100.1")
    assert not limit.wait_s("a-browser", known=True)
    assert network_of("2001:db8::1") == network_of("2001:db8::2") != network_of("2001:db8:0:1::1")
    assert network_of("::ffff:192.0.2.1") == "192.0.2.1"


async def test_forms_from_other_sites_are_refused(portal, client):
    cookies = await cookies_of(client, portal.password)
    for headers in ({"Origin": "http://example.com"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert (await sign_in(client, portal.password, headers=headers)).status == 403
        assert (await client.post("/logout", cookies=cookies, headers=headers)).status == 403
    assert await status(client, cookies=cookies) == 200
    assert (await sign_in(client, portal.password, headers={"Origin": portal.url})).status == 303


async def test_signing_in_never_leads_to_another_site(portal, client):
    async def leads_to(wanted):
        return (await sign_in(client, portal.password, params={"next": wanted})).headers["Location"]

    for wanted in ("//example.com", "/\\example.com", "https://example.com", "/\t/example.com", "/a\n", ""):
        assert await leads_to(wanted) == "/"
    assert await leads_to("/nodes?q=a%20b") == "/nodes?q=a%20b"


async def test_malformed_forms_get_a_refusal(client):
    for body, expected in ((b"", 401), (b"\xff\xfe&&=%", 401), (b"x" * 100_000, 413)):
        assert (await client.post("/login", data=body)).status == expected


async def test_a_damaged_certificate_leaves_the_last_one_served(port, stand_in):
    now = datetime.now(UTC)
    pair, other = (new_serving_pair(new_authority(now), "portal", now) for _ in range(2))
    stand_in.secrets["tls"] = {"tls.crt": pair.certificate_pem, "tls.key": pair.key_pem}
    async with api_client(port) as api, aiohttp.ClientSession() as client:
        store = KeyStore(api, SYSTEM, PortalSettings(tls_secret="tls"))
        await store.refresh_tls()
        stand_in.secrets["tls"]["tls.crt"] = other.certificate_pem
        with pytest.raises(OSError, match="MISMATCH"):
            await store.refresh_tls()
        server = TestServer(web.Application())
        await server.start_server(ssl=store.tls)
        assert (await client.get(f"https://127.0.0.1:{server.port}", ssl=False)).status == 404
        await server.close()
