"""Server pods start and end with their tenant, and the two learn whom to trust."""

import msgspec
import pytest
from msgspec.structs import replace

from gpupool.admission import AdmissionSettings
from gpupool.controller.remote.server_pods import link_of, server_for
from gpupool.controller.resizing.checks import running_share
from gpupool.kube.client import ApiError
from gpupool.kube.gpu_nodes import GpuNode, GpuNodeStatus
from gpupool.kube.leases import Lease
from gpupool.kube.nodes import Node
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import Pod
from gpupool.model.enforcement import Layer, TenantState
from gpupool.model.migration import Migration
from gpupool.model.names import CORDON_ANNOTATION, TUNNEL_CONTAINER
from gpupool.picture.remote_reach import RemoteTerms
from gpupool.remote.names import PREPARE_CONTAINER
from tests.controller.remote_stage import REMOTE, RemoteStage, anywhere


@pytest.fixture
async def stage():
    stage = await RemoteStage(a=1, cpu=0).lead()
    stage.pinned["p"] = "cpu"
    stage.add("p", anywhere(elastic=True), labels={"app": "web"})
    return stage


@pytest.fixture
async def server(stage):
    await stage.settle()
    (name,) = stage.served()
    return name


def certificate(word):
    return f"-----BEGIN CERTIFICATE-----\n{word}\n-----END CERTIFICATE-----\n"


def start(stage, name, word, **status):
    ended = {"terminated": {"exitCode": 0, "message": certificate(word)}}
    stage.pods[name]["status"] |= {
        "initContainerStatuses": [
            {"name": PREPARE_CONTAINER, "state": ended},
            {"name": TUNNEL_CONTAINER, "ready": True},
        ],
        **status,
    }
    stage.touch(name)


def set_tunnel(stage, **status):
    stage.pods["p"]["status"]["initContainerStatuses"] = [{"name": TUNNEL_CONTAINER, **status}]
    stage.touch("p")


def reasons(stage):
    return [reason for name, reason in stage.events if name == "p"]


async def test_each_side_gets_the_others_certificate_and_any_new_one(stage, server):
    start(stage, "p", "tenant")
    for word, address in (("first", "10.0.0.1"), ("after a reboot", "10.0.0.2")):
        start(stage, server, word, podIP=address)
        await stage.step()
        (peer,) = link_of(stage.pods["p"]).peers
        assert (peer.node, peer.address, peer.certificate) == ("a", address, certificate(word))
    assert [each.certificate for each in link_of(stage.pods[server]).peers] == [certificate("tenant")]


async def test_a_new_leader_writes_nothing(stage, server):
    start(stage, "p", "tenant")
    start(stage, server, "server", podIP="10.0.0.1")
    await stage.settle()
    versions = [each["metadata"]["resourceVersion"] for each in stage.pods.values()]
    await (await stage.lead()).step(60)
    assert [each["metadata"]["resourceVersion"] for each in stage.pods.values()] == versions


async def test_it_serves_through_its_tenants_grace_period(stage, server):
    stage.delete("p", 30)
    await stage.step(5)
    assert stage.leaving() == {"p"}
    stage.end("p")
    await stage.step()
    assert stage.leaving() == {server}


async def test_a_new_leader_ends_the_server_of_a_pod_that_ended_meanwhile(stage, server):
    del stage.pods["p"]
    await (await stage.lead()).step()
    assert stage.leaving() == {server}


async def test_a_deleted_server_is_replaced(stage, server):
    before = stage.pod(server).metadata.uid
    stage.end(server)
    await stage.step()
    assert stage.pod(server).metadata.uid != before


async def test_no_server_is_sent_to_a_node_whose_agent_is_away(stage, server):
    stage.term.pool.agents.removed(Lease(Metadata(name="a")))
    stage.end(server)
    await stage.step(3)
    assert (stage.served(), reasons(stage)) == ({}, ["RemoteServerWaiting"])
    await (await stage.lead()).step()
    assert stage.served() == {server: "p"}


@pytest.mark.parametrize(
    "change",
    [
        {"spec": {"unschedulable": True}},
        {"metadata": {"name": "a", "annotations": {CORDON_ANNOTATION: "a-0"}}},
    ],
)
async def test_a_drained_server_takes_its_tenant_along(stage, server, change):
    stage.term.pool.node_changed(msgspec.convert(stage.nodes["a"] | change, Node))
    await stage.step()
    assert not stage.evicted
    stage.delete(server, 2)
    await stage.step()
    assert (stage.evicted, reasons(stage)) == (["p"], ["RemoteCardsLost"])


def taint(stage, *keys):
    taints = [{"key": f"node.kubernetes.io/{key}", "effect": "NoSchedule"} for key in keys]
    stage.term.pool.node_changed(msgspec.convert(stage.nodes["a"] | {"spec": {"taints": taints}}, Node))


@pytest.mark.parametrize("key", ["not-ready", "unreachable"])
async def test_a_pod_yet_to_start_waits_each_time_that_its_lender_is_not_ready(stage, server, key):
    stage.pods["p"]["status"]["phase"] = "Pending"
    stage.touch("p")
    for _ in range(2):
        taint(stage, key)
        stage.end(server)
        for seconds in (0, 290):
            await stage.step(seconds)
        assert (stage.served(), reasons(stage)) == ({}, ["RemoteServerWaiting"])
        taint(stage)
        await stage.step(3)
        assert (stage.served(), stage.evicted) == ({server: "p"}, [])


async def test_a_pod_yet_to_start_outlives_a_server_that_such_a_lender_refuses(stage, server):
    stage.pods["p"]["status"]["phase"] = "Pending"
    stage.touch("p")
    taint(stage, "not-ready")
    stage.pods[server]["status"] = {"phase": "Failed", "message": "OutOfgpupool.io/vgpu"}
    stage.term.pod_removed(stage.pod(server).slim())
    await stage.step()
    taint(stage)
    await stage.step(3)
    assert (stage.evicted, reasons(stage)) == ([], ["RemoteServerWaiting", "RemoteServerFailed"])


@pytest.mark.parametrize(
    ("phase", "keys", "seconds"),
    [
        ("Pending", ["unreachable"], 300),
        ("Pending", ["unreachable", "out-of-service"], 0),
        ("Running", ["unreachable"], 0),
    ],
)
async def test_a_lender_that_is_not_ready_is_given_up(stage, server, phase, keys, seconds):
    stage.pods["p"]["status"]["phase"] = phase
    stage.touch("p")
    taint(stage, *keys)
    stage.end(server)
    for each in (0, seconds):
        await stage.step(each)
    assert (stage.evicted, reasons(stage)[-1]) == (["p"], "RemoteCardsLost")


async def test_a_budget_does_not_keep_a_pod_that_has_lost_its_cards(stage, server):
    stage.set_budget("team", "web", 0)
    stage.term.pool.node_removed(msgspec.convert(stage.nodes["a"], Node))
    stage.end(server)
    await stage.step()
    assert (stage.evicted, stage.pods["p"]["spec"]["activeDeadlineSeconds"]) == ([], 1)


async def test_servers_that_the_kubelet_rejects_are_not_tried_for_ever(stage, server):
    for _ in range(3):
        assert not stage.evicted
        stage.pods[server]["status"] = {"phase": "Failed", "message": "OutOfpods"}
        stage.term.pod_removed(stage.pod(server).slim())
        await stage.step()
        del stage.pods[server]
        await stage.step(3)
    assert reasons(stage) == ["RemoteServerFailed", "RemoteCardsLost"]


async def test_a_refused_server_is_told_once_and_tried_again(stage):
    stage.refusal = ApiError(403, "exceeded quota")
    for _ in range(3):
        await stage.step(11)
    assert reasons(stage) == ["RemoteServerFailed"]
    stage.refusal = None
    await stage.step(11)
    assert list(stage.served().values()) == ["p"]


async def test_a_pod_that_only_has_the_servers_name_is_not_trusted(stage, server):
    stage.end(server)
    stage.add_cpu_pod(server, nodeName="a")
    start(stage, server, "impostor", podIP="10.0.0.9")
    await stage.step()
    assert (link_of(stage.pods["p"]).peers, reasons(stage)) == ((), ["RemoteServerFailed"])


async def test_each_loss_of_the_link_is_an_event(stage, server):
    for ready in (False, False, True, False, True):
        set_tunnel(stage, ready=ready)
    assert reasons(stage) == ["RemoteCardsUnreachable", "RemoteCardsConnected"] * 2


@pytest.mark.parametrize(
    ("comes_up", "told"), [(False, "RemoteCardsUnreachable"), (True, "RemoteCardsConnected")]
)
async def test_a_new_leader_tells_of_a_link_that_was_lost_before_it_led(stage, server, comes_up, told):
    stage.pods["p"]["status"]["initContainerStatuses"][0]["ready"] = False
    await (await stage.lead()).step()
    set_tunnel(stage, ready=comes_up)
    for _ in range(3):
        await stage.step(4)
    assert reasons(stage) == [told]


@pytest.mark.parametrize(("asked", "milli"), [("0", [0, 0, 0]), ("100m", [10, 100, 10])])
async def test_a_server_requests_nothing_or_else_something_for_each_container(stage, server, asked, milli):
    """A LimitRange's minimum holds for every container."""
    settings = AdmissionSettings(remote=replace(REMOTE, server_resources={"requests": {"cpu": asked}}))
    made = msgspec.convert(server_for(stage.pods["p"], stage.pod("p").grant().legs[0], settings), Pod)
    assert [each.resources.requests.host.cpu_milli for each in made.all_containers] == milli
    assert RemoteTerms.of(settings).server_host == made.host


@pytest.mark.parametrize(
    ("last_words", "told"), [("", []), ("the link to a is lost", ["RemoteCardsUnreachable"])]
)
async def test_a_pod_that_ends_gets_an_event_only_if_its_link_was_lost(stage, server, last_words, told):
    set_tunnel(stage, ready=True)
    stage.pods["p"]["status"]["containerStatuses"] = [{"name": "main", "state": {"terminated": {}}}]
    set_tunnel(stage, state={"terminated": {"message": last_words}})
    stage.term.pod_removed(stage.pod("p").slim())
    await stage.step()
    assert reasons(stage) == told


async def test_a_server_that_must_make_way_stands_for_its_tenant(stage, server):
    uid = stage.pod(server).metadata.uid
    state = TenantState(pod_uid=uid, container="main", layer=Layer.SHIM, must_leave="it cannot be parked")
    for node, evicted in (("cpu", []), ("a", ["p"])):
        stage.term.cards_changed(
            GpuNode(Metadata(name=node), GpuNodeStatus(cards=stage.cards[node], tenants=(state,)))
        )
        await stage.term.evictor.evict_all()
        assert stage.evicted == evicted


async def test_neither_can_be_resized(stage, server):
    assert {running_share(stage.pod(name), "").code for name in ("p", server)} == {"RemoteShare"}


@pytest.mark.parametrize(("mode", "resource"), [("none", "nvidia.com/gpu"), ("takeover", "gpupool.io/vgpu")])
async def test_a_whole_cards_server_asks_for_what_its_node_advertises(stage, server, mode, resource):
    (leg,) = stage.pod("p").grant().legs
    leg = replace(leg, containers=(replace(leg.containers[0], whole=True),))
    made = server_for(stage.pods["p"], leg, AdmissionSettings(remote=REMOTE, migration=Migration(mode)))
    for amounts in made["spec"]["containers"][0]["resources"].values():
        assert {key: count for key, count in amounts.items() if "/" in key} == {resource: "1"}
