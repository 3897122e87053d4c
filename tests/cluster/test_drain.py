"""One card is closed and emptied while the node's others carry on."""

import subprocess
import sys

import pytest

from gpupool.kube.gpu_nodes import GPU_NODES
from tests.cluster.driving import granted_cards, memory, pod
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
GPUPOOL = (sys.executable, "-m", "gpupool")


@pytest.fixture
def uuids(cluster):
    yield [card["uuid"] for card in cluster.cards("node1")]
    cluster.kubectl("annotate", "node", "node1", "gpupool.io/cordoned-cards-")


def labelled(manifest, **labels):
    manifest["metadata"]["labels"] = labels
    return manifest


def test_a_drained_card_is_empty_healthy_and_closed_until_it_is_uncordoned(cluster, uuids):
    gang = {"scheduling.x-k8s.io/pod-group": "job", "pod-group.scheduling.sigs.k8s.io/min-available": "2"}
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"protected": "yes"}}}
    cluster.apply(
        labelled(pod("guarded", memory(1024), card=uuids[0]), protected="yes"),
        labelled(pod("worker-0", memory(1024), card=uuids[0]), **gang),
        labelled(pod("worker-1", memory(1024), card=uuids[1]), **gang),
        pod("bystander", memory(1024), card=uuids[1]),
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "keep"},
            "spec": budget,
        },
    )
    cluster.running("guarded", "worker-0", "worker-1", "bystander")

    command = cluster.sandbox.command([*GPUPOOL, "drain", "node1", "0", "--force", "--timeout=100s"])
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as drain:
        assert drain.stdout.readline() == "node1 card 0 cordoned\n"
        assert "disruption budget" in drain.stdout.readline()
        eventually(lambda: all(map(is_leaving, map(cluster.pods().get, ("worker-0", "worker-1")))))
        assert not is_leaving(cluster.pods()["guarded"])
        cluster.apply(pod("late", memory(1024), card=uuids[0]), pod("elsewhere", memory(1024), card=uuids[2]))
        cluster.kubectl("delete", "poddisruptionbudget", "keep")
        assert drain.stdout.read().endswith("/guarded\nnode1 card 0 drained\n")
    assert drain.returncode == 0

    # The drain does not wait for the gang's pod on another card.
    eventually(lambda: "worker-1" not in cluster.pods())
    pods = cluster.running("bystander", "elsewhere")
    assert pods.keys() == {"bystander", "elsewhere", "late"}
    assert "nodeName" not in pods["late"]["spec"]
    status = cluster.api.get(f"{GPU_NODES}/node1")["status"]
    assert [card["cordoned"] for card in status["cards"]] == [True, False, False, False]
    assert status["healthyCardCount"] == 4
    assert cluster.api.get("/api/v1/nodes/node1")["status"]["allocatable"]["nvidia.com/gpu"] == "4"

    assert cluster.run(*GPUPOOL, "uncordon", uuids[0]).stdout == "node1 card 0 uncordoned\n"
    assert list(granted_cards(cluster.running("late")["late"])) == uuids[:1]


def is_leaving(manifest):
    return manifest is None or "deletionTimestamp" in manifest["metadata"]
