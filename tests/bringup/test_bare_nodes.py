"""What one `helm install` makes of bare nodes, a node with a driver of its own, and one with no card."""

import json
import re
import time

import pytest

from gpupool.bringup.planning.gpu_operator import UPGRADE_STATE_LABEL
from gpupool.bringup.reconciler import TICK_S
from tests.bringup.pool import (
    BARE,
    DAEMON_SETS,
    controller_metrics,
    labels_of,
    node_status,
    own_pods,
    wait_for_state,
)
from tests.cluster.driving import SYSTEM, WORKLOAD, container, memory, on_node, pod, workload
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
AS_CONTROLLER = f"--as=system:serviceaccount:{SYSTEM}:gpupool-controller"


def reasons(cluster, node):
    conditions = node_status(cluster, node)["conditions"]
    return [(each["type"], each["reason"]) for each in conditions if each["status"] == "True"]


def test_each_node_gets_what_it_lacks_and_no_more(cluster):
    assert wait_for_state(cluster, "Ready")["readyNodes"] == 3
    for node, source in (("node1", "Installed"), ("node2", "Installed"), ("node3", "Host")):
        assert reasons(cluster, node) == [
            ("DriverReady", source),
            ("ToolkitReady", source),
            ("AgentReady", "Serving"),
            ("Validated", "Passed"),
            ("Ready", "Passed"),
        ]
    for component in ("driver", "toolkit"):
        assert {each["spec"]["nodeName"] for each in own_pods(cluster, component)} == set(BARE)
    assert labels_of(cluster)["node4"]["gpupool.io/stage"] == "NoGpu"
    eventually(lambda: not own_pods(cluster, "agent", "node4") and not own_pods(cluster, "probe"))

    assert re.search(r"^node1 +true +Ready +1 ", cluster.kubectl("get", "gpunodes").stdout, re.MULTILINE)
    assert re.search(r"^default +Ready +3 +3 +0 ", cluster.kubectl("get", "gpupools").stdout, re.MULTILINE)
    assert "\ndefault " in cluster.kubectl("get", "gpupool/default").stdout
    assert {each["kind"] for each in cluster.get("gpupool")["items"]} == {"GpuNode", "GpuPool"}
    assert "only one resource" in cluster.kubectl("get", "gpupool", "default", check=False).stderr
    assert "driver:595.91.07-ubuntu22.04" in cluster.event("node1", "GpuDriver", "default")
    assert 'gpupool_node_stage{node="node1",stage="Ready"} 1.0' in controller_metrics(cluster)


def writes_so_far(cluster):
    """By the API server's own count, which includes writes that change nothing."""
    counts = re.findall(
        r'^apiserver_request_total\{(.*verb="(?:POST|PUT|PATCH|DELETE)".*)\} (\S+)$',
        cluster.api.request("GET", "/metrics").decode(),
        re.MULTILINE,
    )
    # Agents write by APPLY, and kubelets write leases, tokens and statuses.
    ours = 'resource="((gpupools|gpunodes|controllerrevisions)"|(nodes|pods|daemonsets)".*subresource="")'
    return {labels: count for labels, count in counts if re.search(ours, labels)}


def test_at_rest_it_writes_nothing_even_when_stirred(cluster):
    wait_for_state(cluster, "Ready")
    eventually(lambda: not own_pods(cluster, "validator") and not own_pods(cluster, "probe"))
    before = writes_so_far(cluster)
    assert any("gpupools" in labels for labels in before)
    cluster.kubectl("create", "configmap", "stir", namespace=SYSTEM)
    time.sleep(TICK_S + 1)
    cluster.kubectl("delete", "configmap", "stir", namespace=SYSTEM)
    assert writes_so_far(cluster) == before


def daemon_sets(cluster):
    return {each["metadata"]["name"]: each for each in cluster.api.get(DAEMON_SETS)["items"]}


def test_deleted_and_edited_daemon_sets_come_back_under_a_running_tenant(cluster):
    # With nobody to hold it open, the driver would be unloaded and loaded again.
    holding = container(memory(1024), command=["cuda-client", "alloc", "64", "--hold", "3600"])
    cluster.apply(pod("tenant", containers=[holding], **on_node("node1")))
    assert "SUCCESS" in cluster.logs("tenant")
    before = daemon_sets(cluster)
    driver, toolkit = (next(name for name in before if part in name) for part in ("driver", "toolkit"))
    old_pods = {each["metadata"]["uid"] for part in ("driver", "agent") for each in own_pods(cluster, part)}

    cluster.kubectl("set", "image", f"daemonset/{toolkit}", f"toolkit={WORKLOAD}", namespace=SYSTEM)
    cluster.kubectl("delete", "daemonset", driver, "gpupool-agent", namespace=SYSTEM)

    def are_back():
        found = daemon_sets(cluster)
        pods = own_pods(cluster, "driver") + own_pods(cluster, "agent")
        return (
            {name: each["spec"] for name, each in found.items()} == {n: e["spec"] for n, e in before.items()}
            and all(
                found[name]["status"]["numberReady"] == before[name]["status"]["numberReady"]
                for name in found
            )
            and not old_pods & {each["metadata"]["uid"] for each in pods}
        )

    eventually(are_back)
    wait_for_state(cluster, "Ready")
    assert json.loads(cluster.exec("tenant", "cuda-client", "info").stdout)["cards"][0]["total_mib"] == 1024


def test_an_invalid_pool_is_refused_with_the_field_named(cluster):
    wrong = {
        "metadata.name must be default": ("second", {}),
        "spec.driver.version": ("default", {"driver": {"version": "580 beta"}}),
        "must be a driver branch": ("default", {"driver": {"version": "580.95.05", "usePrecompiled": True}}),
        "spec.driver.licensing.configMapName": (
            "default",
            {"driver": {"licensing": {"secretName": "a", "configMapName": "b"}}},
        ),
        "spec.upgrade.maxUnavailable": ("default", {"upgrade": {"maxUnavailable": "150%"}}),
        "spec.upgrade.maxParallel": ("default", {"upgrade": {"maxParallel": -1}}),
        "spec.mig.strategy": ("default", {"mig": {"strategy": "both"}}),
        "spec.daemonsets.tolerations[0].key": ("default", {"daemonsets": {"tolerations": [{"value": "x"}]}}),
        'unknown field "drivers"': ("default", {"drivers": {}}),
    }
    for named, (name, spec) in wrong.items():
        pool = {
            "apiVersion": "gpupool.io/v1alpha1",
            "kind": "GpuPool",
            "metadata": {"name": name},
            "spec": spec,
        }
        refusal = cluster.apply(pool, check=False)
        assert refusal.returncode == 1
        assert named in refusal.stderr


def test_a_gpu_operators_upgrade_gets_shares_drained_and_its_validator_run(cluster):
    """Plays the Operator's part on node3, with its labels and a pod of its validator's shape."""
    shared = workload("Deployment", "shared", memory(1024))
    shared["spec"]["template"]["spec"] |= on_node("node3")
    cluster.apply(shared)
    cluster.running(*eventually(cluster.pods))
    card = {"nvidia.com/gpu": 1}
    plugin = container(card, "plugin-validation", ["cuda-client", "info"])
    plugin["resources"]["requests"] = card
    last = container({}, command=["true"], securityContext={"readOnlyRootFilesystem": True})
    shape = {"initContainers": [plugin], "containers": [last], "restartPolicy": "OnFailure"}
    validator = pod("validator", nodeName="node3", **shape)
    validator["metadata"]["labels"] = {"app": "nvidia-device-plugin-validator"}

    cluster.kubectl("cordon", "node3")
    try:
        cluster.kubectl("label", "node", "node3", f"{UPGRADE_STATE_LABEL}=pod-deletion-required")
        eventually(lambda: [each["spec"].get("nodeName") for each in cluster.pods().values()] == [None])
        cluster.kubectl("label", "node", "node3", "--overwrite", f"{UPGRADE_STATE_LABEL}=validation-required")
        assert cluster.api.get("/api/v1/nodes/node3")["status"]["capacity"]["nvidia.com/gpu"] == "1"
        cluster.apply(validator)
        eventually(lambda: cluster.pods()["validator"]["status"]["phase"] == "Succeeded")
    finally:
        cluster.kubectl("label", "node", "node3", f"{UPGRADE_STATE_LABEL}-")
        cluster.kubectl("uncordon", "node3")
    assert node_status(cluster, "node3")["cards"][0]["uuid"] in cluster.logs("validator", "plugin-validation")


def test_the_controller_may_change_only_its_own_part_of_a_node(cluster):
    def tried(*arguments):
        return cluster.kubectl(AS_CONTROLLER, *arguments, "--dry-run=server", namespace=SYSTEM, check=False)

    assert tried("label", "node", "node4", "gpupool.io/anything=x").returncode == 0
    assert "only the gpupool.io labels" in tried("label", "node", "node4", "zone=a").stderr
    assert "only the gpupool.io labels" in tried("taint", "node", "node4", "a=b:NoExecute").stderr
    assert "only the DaemonSets of" in tried("delete", "daemonset", "gpupool-agent").stderr
