"""Rolling upgrades of two nodes, with stand-ins for NVIDIA's images."""

import pytest

from gpupool.model.pool import DriverSpec
from gpupool.sandbox.stand_ins.images import BAD_DRIVER, GOOD_DRIVERS
from tests.bringup.pool import (
    BARE,
    change_pool,
    controller_metrics,
    labels_of,
    node_status,
    own_pods,
    pool_status,
    wait_for_state,
)
from tests.cluster.driving import CONTROLLER, SYSTEM, memory, on_node, pod, workload
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
NEWER = GOOD_DRIVERS[-1]
TWO_NODES_S = 480


def closed_nodes(cluster):
    return {
        name for name, labels in labels_of(cluster).items() if labels.get("gpupool.io/validated") == "false"
    }


def uids(pods):
    return {each["metadata"]["uid"] for each in pods}


def test_an_upgrade_stops_at_a_bad_version_keeps_one_node_serving_and_resumes_after_a_restart(cluster):
    wait_for_state(cluster, "Ready")
    assert DriverSpec().version != NEWER
    served = workload("Deployment", "served", memory(1024))
    served["spec"]["template"]["spec"] |= on_node("node1")
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "served"},
        "spec": {"minAvailable": 1, "selector": served["spec"]["selector"]},
    }
    cluster.apply(served, budget, pod("no-gpu", **on_node("node1")))
    eventually(lambda: [each["status"]["phase"] for each in cluster.pods().values()] == ["Running"] * 2)
    before, untouched = cluster.pods(), uids(own_pods(cluster, "driver", "node2"))
    change_pool(cluster, {"driver": {"version": BAD_DRIVER}})

    eventually(lambda: "disruption budget" in node_status(cluster, "node1")["stageMessage"])
    assert closed_nodes(cluster) == {"node1"}
    assert uids(cluster.pods().values()) == uids(before.values())
    cluster.apply(pod("late", **on_node("node1")), pod("meanwhile", memory(1024), **on_node("node2")))
    cluster.kubectl("delete", "poddisruptionbudget/served")
    cluster.running("late", "meanwhile")

    assert "stopped at node1" in wait_for_state(cluster, "UpgradeStopped")["message"]
    why = cluster.event("node1", "GpuDriverFailed", "default")
    assert "exited with status 2" in why
    assert "error: assignment of read-only member" in why
    assert why in cluster.kubectl("get", "gpunode", "node1").stdout
    metrics = controller_metrics(cluster)
    assert 'gpupool_node_stage_failed{node="node1",reason="Crashed",stage="Driver"} 1.0' in metrics
    assert "gpupool_upgrade_stopped 1.0" in metrics
    cluster.apply(pod("waits", memory(1024), **on_node("node1")))
    cluster.event("waits", "NodesNotServing", saying="its driver is not running")
    assert (closed_nodes(cluster), uids(own_pods(cluster, "driver", "node2"))) == ({"node1"}, untouched)

    cluster.kubectl("delete", "pod", "meanwhile", "--wait=false")
    cluster.kubectl("cordon", "node2")
    try:
        change_pool(cluster, {"driver": {"version": NEWER}})
        wait_for_state(cluster, "Upgrading")
        cluster.kubectl("delete", "pod", "-l", CONTROLLER, "--wait=false", namespace=SYSTEM)

        def has_finished():
            assert len(closed_nodes(cluster)) <= 1
            return pool_status(cluster).get("state") == "Ready"

        eventually(has_finished, TWO_NODES_S)
        assert cluster.api.get("/api/v1/nodes/node2")["spec"]["unschedulable"]
    finally:
        cluster.kubectl("uncordon", "node2")

    assert [node_status(cluster, node)["driverVersion"] for node in BARE] == [NEWER] * 2
    after = cluster.running(*cluster.pods())
    assert uids(before.values()) & uids(after.values()) == uids([before["no-gpu"]])
    assert len(after) == 4
