"""A node goes from a stand-in for other stacks' plugins to gpupool and back, with their pods running."""

import json
import sys
from pathlib import Path

import pytest

from gpupool import assets
from tests.bringup.pool import labels_of
from tests.cluster.driving import AGENT, CONTROLLER, SYSTEM, container, grant_of, memory, on_node, pod
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster

# The node with a driver of its own, and so with the CDI spec that the other plugin names.
NODE, GPU, ALIYUN = "node3", "nvidia.com/gpu", "aliyun.com/gpu-mem"
ON_NODE = on_node(NODE)
# The chart gives it the right to create pods only with remote.enabled.
CONTROLLER_USER = f"system:serviceaccount:{SYSTEM}:gpupool-controller"
PLUGINS = "/var/lib/kubelet/device-plugins"
# Uses a little of its card, and ends when told to, so that the kubelet starts it again.
USES_CARD = [
    *("sh", "-c"),
    "trap 'exit 0' TERM; cuda-client alloc 64 --hold 3600 & while [ ! -e /tmp/end ]; do sleep 0.2; done",
]


def set_mode(cluster, mode):
    helm = ("helm", "--namespace", SYSTEM, "upgrade", "gpupool", str(assets.chart_dir()))
    cluster.run(*helm, "--reuse-values", "--force-conflicts", f"--set=migration.mode={mode}")
    # All at once, which is quicker than their rolling update.
    cluster.kubectl("delete", "pods", "-l", AGENT, namespace=SYSTEM)
    cluster.kubectl("rollout", "status", "daemonset/gpupool-agent", namespace=SYSTEM)
    cluster.kubectl("rollout", "status", "deployment/gpupool-controller", namespace=SYSTEM)
    eventually(lambda: len(cluster.api.items("pods", SYSTEM, labelSelector=CONTROLLER)) == 1)
    cluster.wait_for_webhook()


@pytest.fixture
def observing(cluster):
    """Leaves the release in its takeover, with the node gpupool's: only its uninstall follows."""
    set_mode(cluster, "observe")
    yield cluster
    cluster.empty()
    cluster.kubectl("label", "--overwrite", "node", NODE, "gpupool.io/stack=gpupool")
    eventually(lambda: "nvidia.com/gpu.product" in labels_of(cluster)[NODE])


def other_plugin(cluster, uuid):
    agent = cluster.api.items("pods", SYSTEM, labelSelector=AGENT)[0]["spec"]["containers"][0]
    program = Path(__file__).with_name("other_plugin.py").read_text()
    plugin = {
        "name": "main",
        "image": agent["image"],
        "command": ["python", "-c", program, uuid],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": "plugins", "mountPath": PLUGINS}],
    }
    volumes = [{"name": "plugins", "hostPath": {"path": PLUGINS}}]
    return pod("plugin", nodeName=NODE, containers=[plugin], volumes=volumes)


def old_pod(name, limits, annotations=None):
    return pod(
        name, annotations=annotations, nodeName=NODE, containers=[container(limits, command=USES_CARD)]
    )


def status_of(cluster):
    return cluster.api.get(f"/apis/gpupool.io/v1alpha1/gpunodes/{NODE}")["status"]


def allocatable(cluster):
    return cluster.api.get(f"/api/v1/nodes/{NODE}")["status"]["allocatable"]


def tenants(cluster):
    (card,) = cluster.cards(NODE)
    return {each["pod"]: (each["memory_mib"], each["compute_percent"]) for each in card["tenants"]}


def metrics(cluster):
    (agent,) = cluster.api.items("pods", SYSTEM, labelSelector=AGENT, fieldSelector=f"spec.nodeName={NODE}")
    path = f"/api/v1/namespaces/{SYSTEM}/pods/{agent['metadata']['name']}:9400/proxy/metrics"
    return cluster.api.request("GET", path).decode()


def used_bytes(cluster, name):
    series = "gpupool_container_memory_used_bytes{"
    lines = [
        each for each in metrics(cluster).splitlines() if each.startswith(series) and f'"{name}"' in each
    ]
    return sum(float(each.rpartition(" ")[2]) for each in lines)


def create_server(cluster, *as_whom):
    """A remote card's server comes with its Grant and its node, which the webhook allows no other pod."""
    server = pod("server", {"gpupool.io/vgpu": 1} | memory(1024), nodeName=NODE)
    server["metadata"]["annotations"] = {"gpupool.io/grant": "{}"}
    create = ("create", *as_whom, "--dry-run=server", "-o", "json", "-f", "-")
    return cluster.kubectl(*create, stdin=json.dumps(server), check=False)


def test_a_node_is_observed_taken_over_with_its_pods_and_given_back(observing):
    old, new = observing, observing.neighbour()
    old.kubectl("label", "namespace", new.namespace, "gpupool.io/stack=gpupool")
    (card,) = old.cards(NODE)
    uuid, card_mib = card["uuid"], card["total_memory_mib"]

    # The other stack has the node.
    old.apply(other_plugin(old, uuid))
    eventually(lambda: allocatable(old).get(ALIYUN) == "14" and allocatable(old)[GPU] == "4")
    old.apply(
        old_pod("sliced", {GPU: 1}),
        old_pod("hami", {GPU: 1}, {"hami.io/vgpu-devices-allocated": f"{uuid},NVIDIA,48000,60:;"}),
        old_pod("aliyun", {ALIYUN: 4}, {"ALIYUN_COM_GPU_MEM_IDX": "0"}),
    )
    for each in old.running("sliced", "hami", "aliyun").values():
        assert each["spec"]["schedulerName"] == "default-scheduler"
        assert not any(key.startswith("gpupool.io/") for key in each["metadata"]["annotations"])
    new.apply(pod("unseen", {GPU: 8}))
    assert new.pods()["unseen"]["spec"]["schedulerName"] == "default-scheduler"
    promised = {"sliced": (card_mib // 4, None), "hami": (48000, 60), "aliyun": (4096, None)}
    eventually(lambda: tenants(old) == promised)
    eventually(lambda: all(used_bytes(old, name) for name in promised))
    assert "gpupool_unaccounted" not in metrics(old)
    shown = old.run(sys.executable, "-m", "gpupool", "status").stdout
    assert shown.count("other-stack") == 3
    assert "Grant" not in shown

    # Neither the mode nor the label takes it from a plugin that still runs.
    set_mode(old, "takeover")
    for each in (old, new):  # by the webhook for pods that choose gpupool, and by that for its namespaces
        made = json.loads(create_server(each, f"--as={CONTROLLER_USER}", "--as-group=system:masters").stdout)
        assert (made["metadata"]["annotations"]["gpupool.io/grant"], made["spec"]["nodeName"]) == ("{}", NODE)
        assert "NodeNameOnShare" in create_server(each).stderr
    new.apply(pod("fits", {ALIYUN: 4}, **ON_NODE))
    assert "observed only" in new.event("fits", "NodesNotServing")
    old.kubectl("label", "node", NODE, "gpupool.io/stack=gpupool")
    eventually(lambda: "still serves aliyun.com/gpu-mem, nvidia.com/gpu" in status_of(old)["message"])

    # Taken over: what was promised stays booked, though little of it is used.
    old.kubectl("delete", "pod", "plugin")
    new.running("fits")
    assert "4096" in new.logs("fits")
    old.kubectl("delete", "pods", "-l", AGENT, f"--field-selector=spec.nodeName={NODE}", namespace=SYSTEM)
    new.apply(
        pod("large", memory(8192), **ON_NODE),
        pod("busy", memory(512) | {"gpupool.io/compute": 50}, **ON_NODE),
    )
    new.event("large", "InsufficientMemory")
    assert "35%" in new.event("busy", "InsufficientCompute")
    old.exec("aliyun", "touch", "/tmp/end")
    eventually(lambda: old.pods()["aliyun"]["status"]["containerStatuses"][0]["restartCount"] == 1)
    assert uuid in old.exec("aliyun", "cuda-client", "info").stdout

    # The other stack's scheduler sees no room here, so its pods wait, and are not failed.
    eventually(lambda: allocatable(old)[GPU] == "0")
    old.apply(pod("late", {GPU: 1}, **ON_NODE))
    assert "Insufficient nvidia.com/gpu" in old.event("late", "FailedScheduling")

    old.kubectl("delete", "pod", "aliyun", "hami", "sliced")
    new.running("large", "busy")
    new.kubectl("delete", "pod", "fits", "large", "busy", "--wait=false")
    whole = pod("whole", {GPU: 1}, **ON_NODE)
    new.apply(whole)
    assert grant_of(new.running("whole")["whole"])["containers"][0]["whole"]
    assert uuid in new.logs("whole")
    new.apply(whole)

    # Given back.
    old.kubectl("label", "node", NODE, "gpupool.io/stack-")
    eventually(lambda: "still has 1 pod here" in status_of(old)["message"])
    new.kubectl("delete", "pod", "whole")
    old.apply(other_plugin(old, uuid))
    assert not grant_of(old.running("late")["late"])
