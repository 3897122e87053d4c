"""`helm uninstall`, of the release that the other tests have used, and then of a new one."""

import json
import sys
from contextlib import suppress

import pytest

from gpupool import assets
from tests.cluster.driving import SYSTEM, Cluster, cards_in, memory, on_node, pod
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
# Events expire by themselves.
PASSING_KINDS = {"events", "componentstatuses"}
GPU_NODE, CPU_NODE = "node3", "node4"
SET_BY_OTHER_TESTS = ("nvidia.com/mig.config", "gpupool.io/stack")


def everything(cluster):
    """Every object's name and finalizers, and all that gpupool could write on a Node or its namespace."""
    found = {}
    for path in collections(cluster):
        for item in cluster.api.get(path)["items"]:
            metadata = item["metadata"]
            if metadata.get("namespace") not in cluster.namespaces:
                key = path.rpartition("/")[2], metadata.get("namespace"), metadata["name"]
                found[key] = marks(item) if key[0] in ("nodes", "namespaces") else metadata.get("finalizers")
    return found


def collections(cluster):
    groups = [
        f"/apis/{each['preferredVersion']['groupVersion']}" for each in cluster.api.get("/apis")["groups"]
    ]
    for root in ("/api/v1", *groups):
        for kind in cluster.api.get(root)["resources"]:
            if "list" in kind["verbs"] and kind["name"] not in PASSING_KINDS:
                yield f"{root}/{kind['name']}"


def marks(item):
    metadata = item["metadata"]
    conditions = [each["type"] for each in item["status"].get("conditions", ())]
    return [metadata.get(name) for name in ("labels", "annotations", "finalizers")], item["spec"], conditions


def helm(cluster, *arguments, **options):
    return cluster.run("helm", "--namespace", SYSTEM, *arguments, **options)


def gpupool(cluster, *arguments, **options):
    return cluster.run(sys.executable, "-m", "gpupool", *arguments, **options)


def labels(cluster, path):
    return cluster.api.get(f"/api/v1/{path}")["metadata"]["labels"]


@pytest.fixture(scope="module")
def image(sandbox):
    """Read while the sandbox's own release is still there."""
    return json.loads(helm(Cluster(sandbox), "get", "values", "gpupool", "-o", "json").stdout)["image"]


def test_a_hook_that_cannot_run_lets_the_release_go_and_the_command_does_its_work(cluster, image):
    assert "still installed" in gpupool(cluster, "clean-up", check=False).stderr
    # As a GPU Operator would: the same label as gpupool's, with the same value.
    shared = {"apiVersion": "v1", "kind": "Node"}
    shared["metadata"] = {"name": GPU_NODE, "labels": {"nvidia.com/gpu.present": "true"}}
    cluster.kubectl("apply", "--server-side", "--field-manager=other", "-f", "-", stdin=json.dumps(shared))
    cluster.kubectl(
        "label", "node", CPU_NODE, "gpupool.io/agent=paused", "nvidia.com/gpu.deploy.driver=false"
    )
    cluster.kubectl(
        "patch", "gpupools", "default", "--type=merge", "-p", '{"spec": {"upgrade": {"maxParallel": 7}}}'
    )
    gpupool(cluster, "cordon", GPU_NODE, "0")
    nodes = list(cluster.sandbox.plan().gpus)
    cluster.kubectl("cordon", *nodes)

    assert helm(cluster, "uninstall", "gpupool", "--timeout=2s", check=False).returncode == 1
    assert helm(cluster, "list", "--short").stdout == ""
    before = labels(cluster, f"nodes/{GPU_NODE}")
    assert f"from Node {GPU_NODE}" in gpupool(cluster, "clean-up", "--dry-run").stdout
    assert labels(cluster, f"nodes/{GPU_NODE}") == before

    assert "Kept GpuPool default" in gpupool(cluster, "clean-up").stdout
    ours = {
        (node["metadata"]["name"], key)
        for node in cluster.api.get("/api/v1/nodes")["items"]
        for key in (*node["metadata"]["labels"], *node["metadata"]["annotations"])
        if key.startswith(("gpupool.io/", "nvidia.com/")) and key not in SET_BY_OTHER_TESTS
    }
    assert ours == {
        (GPU_NODE, "nvidia.com/gpu.present"),
        (CPU_NODE, "gpupool.io/agent"),
        (CPU_NODE, "nvidia.com/gpu.deploy.driver"),
    }
    assert all(node["spec"]["unschedulable"] for node in cluster.api.get("/api/v1/nodes")["items"])
    assert "status" not in cluster.get("gpupools", "default")
    cluster.kubectl("uncordon", *nodes)
    cluster.kubectl("delete", "gpupools", "default")

    def named_gpupool():
        return {kind for kind, _, name in everything(cluster) if "gpupool" in name}

    eventually(lambda: named_gpupool() == {"customresourcedefinitions", "apiservices", "namespaces"})


def test_the_cluster_is_as_it_was_before_the_install_and_a_tenant_goes_on(cluster, image):
    cluster.kubectl("label", "namespace", SYSTEM, "pod-security.kubernetes.io/warn=baseline")
    before = everything(cluster)
    values = [f"--set=image.{key}={value}" for key, value in image.items()]
    values.append("--set=hooks.labelNamespace=true,pool.driver.enabled=false")
    helm(cluster, "install", "gpupool", str(assets.chart_dir()), *values)
    security = {
        key: value for key, value in labels(cluster, f"namespaces/{SYSTEM}").items() if "security" in key
    }
    assert list(security.values()) == ["privileged", "privileged", "baseline"]  # audit, enforce, warn
    cluster.wait_for_webhook()
    cluster.apply(pod("tenant", memory(2048), **on_node(GPU_NODE)))
    cluster.running("tenant")
    assert "nvidia.com/gpu.product" in labels(cluster, f"nodes/{GPU_NODE}")

    helm(cluster, "uninstall", "gpupool")
    with suppress(AssertionError):  # the comparison below shows the difference
        eventually(lambda: everything(cluster) == before, timeout_s=60)
    assert everything(cluster) == before
    assert list(cards_in(cluster.exec("tenant", "cuda-client", "info").stdout).values()) == [2048]
