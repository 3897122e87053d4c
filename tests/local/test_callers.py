"""The machine's agent, against callers that are slow, greedy or wrong. Any user can reach its socket."""

import asyncio
import secrets
import socket
from contextlib import AsyncExitStack
from types import SimpleNamespace

import msgspec
import pytest

from gpupool.local import agent, callers, protocol
from gpupool.model.grant import CardShare
from tests.fuzz.mutation import damaged_samples
from tests.support.builders import cards, request, share

SHOW = protocol.line(protocol.Show())
ALICE, MALLORY = 1000, 1001
(CARD,) = cards("card", 16000)


def attach(share_id="a" * 12, memory_mib=4000):
    held = CardShare(uuid=CARD.uuid, memory_mib=memory_mib, compute_percent=30)
    return protocol.line(protocol.Attach(share_id, (held,), "python"))


class IdleCard:
    driver = SimpleNamespace(version="580.1")

    def __init__(self):
        self.facts = {CARD.uuid: None}
        self.readings = {CARD.uuid: SimpleNamespace(memory_by_pid={}, used_mib=0)}

    def card(self, *_):
        return CARD

    async def refresh(self):
        pass

    watch_xids = refresh


class Caller:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def ask(self, line):
        self.writer.write(line)
        async with asyncio.timeout(30):
            return msgspec.json.decode(await self.reader.readline(), type=protocol.Answer)


@pytest.fixture
async def call(tmp_path, monkeypatch, caplog):
    """Connects as a user, whose UID the caller's address carries."""
    pool = f"gpupool-test/{secrets.token_hex(6)}"
    monkeypatch.setattr(agent, "peer_of", lambda each: (0, int(each.getpeername().split(b"/")[-1])))
    monkeypatch.setattr(agent, "IDLE_S", 300)

    async def call(uid):
        connection = socket.socket(socket.AF_UNIX)
        connection.bind(f"\0{pool}/{secrets.token_hex(6)}/{uid}")
        connection.connect(f"\0{pool}")
        caller = Caller(*await asyncio.open_unix_connection(sock=connection))
        stack.callback(lambda: caller.writer.transport.abort())
        return caller

    async with AsyncExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(f"\0{pool}")
        listener.listen()
        machines_agent = agent._Agent(IdleCard(), pool, tmp_path)
        serving = asyncio.create_task(machines_agent.serve(listener))
        yield call
        assert not serving.done(), serving.exception()
        serving.cancel()
    assert not caplog.get_records("call")


async def test_the_silent_and_the_slow_are_told_and_dropped_but_a_share_may_rest(call, monkeypatch):
    monkeypatch.setattr(callers, "TRANSFER_S", 0.3)
    resting, slow = await call(ALICE), await call(MALLORY)
    await asyncio.gather(resting.ask(attach()), slow.ask(SHOW))
    assert "it took over" in (await slow.ask(b"{")).message
    assert "it took over" in (await (await call(MALLORY)).ask(b"")).message
    assert len((await resting.ask(SHOW)).report.cards[0].tenants) == 1


async def test_a_caller_that_never_reads_is_dropped(call, monkeypatch):
    monkeypatch.setattr(callers, "TRANSFER_S", 0.2)
    monkeypatch.setattr(callers, "BURST", 10**6)
    deaf = await call(MALLORY)
    await deaf.ask(attach().replace(b"python", b"x" * 50_000))
    deaf.writer.transport.pause_reading()
    deaf.writer.write(SHOW * 1000)
    async with asyncio.timeout(30):
        while (await (await call(ALICE)).ask(SHOW)).report.cards[0].tenants:  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def test_one_users_crowd_and_flood_hold_up_no_other(call, monkeypatch):
    monkeypatch.setattr(callers, "MAX_CONNECTIONS_EACH", 2)
    monkeypatch.setattr(callers, "QUESTIONS_PER_S", 0.01)
    monkeypatch.setattr(callers, "BURST", 2)
    flooder, second = await call(MALLORY), await call(MALLORY)
    await second.ask(SHOW)
    await flooder.ask(SHOW * 50 + attach())
    assert "takes 2 connections from a user" in (await (await call(MALLORY)).ask(b"")).message
    await asyncio.sleep(0.1)  # enough for the whole flood, were it not held back
    assert not (await (await call(ALICE)).ask(SHOW)).report.cards[0].tenants


async def test_a_user_cannot_speak_for_anothers_share(call):
    await (owner := await call(ALICE)).ask(attach())
    assert "another user's" in (await (await call(MALLORY)).ask(attach(memory_mib=1))).message
    assert [row.memory_mib for row in (await owner.ask(SHOW)).report.cards[0].tenants] == [4000]


async def test_any_question_gets_an_answer(call, monkeypatch):
    monkeypatch.setattr(callers, "BURST", 10**6)
    asked = request(share(4000, 30, memory_percent=10.0, implied_memory_percent=25.0), elastic=True)
    onlooker = await call(ALICE)
    for line in damaged_samples([protocol.line(protocol.Ask("b" * 12, asked)), attach()], 200):
        caller = await call(MALLORY)
        await caller.ask(line.strip(b"\n") + b"\n")
        assert isinstance(await onlooker.ask(SHOW), protocol.Shown)
        caller.writer.close()
