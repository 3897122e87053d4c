import json

import pytest

from gpupool.model.names import GUARDED_ANNOTATIONS
from tests.cluster.driving import AGENT, SYSTEM, cards_in, memory, pod, workload
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
GATED = {"schedulingGates": [{"name": "example.com/wait"}]}


def test_a_bad_request_is_refused_at_apply_with_the_field_and_the_fix(cluster):
    bad = {"gpupool.io/compute": 150}
    for manifest in (pod("bad", bad), workload("Deployment", "bad", bad), workload("Job", "bad", bad)):
        refusal = cluster.apply(manifest, check=False)
        assert refusal.returncode == 1
        assert "containers[0].resources.limits[gpupool.io/compute]" in refusal.stderr
        assert "100" in refusal.stderr
    assert "nodeSelector" in cluster.apply(pod("pinned", memory(1024), nodeName="node1"), check=False).stderr
    assert "gpupool.io/memory" in cluster.apply(pod("typo", {"gpupool.io/memroy": "1Gi"}), check=False).stderr
    assert cluster.get("pods,deployments,jobs")["items"] == []


def test_half_a_card_works_in_a_pod_a_job_and_a_deployment(cluster):
    half = {"nvidia.com/gpu": "0.5"}
    for _ in range(2):
        cluster.apply(pod("bare", half), workload("Job", "job", half), workload("Deployment", "web", half))
    eventually(lambda: len(cluster.pods()) == 3)
    sizes = {card["uuid"]: card["memory_mib"] for card in cluster.cards()}
    for name in cluster.running(*cluster.pods()):
        ((uuid, seen_mib),) = cards_in(cluster.logs(name)).items()
        assert seen_mib == sizes[uuid] // 2
    assert len(cluster.get("replicasets")["items"]) == 1

    cluster.apply(workload("Deployment", "web", {"nvidia.com/gpu": 1}))
    template = cluster.get("deployment", "web")["spec"]["template"]
    assert template["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}


def test_a_pod_that_asks_for_zero_gpus_runs_under_gpupools_scheduler(cluster):
    cluster.apply(pod("zero", {"nvidia.com/gpu": 0}, schedulerName="gpupool"))
    assert cluster.running("zero")["zero"]["metadata"]["annotations"].keys().isdisjoint(GUARDED_ANNOTATIONS)


def test_applying_a_pod_again_does_not_hide_a_real_edit(cluster):
    cluster.apply(pod("p", {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 1000}, **GATED))
    edit = cluster.apply(pod("p", {"nvidia.com/gpu": 2, "nvidia.com/gpumem": 1000}, **GATED), check=False)
    assert "pod updates may not change fields" in edit.stderr


def test_a_waiting_pod_that_names_its_node_can_be_applied_again(cluster):
    for _ in range(2):
        cluster.apply(pod("pinned", {"nvidia.com/gpu": 9}, nodeName="node1"))
    assert "No node has more than 4" in cluster.event("pinned", "TooFewCards")


def test_an_edit_to_the_request_is_refused_instead_of_ignored(cluster):
    cluster.apply(pod("kai", annotations={"gpu-memory": "40000"}))
    for annotations in ({"gpu-memory": "1000"}, {"gpu-memory": "40000", "gpupool.io/models": "T4"}, {}):
        edit = cluster.apply(pod("kai", annotations=annotations), check=False)
        assert "is part of the GPU request" in edit.stderr
    cluster.apply(pod("kai", annotations={"gpu-memory": "40000", "example.com/note": "fine"}))


def test_only_gpupool_writes_its_annotations(cluster):
    forged = {"gpupool.io/grant": "{}"}
    cluster.apply(pod("gated", memory(1024), annotations=forged, **GATED), pod("other", schedulerName="none"))
    assert "gpupool.io/grant" not in cluster.pods()["gated"]["metadata"]["annotations"]

    patch = json.dumps({"metadata": {"annotations": forged}})
    binding = json.dumps({"metadata": {"name": "other", "annotations": forged}, "target": {"name": "node1"}})
    base = f"/api/v1/namespaces/{cluster.namespace}"
    attempts = [
        cluster.kubectl("patch", "pod", "gated", "-p", patch, check=False),
        cluster.kubectl("patch", "pod", "gated", "--subresource=status", "-p", patch, check=False),
        cluster.kubectl("annotate", "pod", "gated", "gpupool.io/request-", check=False),
        cluster.kubectl("create", "--raw", f"{base}/pods/other/binding", "-f-", stdin=binding, check=False),
        cluster.kubectl("create", "--raw", f"{base}/bindings", "-f-", stdin=binding, check=False),
    ]
    for attempt in attempts:
        assert "only gpupool may write" in attempt.stderr
    cluster.kubectl("annotate", "pod", "gated", "example.com/note=fine")


def test_a_pod_bound_by_hand_gets_no_card(cluster):
    cluster.apply(pod("bypass", memory(1024), nodeSelector={"kubernetes.io/os": "linux"}, card="GPU-none"))
    binding = json.dumps({"metadata": {"name": "bypass"}, "target": {"name": "node1"}})
    cluster.kubectl(
        "create", "--raw", f"/api/v1/namespaces/{cluster.namespace}/bindings", "-f-", stdin=binding
    )
    assert "NoGrant" in cluster.event("bypass", "UnexpectedAdmissionError")


def test_an_agent_can_change_only_the_gpu_labels_of_its_own_node(cluster):
    agent = next(
        p for p in cluster.pods("-l", AGENT, namespace=SYSTEM).values() if p["spec"]["nodeName"] == "node1"
    )
    bound_to_pod = ("--bound-object-kind=Pod", f"--bound-object-name={agent['metadata']['name']}")
    token = cluster.kubectl(
        "create", "token", "gpupool-agent", *bound_to_pod, namespace=SYSTEM
    ).stdout.strip()
    server = json.loads(cluster.kubectl("config", "view", "-o", "json").stdout)["clusters"][0]["cluster"][
        "server"
    ]
    as_agent = (
        "--kubeconfig=/dev/null",
        f"--server={server}",
        "--insecure-skip-tls-verify",
        f"--token={token}",
    )

    def error_of(*arguments):
        return cluster.kubectl(*as_agent, *arguments, "--dry-run=server", check=False).stderr

    assert error_of("label", "node", "node1", "nvidia.com/example=1") == ""
    assert "its own node" in error_of("label", "node", "node2", "nvidia.com/example=1")
    assert "only the nvidia.com labels" in error_of("label", "node", "node1", "team=mine")
    assert "only the nvidia.com labels" in error_of(
        "patch", "node", "node1", "-p", '{"spec":{"unschedulable":true}}'
    )
