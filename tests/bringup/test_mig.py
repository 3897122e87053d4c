"""A simulated H100 is cut into instances, used under both strategies, and made whole again."""

import json
import re
import sys

import pytest

from tests.bringup.pool import change_pool, labels_of, node_status
from tests.cluster.driving import container, granted_cards, memory, on_node, pod
from tests.cluster.strangers import agent_page
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
CONFIG, INSTANCE_MIB = "nvidia.com/mig.config", 9984
WORK = ["sh", "-c", "cuda-client info; exec cuda-client work --hold-mib 1024"]


@pytest.fixture
def node(cluster):
    """The one with the H100, which is left as it was."""
    (name,) = (
        name for name, own in labels_of(cluster).items() if own.get("nvidia.com/mig.capable") == "true"
    )
    yield name
    cluster.empty()
    reshape(cluster, name, "all-disabled")
    change_pool(cluster, {"mig": {"strategy": "single"}})
    wait_for_labels(cluster, name, {"mig.config.state": "success", "gpu.memory": "81559"})
    cluster.kubectl("label", "node", name, f"{CONFIG}-")
    wait_for_labels(cluster, name, {"mig.config.state": None, "mig.strategy": "single"})


def reshape(cluster, node, config):
    cluster.kubectl("label", "--overwrite", "node", node, f"{CONFIG}={config}")


def wait_for_labels(cluster, node, wanted):
    eventually(lambda: all(labels_of(cluster)[node].get(f"nvidia.com/{k}") == v for k, v in wanted.items()))


def instance_of(cluster, name):
    """Checks that the pod sees its instance and no other, and returns its UUID."""
    (uuid,) = granted_cards(cluster.running(name)[name])
    (seen,) = json.loads(cluster.logs(name).splitlines()[0])["cards"]
    assert (seen["uuid"][4:], seen["total_mib"]) == (uuid.removeprefix("MIG-"), INSTANCE_MIB)
    shown = cluster.exec(
        name, "sh", "-c", "nvidia-smi -L; ls /dev/nvidia-caps; cuda-client vector-add"
    ).stdout
    assert re.findall(r"MIG-[0-9a-f-]+", shown) == [uuid]
    assert shown.count("nvidia-cap") == 2
    assert "Test PASSED" in shown
    return uuid


def test_a_pod_runs_on_an_instance_and_the_card_is_reshaped_after_it_leaves(cluster, node):
    reshape(cluster, node, "all-1g.10gb")
    product = "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb"
    cluster.apply(pod("single", {"nvidia.com/gpu": 1}, nodeSelector={"nvidia.com/gpu.product": product}))
    first = instance_of(cluster, "single")
    wait_for_labels(cluster, node, {"mig.config.state": "success", "gpu.count": "7"})

    change_pool(cluster, {"mig": {"strategy": "mixed"}})
    cluster.apply(pod("mixed", containers=[container({"nvidia.com/mig-1g.10gb": 1}, command=WORK)]))
    assert instance_of(cluster, "mixed") != first
    wait_for_labels(cluster, node, {"mig-1g.10gb.count": "7", "gpu.count": "1"})
    used = r'DCGM_FI_DEV_FB_USED\{.*GPU_I_PROFILE="1g.10gb",GPU_I_ID="\d+".*pod="mixed"\} 1\d{3}\n'
    eventually(lambda: re.search(used, agent_page(cluster, node, "/metrics")))

    shown = cluster.run(sys.executable, "-m", "gpupool", "status").stdout
    assert shown.count("MIG 1g.10gb") == 7
    drain = cluster.run(sys.executable, "-m", "gpupool", "drain", node, "0", "--force", "--dry-run").stdout
    assert sorted(re.findall(r"evicting pod \S+/(\w+)", drain)) == ["mixed", "single"]

    reshape(cluster, node, "all-disabled")
    waiting = f"waits for {cluster.namespace}/mixed, {cluster.namespace}/single"
    cluster.event(node, "MigConfigPending", "default", saying=waiting)
    cluster.apply(pod("late", {"nvidia.com/mig-1g.10gb": 1}), pod("share", memory(20480), **on_node(node)))
    cluster.event("late", "FailedScheduling")
    assert [card.get("reshaping") for card in node_status(cluster, node)["cards"]] == [True] * 7
    wait_for_labels(cluster, node, {"mig.config.state": "pending"})
    assert cluster.running("single", "mixed")

    cluster.agent_killer(node)()
    cluster.kubectl("delete", "pod", "single", "mixed", "--wait=false")
    pods = cluster.running("share")
    assert [uuid[:4] for uuid in granted_cards(pods["share"])] == ["GPU-"]
    assert "nodeName" not in pods["late"]["spec"]
    wait_for_labels(cluster, node, {"mig.config.state": "success", "mig-1g.10gb.count": None})
