"""The orders of writes, watch events and failovers that a real API server cannot be made to take."""

import asyncio
import copy
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from gpupool.controller.placing.pool import Pool
from gpupool.controller.resizing import steps as resize_steps
from gpupool.controller.resizing.resizes import Resizer
from gpupool.controller.settings import ControllerSettings
from gpupool.kube.client import ApiError
from gpupool.kube.gpu_nodes import GpuNode, GpuNodeStatus
from gpupool.kube.leases import Lease, LeaseSpec
from gpupool.kube.objects import Metadata
from gpupool.kube.resizes import GpuResize, ResizeSpec
from gpupool.model import stored
from gpupool.model.enforcement import Layer, ResizeAnswer, TenantState, WantedSize
from gpupool.model.grant import Grant
from gpupool.model.names import GRANT_ANNOTATION, RESIZING_ANNOTATION
from gpupool.model.proposal import Proposal
from gpupool.model.request import Role
from gpupool.scheduling.settings import PlacementSettings
from gpupool.service import background
from tests.controller.scripted_api import ScriptedApi
from tests.support.builders import Clock, cards, container_grant, grant, request, share

RUNNING = {"phase": "Running"}


class Api(ScriptedApi):
    """`before[step]` runs once, ahead of the write that proposes, commits or drops."""

    def __init__(self):
        self.leaders, self.before, self.writes = [], {}, []
        self.statuses, self.quotas, self.deleted = {}, [], []
        super().__init__()

    def touch(self, name):
        pod = super().touch(name)
        for leader in self.leaders:
            leader.queued.append(pod)
        return pod

    async def get(self, path, kind, query=None):
        await asyncio.sleep(0)
        if path.endswith("/resourcequotas"):
            return msgspec.convert({"items": self.quotas}, kind)
        return await super().get(path, kind, query)

    async def patch(self, path, body):
        if "/gpuresizes/" in path:
            self.statuses[path.split("/")[-2]] = body["status"]
            return b"{}"
        annotations = body["metadata"]["annotations"]
        step = "propose" if annotations[RESIZING_ANNOTATION] else "drop"
        step = "commit" if GRANT_ANNOTATION in annotations else step
        if interference := self.before.pop(step, None):
            await interference(lambda: self._write(path, body, step))
        return self._write(path, body, step)

    def _write(self, path, body, step):
        name = path.rpartition("/")[2]
        own = self._find(name)["metadata"]
        if body["metadata"]["resourceVersion"] != own["resourceVersion"]:
            raise ApiError(409, "conflict")
        merged = own["annotations"] | body["metadata"]["annotations"]
        own["annotations"] = {key: value for key, value in merged.items() if value is not None}
        self.writes.append(step)
        self.touch(name)
        return msgspec.json.encode(self.pods[name])

    async def delete(self, path):
        self.deleted.append(path.rpartition("/")[2])

    def record(self, _kind, subject, reason, _message, warning=True):
        self.events.append((subject.name, reason))

    def proposal(self):
        text = self.pod("p").metadata.annotations.get(RESIZING_ANNOTATION)
        return text and stored.decode(text, Proposal)

    def granted_mib(self):
        return self.pod("p").grant().containers[0].cards[0].memory_mib


class Leader:
    """A controller with one card on node a. It plays the watches, and the node's agent."""

    def __init__(self, api):
        async def still_leading():
            return api.leader is self

        self.api, api.leader = api, self
        self.pool = Pool(ControllerSettings(), Clock())
        self.resizer = Resizer(api, api, self.pool, PlacementSettings(), still_leading)
        self.resizer.steps.watched = self.watched = {}
        self.watch_lags, self.unaccounted_mib, self.wanted, self.bookings_mib = False, 0, None, []
        self.agent = lambda proposal: ResizeAnswer(proposal=proposal.id, agreed=True)
        self.pool.agents.changed(Lease(Metadata(name="a"), LeaseSpec("a", 10**9, datetime.now(UTC))))
        self.report(None)
        self.queued = [api.pod(name) for name in api.pods]
        api.leaders.append(self)
        self.deliver()

    @property
    def booked_mib(self):
        return self.pool.ledger.booked("a", "a-0").memory_mib

    def deliver(self):
        while self.queued:
            pod = self.queued.pop(0)
            self.watched[pod.metadata.uid] = pod
            self.pool.pod_changed(pod)
            self.resizer.pod_changed(pod)
            self.bookings_mib.append(self.booked_mib)

    def report(self, answer, node="a", wanted=None):
        tenant = TenantState(
            pod_uid="uid-p", container="main", layer=Layer.SHIM, resize=answer, wanted=wanted
        )
        own_cards = cards(node, 16000, unaccounted_mib=self.unaccounted_mib)
        reported = GpuNode(Metadata(name=node), GpuNodeStatus(cards=own_cards, tenants=(tenant,)))
        self.pool.cards_changed(reported)
        self.resizer.cards_changed(reported)

    async def _play(self):
        while True:
            if not self.watch_lags:
                self.deliver()
            proposal = self.api.proposal() if "p" in self.api.pods else None
            self.report(proposal and self.agent(proposal), wanted=self.wanted)
            await asyncio.sleep(0.001)

    @asynccontextmanager
    async def running(self):
        async with background(self._play(), self.resizer.work()):
            yield self

    def ask(self, name="r", pod="p", created="", **spec):
        metadata = Metadata(name, "team", f"uid-{name}", creation_timestamp=created)
        self.resizer.requests._update(GpuResize(metadata, ResizeSpec(pod=pod, **spec)))

    async def resize(self, **spec):
        self.api.statuses.clear()
        self.resizer.requests.objects.clear()
        self.ask(**spec)
        await until(lambda: "r" in self.api.statuses)
        return self.api.statuses["r"]


async def until(holds):
    async with asyncio.timeout(20):
        while not holds():  # noqa: ASYNC110
            await asyncio.sleep(0.001)


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(resize_steps, "RETRY_S", 0.001)
    monkeypatch.setattr(resize_steps, "WATCH_LAG_S", 0.01)
    api = Api()
    api.add("p", request(share(4000, 30)), granted=grant("a-0", 4000, 30), status=copy.copy(RUNNING))
    return api


@pytest.mark.parametrize(("memory", "new_mib"), [("9000Mi", 9000), ("12.5%", 2000)])
async def test_the_larger_size_is_booked_from_before_the_proposal_until_the_commit(api, memory, new_mib):
    async def note_booking(_write):
        booked.append(leader.booked_mib)

    booked, api.before = [], {"propose": note_booking, "commit": note_booking}
    async with Leader(api).running() as leader:
        assert (await leader.resize(memory=memory)).reason == "Resized"
        assert (await leader.resize(memory=memory)).reason == "Unchanged"
    assert booked == [max(4000, new_mib)] * 2
    assert (api.writes, api.events) == (["propose", "commit"], [("p", "Resized")])
    assert api.granted_mib() == leader.booked_mib == new_mib


async def test_a_late_watch_event_does_not_lower_the_booking_even_after_the_commit(api):
    async def fall_behind(_write):
        leader.watch_lags = True
        leader.queued.append(api.pod("p"))

    api.before["propose"] = fall_behind
    async with Leader(api).running() as leader:
        leader.ask(memory="9000Mi")
        await until(lambda: "commit" in api.writes)
        await asyncio.sleep(0.05)
        leader.bookings_mib.clear()
        leader.watch_lags = False
        await until(lambda: api.statuses)
    assert leader.bookings_mib == [9000] * 3


async def test_a_status_update_between_the_steps_costs_only_a_retry(api):
    async def kubelet_writes(_write):
        api.touch("p")

    api.before = {"propose": kubelet_writes, "commit": kubelet_writes}
    async with Leader(api).running() as leader:
        assert (await leader.resize(memory="9000Mi")).reason == "Resized"
    assert api.writes == ["propose", "commit"]


@pytest.mark.parametrize("step", ["propose", "commit"])
@pytest.mark.parametrize("lands", ["at once", "late"])
async def test_a_write_that_gets_no_answer_ends_in_one_resize(api, step, lands):
    async def no_answer(write):
        in_flight.append(write)
        if lands == "at once":
            write()
        raise ApiError(None, "timed out")

    in_flight, api.before[step] = [], no_answer
    async with Leader(api).running() as leader:
        assert (await leader.resize(memory="9000Mi")).reason == "Resized"
    with pytest.raises(ApiError, match="conflict"):
        in_flight[0]()
    assert (api.writes.count("commit"), api.proposal(), api.granted_mib()) == (1, None, 9000)
    assert leader.booked_mib == 9000


@pytest.mark.parametrize("commit_lands_first", [True, False])
async def test_a_successor_books_a_proposal_until_it_has_fenced_the_commit(api, commit_lands_first):
    async def pause(write):
        paused.append(write)
        await asyncio.Future()

    paused, api.before["commit"] = [], pause
    async with Leader(api).running() as first:
        first.ask(memory="9000Mi")
        await until(lambda: paused)
    successor = Leader(api)
    assert successor.booked_mib == 9000
    if commit_lands_first:
        paused[0]()
    async with successor.running():
        await until(lambda: not api.proposal() and not successor.queued)
    with pytest.raises(ApiError, match="conflict"):
        paused[0]()
    assert api.granted_mib() == successor.booked_mib == (9000 if commit_lands_first else 4000)


async def test_a_leader_deposed_before_its_proposal_lands_commits_nothing_and_says_nothing(api):
    async def fail_over(_write):
        successors.append(Leader(api))
        api.add("other", request(share(12000)), granted=grant("a-0", 12000), status=RUNNING)

    successors, api.before["propose"] = [], fail_over
    async with Leader(api).running() as first:
        first.watch_lags = True
        first.ask(memory="9000Mi")
        await until(lambda: api.writes)
        await asyncio.sleep(0.05)
        async with successors[0].running():
            await until(lambda: not api.proposal() and not successors[0].queued)
    assert (api.writes, api.statuses, api.events) == (["propose", "drop"], {}, [])
    assert successors[0].booked_mib == 16000


@pytest.mark.parametrize(
    ("answer", "reason", "saying"),
    [
        ({"agreed": False, "uuid": "a-0", "used_mib": 3000}, "MemoryInUse", "Ask for 3000Mi or more"),
        ({"agreed": False, "uuid": "a-0"}, "UseUnknown", "asks 1 GiB"),
        ({"agreed": True, "proposal": "an earlier one"}, "AgentSilent", "on a did not answer"),
    ],
)
async def test_only_the_agents_yes_to_this_very_proposal_commits(api, monkeypatch, answer, reason, saying):
    monkeypatch.setattr(resize_steps, "ANSWER_S", 0.1 if reason == "AgentSilent" else 20)

    def agent(proposal):
        leader.report(ResizeAnswer(proposal=proposal.id, agreed=True), node="b")
        return ResizeAnswer(**{"proposal": proposal.id} | answer)

    async with Leader(api).running() as leader:
        leader.agent = agent
        status = await leader.resize(memory="1Gi", compute=60)
    assert (status.phase, status.reason) == ("Refused", reason)
    assert saying in status.message
    assert (api.writes, api.events) == (["propose", "drop"], [("p", "ResizeRefused")])
    assert leader.pool.ledger.grant("uid-p") == grant("a-0", 4000, 30)


async def test_growth_is_dropped_if_the_agent_finds_an_ended_neighbour_still_on_the_card(api):
    async def neighbour_lingers(_write):
        leader.unaccounted_mib = 10000

    api.before["propose"] = neighbour_lingers
    async with Leader(api).running() as leader:
        assert "Ask for 6000Mi or less" in (await leader.resize(memory="9000Mi")).message
    assert (api.writes, leader.booked_mib) == (["propose", "drop"], 4000)


async def test_growth_waits_longer_for_an_elastic_neighbour_to_make_way(api, monkeypatch):
    monkeypatch.setattr(resize_steps, "ANSWER_S", 0)
    api.add("lent", request(share(7000)), granted=grant("a-0", 7000, elastic=True), status=RUNNING)
    async with Leader(api).running() as leader:
        agree, leader.agent = leader.agent, lambda _: None
        leader.ask(memory="9000Mi")
        await until(api.proposal)
        await asyncio.sleep(0.05)
        leader.agent = agree
        await until(lambda: api.statuses)
    assert (api.statuses["r"].reason, api.writes) == ("Resized", ["propose", "commit"])


async def test_two_pods_cannot_grow_into_the_same_room_and_the_last_request_for_a_pod_wins(api):
    api.add("q", request(share(4000)), granted=grant("a-0", 4000), status=RUNNING)
    async with Leader(api).running() as leader:
        leader.ask("named-first", created="12:00:03", memory="10000Mi")
        leader.ask("older", created="12:00:01", memory="11000Mi")
        leader.ask("rival", pod="q", created="12:00:02", memory="11000Mi")
        await until(lambda: len(api.statuses) == 3)
    assert api.statuses["rival"].reason == "InsufficientMemory"
    assert (api.granted_mib(), max(leader.bookings_mib)) == (10000, 15000)


async def test_a_request_that_is_deleted_in_time_is_not_committed(api):
    async def withdraw(_write):
        leader.resizer.requests.objects.clear()

    api.before["propose"] = withdraw
    async with Leader(api).running() as leader:
        assert (await leader.resize(memory="9000Mi")).reason == "Withdrawn"
    assert api.granted_mib() == leader.booked_mib == 4000


async def test_a_pod_that_a_policy_protects_from_edits_is_refused_and_holds_no_more(api):
    async def deny(_write):
        api.before["propose"] = deny
        raise ApiError(403, "denied by a policy")

    api.before["propose"] = deny
    async with Leader(api).running() as leader:
        assert "denied by a policy" in (await leader.resize(memory="9000Mi")).message
    assert leader.booked_mib == 4000


SETUP = container_grant("a-0", 100, name="setup", role=Role.INIT)
WITH_INIT = Grant(node="a", containers=(SETUP, container_grant("a-0", 100)))
TWO = Grant(node="a", containers=(container_grant("a-0", 100), container_grant("a-0", 100, name="side")))


@pytest.mark.parametrize(
    ("fields", "spec", "reason"),
    [
        ({}, {"pod": "absent"}, "NoSuchPod"),
        ({"granted": TWO, "status": RUNNING}, {"pod_uid": "a predecessor's"}, "PodNotRunning"),
        ({}, {}, "PodNotRunning"),
        ({"granted": grant("a-0", 100)}, {}, "PodNotRunning"),
        ({"granted": grant("a-0", 100), "status": {"phase": "Succeeded"}}, {}, "PodNotRunning"),
        ({"containers": (), "nodeName": "a"}, {}, "NoShare"),
        ({"nodeName": "a", "status": RUNNING}, {}, "NoGrant"),
        ({"granted": TWO, "status": RUNNING}, {}, "SeveralContainers"),
        ({"granted": TWO, "status": RUNNING}, {"container": "absent"}, "NoSuchContainer"),
        ({"granted": WITH_INIT, "status": RUNNING}, {"container": "setup"}, "ContainerFinished"),
        ({"granted": grant("a-0", 100, whole=True), "status": RUNNING}, {}, "WholeCards"),
    ],
)
async def test_what_cannot_be_resized_is_refused_with_no_write(api, fields, spec, reason):
    api.add("q", request(share(100)), **fields)
    async with Leader(api).running() as leader:
        assert (await leader.resize(**{"pod": "q", "memory": "200Mi"} | spec)).reason == reason
    assert not api.writes


async def test_under_a_resourcequota_a_share_cannot_grow_past_what_it_was_created_with(api):
    api.quotas = [{"metadata": {"name": "gpus"}, "spec": {"hard": {"requests.nvidia.com/gpumem": "9000"}}}]
    async with Leader(api).running() as leader:
        sizes = [{"memory": "2000Mi"}, {"memory": "4001Mi"}, {"memory": "4000Mi"}, {"compute": 90}]
        reasons = [(await leader.resize(**size)).reason for size in sizes]
        assert reasons == ["Resized", "ResourceQuotaApplies", "Resized", "Resized"]
        api.quotas[0]["spec"]["hard"] = {"requests.gpupool.io/compute": "100"}
        reasons = [(await leader.resize(compute=percent)).reason for percent in (91, 60)]
        assert reasons == ["ResourceQuotaApplies", "Resized"]


async def test_an_elastic_containers_wish_is_tried_once_and_only_on_its_own_agents_word(api):
    async with Leader(api).running() as leader:
        leader.wanted = WantedSize(memory_mib=5000)
        await asyncio.sleep(0.05)
        assert not api.events, "a reserved share cannot size itself"
    api.add("p", request(share(4000)), granted=grant("a-0", 4000, elastic=True), status=RUNNING)
    async with Leader(api).running() as leader:
        leader.report(None, node="b", wanted=WantedSize(memory_mib=6000))
        for count, memory_mib in enumerate((99000, 5000), 1):
            leader.wanted = WantedSize(memory_mib=memory_mib)
            await until(lambda count=count: len(api.events) == count)
            await asyncio.sleep(0.05)
    assert (api.events, api.granted_mib()) == ([("p", "ResizeRefused"), ("p", "Resized")], 5000)


async def test_a_request_is_deleted_an_hour_after_its_outcome(api):
    async with Leader(api).running() as leader:
        status = await leader.resize(compute=40)
    done = GpuResize(Metadata("done", "team", "uid-done"), status=status)
    leader.resizer.requests._update(done)
    await leader.resizer.sweep(status.finished_at + timedelta(minutes=59))
    assert api.deleted == []
    await leader.resizer.sweep(status.finished_at + timedelta(minutes=61))
    assert api.deleted == ["done"]
