"""The pods of another stack: what they count for, and whose the node is."""

from types import SimpleNamespace

import msgspec
import pytest

from gpupool.agent.accounting.guests import Guests
from gpupool.agent.accounting.occupancy import Occupancy
from gpupool.agent.containers.pods import LocalPod, NodePods
from gpupool.agent.containers.tenants import TenantStore
from gpupool.agent.device_plugin.custody import LINGER_S, Custody
from gpupool.agent.settings import AgentSettings
from gpupool.model.card import Card
from gpupool.model.migration import Migration
from tests.support.builders import Clock, grant, pod_json

GPU, ALIYUN, CARD_MIB = "nvidia.com/gpu", "aliyun.com/gpu-mem", 16000
HAMI, VOLCANO = "hami.io/vgpu-devices-allocated", "volcano.sh/vgpu-ids-new"
OURS = {"gpupool.io/stack": "gpupool"}


class Node:
    """With two cards. It plays the kubelet and the machine."""

    def __init__(self, folder, migration=Migration.TAKEOVER):
        self.facts = {
            f"GPU-{n}": SimpleNamespace(uuid=f"GPU-{n}", index=n, minor=5 + n, usable_mib=CARD_MIB)
            for n in (0, 1)
        }
        self.held, self.devices, self.clock = {}, {}, Clock()
        self.folder, self.settings, self.pods = (
            folder,
            AgentSettings(migration=migration),
            NodePods(None, "a"),
        )
        self.start_agent()

    def start_agent(self):
        self.guests = Guests(self.pods, self, self.settings.dialects, self.folder)
        self.custody = Custody(self.settings, self, self.pods, self.guests, self.clock)
        self.occupancy = Occupancy(self.pods, self, self, TenantStore(self.folder), self.guests, self.folder)

    def run(self, name, limits, ids=(), annotations=None, labels=None, **fields):
        made = pod_json(name, nodeName="a", status={"phase": "Running"}, **fields)
        made["metadata"] |= {"labels": labels or {}}
        made["metadata"]["annotations"] |= annotations or {}
        made["spec"]["containers"][-1]["resources"] = {"limits": limits}
        for other in made["spec"]["containers"][:-1]:
            other["resources"] = {}
        self.held["team", name] = {("main", next(iter(limits))): list(ids)} if ids else {}
        self.pods.add(pod := msgspec.convert(made, LocalPod))
        return pod

    async def look(self, labels=None):
        await self.guests.find(list(self.facts.values()))
        await self.custody.review(labels or {})
        return [card.unaccounted_mib for card in self.occupancy.cards()]

    async def holdings(self):
        return self.held

    async def offered(self):
        return self.devices

    def card(self, uuid, unaccounted_mib, outsiders):
        return Card(uuid=uuid, index=0, model="T4", memory_mib=CARD_MIB, unaccounted_mib=unaccounted_mib)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize(
    ("device_id", "first_card_mib"),
    [("GPU-1", 0), ("GPU-1::3", 0), ("GPU-1-7", 0), ("1", 0), ("nvidia6", 0), ("?", CARD_MIB)],
)
async def test_a_pod_from_another_plugin_keeps_its_card_until_it_ends(node, device_id, first_card_mib):
    old = node.run("old", {GPU: "1"}, [device_id])
    assert await node.look() == [first_card_mib, CARD_MIB]
    node.pods.remove(old)
    assert await node.look() == [0, 0]


@pytest.mark.parametrize(
    ("limits", "annotations", "promised"),
    [
        ({GPU: "1", "nvidia.com/gpumem": "3k"}, {HAMI: ";GPU-1,NVIDIA,3000,30:;"}, [0, 3000]),
        ({GPU: "2"}, {HAMI: "GPU-0,NVIDIA,500,0:GPU-1,NVIDIA,600,0:;"}, [500, 600]),
        ({GPU: "1", "nvidia.com/gpumem": "3k"}, {HAMI: "GPU-gone,NVIDIA,3000,30:;"}, [3000, 3000]),
        ({"volcano.sh/vgpu-number": "1"}, {VOLCANO: "GPU-1,NVIDIA,1126,0:"}, [0, 1126]),
        ({"volcano.sh/vgpu-memory": "3000"}, {VOLCANO: "GPU-1,NVIDIA,300,0:"}, [0, 3000]),
        ({ALIYUN: "3"}, {"ALIYUN_COM_GPU_MEM_IDX": "1"}, [0, 3072]),
        ({ALIYUN: "3"}, {"scheduler.framework.gpushare.allocation": '{"1":{"1":3}}'}, [0, 3072]),
        ({ALIYUN: "3"}, {"ALIYUN_COM_GPU_MEM_IDX": "9"}, [3072, 3072]),
        ({"virtaitech.com/gpu": "1"}, {}, [4000, 4000]),
    ],
)
async def test_an_idle_share_counts_for_what_it_was_promised(node, limits, annotations, promised):
    """The kubelet's IDs are tokens, here of the wrong card."""
    token = "GPU-0-4" if annotations else "orion-4"
    node.run("old", limits, [token], annotations, containers=("proxy", "main"))
    assert await node.look() == promised
    assert {guest.container for guests in node.guests.on_card.values() for guest in guests} == {"main"}


@pytest.mark.parametrize(
    "annotations", [{}, {HAMI: "nonsense"}, {"scheduler.framework.gpushare.allocation": "["}]
)
@pytest.mark.parametrize("limits", [{GPU: "1", "nvidia.com/gpumem": "3k"}, {ALIYUN: "3"}])
async def test_a_share_whose_annotation_cannot_be_read_counts_on_each_card(node, limits, annotations):
    node.run("old", limits, ["GPU-0-4"], annotations)
    assert min(await node.look()) >= 3000
    assert all("not known" in guests[0].doubt for guests in node.guests.on_card.values())


async def test_an_annotation_alone_books_nothing(node):
    node.run("liar", {"nvidia.com/gpumem": "3k"}, [], {HAMI: "GPU-1,NVIDIA,3000,30:;"})
    assert await node.look() == [0, 0]


async def test_kais_shares_count_in_place_of_their_reservation_pod(node):
    group = {"runai-gpu-group": "one"}
    node.run("reservation", {GPU: "1"}, ["GPU-1"], labels=group)
    assert await node.look() == [0, CARD_MIB]
    node.run("half", {}, [], {"gpu-fraction": "0.5"}, group)
    node.run("small", {}, [], {"gpu-memory": "1000"}, {"runai-gpu-group/one": "one"})
    assert await node.look() == [0, 9000]


async def test_the_number_of_replicas_outlives_the_other_plugin_and_the_agent(node):
    node.devices = {GPU: [f"GPU-1::{n}" for n in range(4)]}
    node.run("old", {GPU: "2"}, ["GPU-1::0", "GPU-1::3"])
    await node.look()
    node.devices = {}
    node.start_agent()
    assert await node.look() == [0, CARD_MIB // 2]


async def test_a_kubelet_that_lists_no_pods_yet_frees_nothing(node):
    node.run("old", {GPU: "1"}, ["GPU-1"])
    await node.look()
    node.held = {}
    assert await node.look() == [0, CARD_MIB]
    node.start_agent()
    assert await node.look() == [CARD_MIB, CARD_MIB]


async def test_a_node_is_served_once_it_is_labelled_and_the_other_plugin_has_left(node):
    custody, node.devices = node.custody, {ALIYUN: ["token"], "rdma/hca": ["0"]}
    await node.look()
    assert (custody.serving, custody.labels({"nvidia.com/gpu.count": "2"})) == (False, {})
    await node.look(OURS)
    assert not custody.serving
    assert f"still serves {ALIYUN}." in custody.reason
    del node.devices[ALIYUN]
    await node.look(OURS)
    assert custody.serving
    assert not custody.advertises(GPU)
    node.devices[GPU] = ["GPU-0"]
    await node.look(OURS)
    assert not custody.serving


async def test_a_node_that_is_given_back_says_what_still_runs_there(node):
    node.run("ours", {"gpupool.io/vgpu": "1"}, ["slot-1"], granted=grant("a-0", 1000))
    await node.look(OURS)
    node.clock.now += LINGER_S
    assert await node.look() == [0, 0]
    assert not node.custody.serving
    assert "still has 1 pod here" in node.custody.reason


async def test_while_observing_the_label_means_nothing(tmp_path):
    node = Node(tmp_path, Migration.OBSERVE)
    await node.look(OURS)
    assert (node.custody.serving, node.custody.labels({"nvidia.com/gpu.count": "2"})) == (False, None)
