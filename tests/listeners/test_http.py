"""Clients that are slow, greedy or wrong, against the code that serves every HTTP port."""

import asyncio
import gzip
import time

import pytest
from aiohttp import web

from gpupool.listeners import bounds, connections
from gpupool.service import probes
from tests.listeners.served import GET, QUIET, post

CHUNKED = b"POST /echo HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
LONG_HEADERS = [f"X-{number}: {'x' * 8000}" for number in range(10)]


def echo_app(**handlers):
    async def echo(request):
        return web.Response(body=await request.read())

    app = web.Application(client_max_size=100_000)
    app.add_routes(web.post(f"/{name}", handler) for name, handler in {"echo": echo, **handlers}.items())
    return app


@pytest.mark.parametrize("tls", [False, True])
def test_malformed_and_oversized_requests_get_an_error(play, tls):
    cases = [
        (b"\x16\x03\x01\xff\0\0\r\n\r\n", 400),
        (b"GET / HTTP/9\r\n\r\n", 400),
        (b"GET /" + b"x" * 9000 + b" HTTP/1.1\r\n\r\n", 400),
        (b"GET http://[ HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        (b"GET http://x:99999999/ HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        (GET.replace(b"Host: x", b"Host: x\r\nContent-Length: -1"), 400),
        (CHUNKED + b"zz\r\n", 400),
        (post("/nowhere", b""), 404),
        (post("/echo", b"", "Expect: more"), 417),
        (post("/echo", b"x" * 100_001)[:100], 413),
        (CHUNKED + b"20000\r\n" + b"x" * 0x20000 + b"\r\n0\r\n\r\n", 413),
        (post("/echo", b"", *LONG_HEADERS), 431),
        (post("/echo", b"x" * 100_000), 200),
    ]

    async def scene(served):
        await served.start(echo_app(), tls=tls, body_bytes=100_000)
        for request, status in cases:
            assert await (await served.call()).status(request) == status, request[:80]

    play(scene)


def test_a_body_is_not_inflated(play):
    async def scene(served):
        await served.start(echo_app())
        packed = gzip.compress(b"\0" * 90_000)
        caller = (await served.call()).send(post("/echo", packed, "Content-Encoding: gzip"))
        assert await caller.answer() == (200, packed)

    play(scene)


def test_the_metrics_port_takes_no_body(play):
    async def scene(served):
        await served.start(probes(lambda: True), bounds.METRICS)
        assert await (await served.call()).status(post("/readyz", b"x")) == 413
        assert await (await served.call()).status(CHUNKED + b"1\r\nx\r\n0\r\n\r\n") == 413

    play(scene)


def test_the_slow_are_dropped_and_the_idle_are_kept(play):
    async def drip(caller):
        while True:
            caller.send(b"x")
            await asyncio.sleep(0.05)

    async def scene(served):
        await served.start(echo_app(), tls=True, transfer_s=1)
        idle, dripping, no_body = [await served.call() for _ in range(3)]
        no_handshake, not_tls = [await served.call(plain=True) for _ in range(2)]
        no_body.send(post("/echo", b"x" * 100)[:-1])
        drips = asyncio.create_task(drip(dripping.send(b"GET /")))
        for caller in (dripping, no_body, no_handshake, not_tls.send(GET)):
            await caller.until_dropped()
            drips.cancel()
        assert await idle.status() == 200

    play(scene)


def test_an_idle_connection_ends_at_last(play):
    async def scene(served):
        await served.start(echo_app(), idle_s=0.05)
        assert await (await served.call()).until_dropped() == 0

    play(scene)


def test_a_client_that_never_reads_is_dropped(play):
    async def scene(served):
        gave_up = asyncio.Event()

        async def endless(request):
            response = web.StreamResponse()
            await response.prepare(request)
            try:
                while True:
                    await response.write(b"x" * 100_000)
            finally:
                gave_up.set()

        await served.start(echo_app(endless=endless), bounds.PORTAL, transfer_s=0.2)
        (await served.call()).send(post("/endless", b""))
        await gave_up.wait()

    play(scene)


@pytest.mark.parametrize("plain", [False, True], ids=["after-the-handshake", "before-it"])
def test_a_full_listener_takes_from_the_client_with_the_most(play, plain):
    async def scene(served):
        await served.start(echo_app(), tls=True, connections=8, transfer_s=100)
        early = await served.call(QUIET)
        crowd = [await served.call(plain=plain) for _ in range(20)]
        late = await served.call(QUIET)
        for caller in crowd[:14]:
            await caller.until_dropped()
        assert not any(caller.reader.at_eof() for caller in crowd[14:])
        assert [await early.status(), await late.status()] == [200, 200]

    play(scene)


def test_unfinished_bodies_cannot_fill_the_memory(play):
    async def scene(served):
        await served.start(echo_app(), buffered_bytes=250_000, transfer_s=100)
        request = post("/echo", b"x" * 90_000)
        quiet = (await served.call(QUIET)).send(request[:-1])
        crowd = [(await served.call()).send(request[:-1]) for _ in range(10)]
        dropped = asyncio.as_completed([caller.until_dropped() for caller in crowd])
        for _ in range(9):
            await next(dropped)
        assert await quiet.status(request[-1:]) == 200
        for _ in range(5):  # what has been answered no longer counts
            assert await quiet.status(request) == 200
        next(dropped).close()

    play(scene)


def test_a_flood_delays_only_its_sender_and_reconnecting_does_not_help(play):
    async def costly(_):
        until = time.process_time() + 0.05
        while time.process_time() < until:
            pass
        return web.Response()

    async def scene(served):
        await served.start(echo_app(costly=costly), cpu_share=0.001, burst_cpu_s=0.04, queue_s=0.6)
        crowd = [await served.call() for _ in range(10)]
        statuses = asyncio.gather(*(caller.status(post("/costly", b"")) for caller in crowd))
        assert await (await served.call(QUIET)).status() == 200
        assert sorted(await statuses) == [200] + [429] * 9
        for caller in crowd:
            caller.writer.close()
        assert await (await served.call()).send(GET).until_dropped() == 0

    play(scene)


def test_a_handler_outlives_its_connection(play):
    """Or a Binding could be left half done."""

    async def scene(served):
        began, go_on, ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def bind(_):
            began.set()
            await go_on.wait()
            ended.set()
            return web.Response()

        await served.start(echo_app(bind=bind), bounds.EXTENDER)
        caller = (await served.call()).send(post("/bind", b""))
        await began.wait()
        assert await caller.send(GET).until_dropped() == 0  # it did not wait for its answer
        go_on.set()
        await ended.wait()

    play(scene)


async def test_clients_that_have_left_are_forgotten_unless_they_owe():
    crowd = connections.Crowd(bounds.WEBHOOK)
    debtor, passer_by = crowd.client("debtor"), crowd.client("passer-by")
    debtor.pace.charge(1000)
    for number in range(connections.SWEEP_AFTER):
        crowd.client(str(number))
    assert crowd.client("debtor") is debtor
    assert crowd.client("passer-by") is not passer_by
