"""The controller's absence and return."""

import json

import pytest

from tests.cluster.driving import SYSTEM, cards_in, memory, pod, workload
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster


def test_without_the_controller_cpu_pods_start_and_afterwards_late_bindings_fail(cluster):
    card = cluster.cards("node1")[0]["uuid"]
    cluster.apply(pod("holder", memory(10240), card=card))
    cluster.running("holder")
    cluster.apply(pod("waiter", memory(8192), card=card))
    refusal = cluster.event("waiter", "InsufficientMemory")
    assert refusal.startswith("asks 8 GiB on one card. The most free is 4.6 GiB, on node1 card 0.")

    cluster.scale_controller(0)
    try:
        cluster.apply(
            pod("cpu"), pod("zero", {"nvidia.com/gpu": 0}), workload("Deployment", "web", {"cpu": "10m"})
        )
        cluster.running("cpu", "zero")
        cluster.kubectl("rollout", "status", "deployment/web")
        assert "pods.gpupool.io" in cluster.apply(pod("gpu", memory(1024)), check=False).stderr
        assert list(cards_in(cluster.exec("holder", "cuda-client", "info").stdout).values()) == [10240]
        cluster.kubectl("label", "pod", "holder", "edits=still-work")
        before = cluster.pods()["waiter"]["metadata"]
    finally:
        cluster.scale_controller(1)

    def epoch(metadata):
        return metadata["annotations"].get("gpupool.io/epoch")

    eventually(lambda: epoch(cluster.pods()["waiter"]["metadata"]) != epoch(before))
    late = {
        "metadata": {key: before[key] for key in ("name", "uid", "resourceVersion")},
        "target": {"name": "node1"},
    }
    path = f"/api/v1/namespaces/{cluster.namespace}/pods/waiter/binding"
    assert (
        "Conflict"
        in cluster.kubectl("create", "--raw", path, "-f-", stdin=json.dumps(late), check=False).stderr
    )
    assert "nodeName" not in cluster.pods()["waiter"]["spec"], "the new ledger knows of the holder"
    cluster.kubectl("delete", "pod", "holder")
    cluster.running("waiter")


def test_the_webhook_makes_a_new_certificate_when_its_secret_is_emptied(cluster):
    def authority():
        return cluster.get("secret", "gpupool-webhook", namespace=SYSTEM).get("data", {}).get("ca.crt")

    def bundle():
        return cluster.get("mutatingwebhookconfiguration", "zz-gpupool")["webhooks"][0]["clientConfig"][
            "caBundle"
        ]

    old = authority()
    cluster.kubectl(
        "patch", "secret", "gpupool-webhook", "--type=merge", "-p", '{"data": null}', namespace=SYSTEM
    )
    eventually(lambda: authority() == bundle() != old)
    cluster.wait_for_webhook()
