"""The controller around the policy: preferences, pods with no card, pricing and metrics."""

import asyncio
from datetime import UTC, datetime

import msgspec
import pytest
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client.parser import text_string_to_metric_families

from gpupool.controller import metrics
from gpupool.controller.extender import extender_app
from gpupool.controller.placing import pricing
from gpupool.errors import GpupoolError
from gpupool.kube.leases import Lease, LeaseSpec
from gpupool.kube.nodes import Node
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import Pod
from gpupool.model.host import Host
from gpupool.model.request import Policy
from tests.controller.scripted_api import ScriptedApi, start_leader
from tests.support.builders import cards, grant, pod_json, request, share

MOST = request(share(10000))
PREFERS = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}


@pytest.fixture
def api():
    return ScriptedApi()


@pytest.fixture
async def term(api):
    term = await start_leader(api)
    for name in "bc":
        term.pool.ledger.set_cards(name, cards(name, 16000))
        term.pool.agents.changed(Lease(Metadata(name=name), LeaseSpec(name, 10**9, datetime.now(UTC))))
    term.pool.ledger.hold("holder", grant("c-0", 16000))
    return term


def cpu_pod(name, scheduler="gpupool", **spec):
    containers = [{"name": "c", "resources": {"requests": {"cpu": "2"}}}]
    spec = {"schedulerName": scheduler, "containers": containers, **spec}
    return msgspec.convert({"metadata": {"name": name, "uid": name}, "spec": spec}, Pod)


async def samples():
    text = (await metrics.scrape(None)).body.decode()
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.mark.parametrize(
    ("spec", "nodes"),
    [
        ({}, ["a"]),
        ({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {}}}}, ["a"]),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, ["a"]),
        ({"affinity": PREFERS}, ["a", "b"]),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}, ["a", "b"]),
    ],
)
async def test_only_a_pod_with_preferences_is_left_a_choice(api, term, spec, nodes):
    assert term.filter(api.add("first", MOST, **spec), ["a", "b", "c"]) == nodes


async def test_the_room_moves_to_the_node_that_kube_scheduler_prefers(api, term):
    term.filter(pod := api.add("first", MOST, affinity=PREFERS), ["a", "b"])
    await term.binder.bind(pod.metadata, "b")
    assert api.grants() == [grant("b-0", 10000)]
    assert term.pool.find(MOST, ["a", "b"]).node == "a"


async def test_a_preferred_node_that_has_filled_meanwhile_is_not_overbooked(api, term):
    term.filter(pod := api.add("first", MOST, affinity=PREFERS), ["a", "b"])
    assert term.filter(api.add("second", MOST), ["a", "b"]) == ["b"]
    with pytest.raises(GpupoolError, match="no longer has room"):
        await term.binder.bind(pod.metadata, "b")
    assert term.pool.find(MOST, ["a", "b"]).node == "a"


async def test_a_pod_with_no_card_is_ranked_only_if_it_names_gpupool(term):
    assert term.rank(cpu_pod("other", "an-alias"), ["a", "b"]) == {}
    assert term.rank(cpu_pod("ours"), ["a", "plain"]) == {"plain": 0}
    best = next(iter(term.rank(cpu_pod("ours"), ["a", "b"])))
    assert term.pool.ledger.host_used(best) == Host(2000, 0)
    term.pool.pod_changed(cpu_pod("ours", nodeName="plain"))
    assert term.pool.ledger.host_used(best) == Host()


async def test_scoring_does_not_wait_for_a_controller_that_is_starting():
    async with TestClient(TestServer(extender_app(asyncio.Future))) as client:
        answer = await client.post("/prioritize", json={"Pod": pod_json("p"), "NodeNames": ["a"]})
        assert await answer.json() == []


async def test_one_look_at_the_lease_covers_the_pods_seen_before_it_and_no_later_version(api, term):
    pods = [api.add(name, request(share(1))) for name in ("first", "second", "third")]
    for pod in pods:
        term.pool.pod_changed(pod)
    term.pool.clock.now += 0.1
    term.filter(pods[0], ["a"])
    await term.binder.bind(pods[0].metadata, "a")
    api.leader = None
    term.filter(pods[1], ["a"])
    await term.binder.bind(pods[1].metadata, "a")
    await start_leader(api)
    for version in (pods[2], api.pod("third")):
        term.filter(version, ["a"])
        with pytest.raises(GpupoolError, match="no longer leads"):
            await term.binder.bind(version.metadata, "a")
    assert len(api.grants()) == 2


async def test_placement_goes_on_when_pricing_fails(api, term, monkeypatch):
    before = await samples()
    term.pool.pod_arrived(pod := api.add("first", MOST))
    assert term.pool.placer.prices_due
    await pricing.reprice(term.pool.placer)
    monkeypatch.setattr(pricing, "solve_prices", lambda _: 1 / 0)
    await pricing.reprice(term.pool.placer)
    assert term.filter(pod, ["a"]) == ["a"]
    after = await samples()
    for key in [("gpupool_repricings_total", result) for result in ("ok", "failed")]:
        assert after[key] == before[key] + 1


async def test_the_leader_counts_pending_pods_by_reason(api, term):
    for name, spec in {"refused": {}, "gated": {"schedulingGates": [{}]}, "tainted": {}}.items():
        term.pool.pod_changed(api.add(name, request(share(8000)), **spec))
    term.filter(api.pod("refused"), ["c"])
    with metrics.leading(term.pool, term.waiting):
        found = await samples()
    reasons = {key[2] for key in found if key[0] == "gpupool_pending_pods"}
    assert reasons == {"InsufficientMemory", "SchedulingGated", "KubeScheduler"}
    assert (found["gpupool_pending_cards", "team"], found["gpupool_leader",]) == (1.5, 1)
    assert ("gpupool_pending_cards", "team") not in await samples()


async def test_a_crowd_of_waiting_pods_keeps_its_reasons_so_that_retries_write_nothing(api, term):
    told = [term.filter(api.add(f"p{n}", request(share(17000))), ["a"]) for n in range(30)]
    term.pool.ledger.hold("another", grant("a-0", 1000))
    assert term.filter(api.pod("p0"), ["a"]) == told[0]
    term.pool.clock.now += 61
    assert term.filter(api.pod("p0"), ["a"]) != told[0]


async def test_retries_are_paced_only_while_no_queued_pod_could_be_placed(api, term):
    def retry():
        term.filter(api.pod("p1"), ["c"])
        return term.waiting.pause_s(api.pod("p1"))

    for number in range(30):
        term.filter(pod := api.add(f"p{number}", request(share(17000)) if number else MOST), ["c"])
        assert term.waiting.pause_s(pod) == 0
    assert retry() > 0

    term.waiting.pacer.expect((new := api.add("new", MOST)).metadata.uid)
    assert retry() == 0
    term.filter(new, ["a"])
    assert retry() > 0

    term.pool.ledger.release("holder")
    await term.waiting.wake_those_that_fit()
    assert retry() == 0
    term.filter(api.add("quicker", MOST), ["c"])
    assert retry() > 0

    term.waiting.pacer.expect("uid-tainted")
    paced = []
    for _ in range(70):
        paced.append(retry() > 0)
        term.pool.clock.now += 1
    assert paced == [False] * 10 + [True] * 45 + [False] * 5 + [True] * 10


async def test_a_look_at_the_lease_goes_stale(api, term):
    pods = [api.add(name, request(share(1))) for name in ("first", "second")]
    for pod in pods:
        term.pool.pod_changed(pod)
        term.filter(pod, ["a"])
    term.pool.clock.now += 0.1
    await term.binder.bind(pods[0].metadata, "a")
    api.leader = None
    term.pool.clock.now += 2
    with pytest.raises(GpupoolError, match="no longer leads"):
        await term.binder.bind(pods[1].metadata, "a")


def asking(cpu, memory="0", **fields):
    return {"name": "c", "resources": {"requests": {"cpu": cpu, "memory": memory}}, **fields}


@pytest.mark.parametrize(
    ("spec", "host"),
    [
        ({"containers": [asking("500m", "1Gi"), asking("2", "1G")]}, Host(2500, 1024 + 954)),
        ({"initContainers": [asking("4")], "containers": [asking("1", "1Mi")]}, Host(4000, 1)),
        (
            {
                "initContainers": [asking("1", restartPolicy="Always"), asking("4")],
                "containers": [asking("1")],
            },
            Host(5000, 0),
        ),
        ({"containers": [asking("1e99", "-1")]}, Host(2**24, 0)),
        ({"containers": [asking("1")], "overhead": {"cpu": "250m"}}, Host(1250, 0)),
        ({"containers": [asking("1")], "resources": {"requests": {"cpu": "3"}}}, Host(3000, 0)),
    ],
)
def test_a_pods_cpu_and_ram(spec, host):
    assert msgspec.convert({"spec": spec}, Pod).host == host


@pytest.mark.parametrize(
    ("labels", "policy"),
    [
        ({"gpupool.io/policy": "spread"}, Policy.SPREAD),
        ({"ack.node.gpu.placement": "binpack"}, Policy.PACK),
        ({"gpupool.io/policy": "tight"}, None),
    ],
)
def test_a_nodes_policy_label(labels, policy):
    assert msgspec.convert({"metadata": {"labels": labels}}, Node).card_policy == policy
