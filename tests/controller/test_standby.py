"""Who may write, and whose pod is deleted. A real client talks to a small API server."""

import asyncio
import ssl
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpupool.controller.leadership import Leadership
from gpupool.controller.peers import LABELS, SILENT_ROUNDS, Peers
from gpupool.controller.placing.binder import LEAD_SEEN_S
from gpupool.kube.client import REQUESTS_AT_ONCE, ApiClient, ApiError
from gpupool.kube.credentials import Credentials
from gpupool.kube.objects import Metadata
from gpupool.kube.pod_calls import evict
from gpupool.kube.pods import Pod
from tests.support.builders import Clock

LEASE = "gpupool-scheduler"
CRASHED = {"terminated": {"reason": "Error", "message": "Traceback\nKeyError: 'x'\n"}}


class Server:
    """Its watches stay silent, as they seem to a process that has been paused or cut off."""

    def __init__(self):
        self.holder, self.leases, self.pods, self.writes, self.events = "a_1", {}, {}, [], []
        self.failing, self.transitions, self.election_uid = False, 0, "first"
        self.bindings_pass, self.bindings_waiting = asyncio.Event(), 0
        self.watches_expire = asyncio.Event()
        self.add_pod("a"), self.add_pod("b")

    def add_pod(self, name, ready=True):
        status = {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [{"name": "controller", "lastState": {} if ready else CRASHED}],
        }
        metadata = {"name": name, "namespace": "system", "uid": name, "labels": LABELS}
        self.pods[name] = {"metadata": metadata, "status": status}

    def record(self, _kind, subject, _reason, message):
        self.events.append((subject.name, message))

    async def answer(self, request):
        kind, name = request.path.split("/")[-2:]
        election = {
            "metadata": {"name": LEASE, "uid": self.election_uid},
            "spec": {"holderIdentity": self.holder, "leaseTransitions": self.transitions},
        }
        if self.failing:
            raise web.HTTPInternalServerError
        if "watch" in request.query:
            await self.watches_expire.wait()
            raise web.HTTPGone
        if name == "binding":
            self.bindings_waiting += 1
            await self.bindings_pass.wait()
        if name == "leases":
            found = [election] if "fieldSelector" in request.query else list(self.leases.values())
            return web.json_response({"items": found})
        if request.method == "GET":
            found = election if name == LEASE else self.pods.get(name)
            return web.json_response(found or {}, status=200 if found else 404)
        if kind == "leases":
            self.leases[name] = await request.json()
        else:
            self.writes.append((request.method, name))
            self.pods.pop(name, None)
        return web.json_response({})


@pytest.fixture
def server():
    return Server()


@pytest.fixture
async def api(server):
    async def no_token():
        return None

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", server.answer)
    async with (
        TestServer(app) as running,
        ApiClient(Credentials(str(running.make_url("")), ssl.create_default_context(), no_token)) as client,
    ):
        yield client


@pytest.fixture
def rounds(api, server):
    peers = {name: Peers(api, server, "system", LEASE, name) for name in "ab"}

    async def run(names, count=SILENT_ROUNDS + 1):
        for _ in range(count):
            for name in names:
                await peers[name].round()
        return set(server.pods)

    return run


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def terms(api, clock):
    """What each of controller a's terms is given: its client, and its way to ask whether it leads."""
    given = asyncio.Queue()

    class Term:
        def __init__(self, *arguments):
            given.put_nowait(arguments)

        async def run(self):
            await asyncio.Future()

    running = asyncio.create_task(Leadership(api, "system", LEASE, "a", Term, clock).run())
    yield given
    running.cancel()


@asynccontextmanager
async def burst_of_bindings(api, server):
    """More than the client sends at once. The API server answers none until the block ends."""
    path = "/api/v1/namespaces/team/pods/pod/binding"
    sent = asyncio.gather(*(api.create(path, {}) for _ in range(150)), return_exceptions=True)
    while server.bindings_waiting < REQUESTS_AT_ONCE:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    try:
        yield
    finally:
        server.bindings_pass.set()
        await sent


async def test_a_deposed_leader_that_has_not_heard_so_sends_no_write_of_any_kind(api, server, terms, clock):
    leaders_api, _ = await terms.get()
    writes = [
        lambda: evict(leaders_api, Pod(Metadata("victim", "team"))),
        lambda: leaders_api.create("/api/v1/namespaces/team/pods", {}),
        lambda: leaders_api.patch("/api/v1/nodes/node1", {}),
        lambda: leaders_api.apply("/apis/apps/v1/daemonsets/driver", {}),
        lambda: leaders_api.delete("/apis/gpupool.io/v1alpha1/gpunodes/node1"),
    ]
    for write in writes:
        await write()
    clock.now += LEAD_SEEN_S
    server.holder = "b_1"
    for write in writes:
        with pytest.raises(ApiError, match="another controller leads"):
            await write()
    assert len(server.writes) == len(writes)
    await api.create("/api/v1/namespaces/team/events", {})
    assert server.writes[-1] == ("POST", "events"), "what a standby may write is not held back"


@pytest.mark.parametrize("trace", [{"transitions": 2}, {"election_uid": "made-anew"}], ids=str)
async def test_a_lease_that_comes_back_after_another_has_led_begins_a_new_term(server, terms, trace):
    """The old term knows nothing of what the other has bound."""
    _, old_term_leads = await terms.get()
    assert await old_term_leads()
    vars(server).update(trace)
    assert not await old_term_leads()
    server.watches_expire.set()
    _, new_term_leads = await asyncio.wait_for(terms.get(), 30)
    assert await new_term_leads()


async def test_a_burst_of_bindings_holds_up_neither_the_heartbeat_nor_a_look_at_the_lease(
    server, terms, rounds
):
    leaders_api, still_leading = await terms.get()
    async with burst_of_bindings(leaders_api, server):
        await rounds("a", 1)
        assert "a" in server.leases
        assert await still_leading()


async def test_a_write_that_has_queued_is_not_sent_once_the_lead_is_lost(server, terms, clock):
    leaders_api, _ = await terms.get()
    async with burst_of_bindings(leaders_api, server):
        clock.now += LEAD_SEEN_S
        server.holder = "b_1"
    assert len(server.writes) == REQUESTS_AT_ONCE


@pytest.mark.parametrize(("silent", "other"), ["ab", "ba"], ids=["leader", "standby"])
async def test_a_silent_peer_that_still_seems_ready_is_deleted(rounds, silent, other):
    assert await rounds("ab") == {"a", "b"}
    assert await rounds(other, SILENT_ROUNDS - 1) == {"a", "b"}
    assert await rounds(other, 2) == {other}


@pytest.mark.parametrize("has_run", [True, False])
async def test_a_crashed_controller_is_deleted_only_once_its_scheduler_leads(rounds, server, has_run):
    await rounds("ab" if has_run else "a", 1)
    server.add_pod("b", ready=False)
    assert await rounds("a") == {"a", "b"}
    server.holder = "b_1"
    assert await rounds("a") == {"a"}
    ((name, message),) = server.events
    assert (name, message.endswith("(container controller: Error. KeyError: 'x').")) == ("b", True)


async def test_a_leader_of_the_first_release_is_left_alone(rounds):
    assert await rounds("b") == {"a", "b"}


async def test_the_api_servers_trouble_is_held_against_nobody(rounds, server):
    await rounds("ab")
    for _ in range(3):
        await rounds("b", SILENT_ROUNDS - 1)
        server.failing = True
        await rounds("ab", SILENT_ROUNDS - 1)
        server.failing = False
    assert await rounds("ba") == {"a", "b"}


async def test_only_a_controllers_pod_is_ever_deleted(rounds, server):
    await rounds("ab")
    server.pods["a"]["metadata"]["labels"] = {}
    assert await rounds("b") == {"a", "b"}
