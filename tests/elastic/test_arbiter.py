"""The arbiter, against processes that the test plays over its sockets, some of them badly."""

import asyncio
import dataclasses
import socket
import time
from contextlib import ExitStack
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from gpupool.agent.containers.tenants import Tenant
from gpupool.agent.elastic import tenant_socket
from gpupool.agent.elastic.arbiter import Arbiter, Survey
from gpupool.agent.elastic.borrower import Member
from gpupool.agent.elastic.journal import Journal
from gpupool.agent.elastic.parking import Parking
from gpupool.agent.settings import ElasticTerms
from gpupool.agent.watchdog import Use
from gpupool.model.enforcement import WantedSize
from gpupool.model.grant import CardShare, ContainerGrant
from gpupool.model.request import Role


class Process:
    def __init__(self, connection):
        self.connection, self.orders = connection, 0

    def say(self, **fields):
        self.connection.send(msgspec.json.encode({"version": 1, "orders": self.orders, **fields}))
        return self

    async def hear(self):
        """Empty once the arbiter has hung up."""
        self.orders += 1
        async with asyncio.timeout(30):
            return await asyncio.get_running_loop().sock_recv(self.connection, 64)


class Node(ExitStack):
    """Tenants x and y each need 600 MiB of cards that have 1000."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.events, self.seen, self.admits = folder, [], {}, True
        self.sizes, self.cards = {"x": 600, "y": 600}, ["a"]
        self.wait_s, self.is_cluster = 300, True
        self.host = SimpleNamespace(shortage=lambda *_: None, watch=lambda *_: set())

    def start(self, driver_version="580.1"):
        journal = Journal(self.folder / "turns.json")
        self.arbiter = Arbiter(
            journal, self.host, driver_version, lambda *e: self.events.append(e), self.look
        )
        self.look()

    def look(self):
        cards = dict.fromkeys(self.cards, 1000)
        self.arbiter.observe(
            Survey(
                began_at=time.monotonic(),
                members=list(map(self.member, self.sizes)),
                unreserved_mib=cards,
                unaccounted_mib=dict.fromkeys(cards, 0),
                uses={(name, "main"): Use({pid}, {"a": 500}) for name, pid in self.seen.items()},
            )
        )

    def member(self, name):
        cards = tuple(CardShare(uuid=card, memory_mib=self.sizes[name]) for card in self.cards)
        grant = ContainerGrant(container="main", cards=cards, elastic=True)
        tenant = Tenant(
            uid=name, namespace="n", pod=name, grant=grant, started_with=cards[0] if self.is_cluster else None
        )
        terms = ElasticTerms(idle_seconds=1, wait_seconds=self.wait_s, parking=True)
        return Member(tenant, terms, self.folder / name, lambda *_: self.admits)

    def process(self, name):
        connection = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        connection.connect(str(self.folder / name))
        connection.setblocking(False)
        return Process(connection)

    async def idle_holder(self, name):
        process = self.process(name).say(asks=True)
        assert await process.hear() == b"go"
        return process.say(phase="holding", rested_ms=5000, memory_mib=500)

    async def until(self, name, condition):
        async with asyncio.timeout(30):
            while not condition(standing := self.arbiter.standings[name, "main"]):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return standing


@pytest.fixture
async def node(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("gpupool.agent.elastic.arbiter.RECOVERY_S", 0.05)
    with Node(tmp_path_factory.mktemp("node")) as node:
        yield node
        node.sizes = {}
        node.look()


async def test_a_parking_is_believed_only_once_nvml_shows_it(node):
    node.start()
    holder = await node.idle_holder("x")
    node.seen["x"] = tenant_socket.peer_of(holder.connection)[0]
    node.look()
    waiter = node.process("y").say(asks=True)
    assert await holder.hear() == b"park 500"
    holder.say(phase="parked", memory_mib=500)
    await node.until("x", lambda x: x.parked_mib == 500)
    node.look()
    assert node.arbiter.standings["y", "main"].state == "waiting"
    node.seen.clear()
    node.look()
    assert await waiter.hear() == b"go"
    assert [reason for _, reason, _ in node.events] == ["WaitingForTurn", "Parked"]


@pytest.mark.parametrize(
    ("driver", "cards", "cause"), [("550.163.01", "a", "older than 570"), ("580.1", "ab", "several cards")]
)
async def test_an_unsafe_parking_is_not_tried_and_both_tenants_learn_why(node, driver, cards, cause):
    node.cards = list(cards)
    node.start(driver)
    await node.idle_holder("x")
    node.process("y").say(asks=True)
    await node.until("y", lambda y: cause in (y.note or ""))
    assert cause in node.arbiter.standings["x", "main"].note
    assert [cause in text for _, reason, text in node.events if reason == "CannotPark"] == [True]


async def test_a_waiter_that_never_withdraws_is_told_of_and_loses_its_place(node):
    node.sizes["z"], node.wait_s = 100, 0.2
    node.start()
    await node.process("x").say(asks=True).hear()
    node.process("y").say(asks=True)
    await node.until("y", lambda y: y.state == "waiting")
    assert await node.process("z").say(asks=True).hear() == b"go"
    assert (("y", "main"), "TurnTimedOut") in [event[:2] for event in node.events]


async def test_a_parked_tenant_whose_host_memory_runs_low_is_restored_unasked_and_first(node):
    node.sizes["z"] = 600
    node.start()
    await node.process("y").say(asks=True).hear()
    parked = node.process("x").say(phase="parked", memory_mib=500)
    node.process("z").say(asks=True)
    await node.until("x", lambda x: x.state == "parked")
    await node.until("z", lambda z: z.state == "waiting")
    node.host.watch = lambda parked_mib_by_pid, _: set(parked_mib_by_pid)
    node.look()
    assert "running out of host memory" in node.arbiter.standings["x", "main"].note
    assert "with 1 ahead of it" in node.arbiter.standings["z", "main"].note
    del node.sizes["y"]
    node.look()
    assert await parked.hear() == b"go"
    assert [reason for key, reason, _ in node.events if key[0] == "x"] == ["ParkedMemoryLow", "Restored"]


async def test_a_waiter_that_was_stopped_does_not_keep_the_turn(node, monkeypatch):
    monkeypatch.setattr(tenant_socket, "ANSWER_S", 0)
    node.start()
    stopped = node.process("x").say(asks=True)
    await node.until("x", lambda x: x.held)
    assert await node.process("y").say(asks=True).hear() == b"go"
    assert [await stopped.hear(), await stopped.hear()] == [b"go", b""]  # which the shim takes for no order


async def test_a_turn_that_nothing_shows_yet_survives_the_agent(node):
    node.start()
    await node.process("x").say(asks=True).hear()
    node.start()
    node.process("y").say(asks=True)
    await node.until("y", lambda y: "is next" in (y.note or ""))
    assert node.arbiter.standings["x", "main"].held == {"a": 600}


async def test_a_pod_does_not_wait_for_its_own_ended_init_container(node, monkeypatch):
    def in_one_pod(name, plain=node.member):
        member = plain(name)
        grant = replace(member.tenant.grant, container=name, role=Role.INIT if name == "x" else Role.APP)
        tenant = replace(member.tenant, uid="pod", grant=grant)
        return dataclasses.replace(member, tenant=tenant, terms=ElasticTerms(idle_seconds=1000))

    monkeypatch.setattr(node, "member", in_one_pod)
    node.start()
    (await node.idle_holder("x")).connection.close()
    assert await node.process("y").say(asks=True).hear() == b"go"


@pytest.mark.parametrize("damage", [b"", b'{"version":2}', b"\xff\0"])
def test_a_damaged_journal_is_replaced(tmp_path, damage):
    path = tmp_path / "turns.json"
    path.write_bytes(damage * 100)
    Journal(path).write({("x", "main"): {"a": 1}})
    assert Journal(path).held == {("x", "main"): {"a": 1}}


@pytest.mark.parametrize(
    "packet",
    [
        b"\xff",
        b"[" * 2000,
        b'{"version":2}',
        b'{"version":1,"waited_ms":-1}',
        b'{"version":1,"hazard":"a\\n"}',
    ],
)
async def test_a_bad_report_ends_its_connection_and_no_other(node, packet):
    node.start()
    bad = node.process("x")
    bad.connection.send(packet)
    assert (await bad.hear()).startswith(b"refused ")
    assert await bad.hear() == b""
    assert await node.process("x").say(asks=True, from_a_newer_shim=1).hear() == b"go"


async def test_strangers_the_silent_and_a_crowd_are_turned_away(node, monkeypatch):
    monkeypatch.setattr(tenant_socket, "MAX_LINKS", 2)
    monkeypatch.setattr(tenant_socket, "FIRST_REPORT_S", 0.1)
    node.start()
    assert await node.process("x").hear() == b"refused no report came"
    crowd = [node.process("y").say(), node.process("y").say(), node.process("y")]
    monkeypatch.setattr(tenant_socket, "FIRST_REPORT_S", 100)
    assert b"is for 2 processes" in await crowd[2].hear()
    node.admits = False
    assert b"of its own tenant" in await node.process("x").hear()


async def test_a_process_that_never_reads_is_hung_up_on_and_holds_up_nobody(node):
    node.start()
    await node.idle_holder("x")
    (link,) = node.arbiter._borrowers["x", "main"].socket.links
    for _ in range(2000):  # more than its socket holds
        link.order(b"go")
    await node.until("x", lambda _: not node.arbiter._borrowers["x", "main"].socket.links)
    node.look()
    assert await node.process("y").say(asks=True).hear() == b"go"


async def test_a_tenant_that_claims_more_than_its_share_does_not_keep_others_from_parking(node):
    node.start()
    (await node.idle_holder("x")).say(phase="parking", memory_mib=10**8)
    liar = node.arbiter._borrowers["x", "main"]
    await node.until("x", lambda _: liar.parked_mib == 10**8)
    node.arbiter._parkings["x", "main"] = Parking(liar, time.monotonic(), even_if_busy=False)
    node.host.shortage = lambda _, under_way: f"{sum(under_way.values())} MiB under way"
    assert node.arbiter._shortage(node.arbiter._borrowers["y", "main"]) == "600 MiB under way"


async def test_a_flood_delays_only_its_sender(node, monkeypatch):
    monkeypatch.setattr(tenant_socket, "EVENTS_PER_S", 2)
    node.start()
    flooder = node.process("x")
    for _ in range(100):
        flooder.say()
    flooder.say(asks=True)
    assert await node.process("y").say(asks=True).hear() == b"go"
    assert node.arbiter.standings["x", "main"].state == "idle"


async def test_a_changed_variable_asks_for_a_resize_and_an_unchanged_one_undoes_none(node):
    node.start()
    node.sizes["x"] = 300  # by `gpupool resize`
    node.look()
    first = node.process("x").say(asks=True, memory_variable="600")
    assert await first.hear() == b"go"
    assert node.arbiter.standings["x", "main"].wanted is None
    first.say(phase="off")
    second = node.process("x").say(asks=True, memory_variable="0.75Gi", compute_variable="40")
    standing = await node.until("x", lambda x: x.wanted)
    assert standing.wanted == WantedSize(memory_mib=768, compute_percent=40)
    node.sizes["x"] = 768
    node.look()
    assert await second.hear() == b"go"
    assert (await node.until("x", lambda x: not x.wanted)).held == {"a": 768}


async def test_a_variable_delays_no_start_where_nothing_can_be_resized(node):
    node.is_cluster = False
    node.start()
    assert await node.process("x").say(asks=True, memory_variable="700").hear() == b"go"
    assert node.arbiter.standings["x", "main"].wanted is None
