"""Bad cards, and restarts of the agent and the kubelet."""

import json

import pytest
import yaml

from gpupool.sandbox.supply.binaries import KUBERNETES_VERSION
from tests.cluster.driving import AGENT, SYSTEM, cards_in, memory, on_node, pod, stranger
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
ON_NODE2 = on_node("node2")


def health(cluster):
    return [card["healthy"] for card in cluster.cards("node2")]


@pytest.mark.parametrize(("fault", "reason"), [("ecc", "ECC"), ("lost", "lost")])
def test_a_bad_card_takes_no_pods_until_it_is_mended(cluster, fault, reason):
    card = cluster.cards("node2")[1]["uuid"]
    cluster.sandbox.inject_fault("node2", 1, fault)
    try:
        eventually(lambda: health(cluster) == [True, False])
        cluster.apply(pod("waiter", memory(1024), card=card))
        assert "node2 card 1" in cluster.event("waiter", "CardsUnhealthy")
        eventually(lambda: reason in cluster.cards("node2")[1]["unhealthy_reason"])
        eventually(lambda: cluster.get("node", "node2")["status"]["allocatable"]["nvidia.com/gpu"] == "1")
    finally:
        cluster.sandbox.inject_fault("node2", 1, "clear")
    cluster.running("waiter")


def test_memory_held_without_a_grant_is_not_granted_until_it_is_freed(cluster):
    card = cluster.cards("node1")[0]["uuid"]
    cluster.apply(stranger("stranger", "node1"))
    cluster.running("stranger")
    cluster.exec(
        "stranger", "sh", "-c", "cuda-client alloc 12000 --hold 600 >/tmp/log 2>&1 & echo $! >/tmp/pid"
    )
    eventually(lambda: cluster.cards("node1")[0]["unaccounted_mib"] > 12000)
    cluster.apply(pod("waiter", memory(8192), card=card))
    cluster.event("waiter", "InsufficientMemory")
    # No pod or node changes, so only gpupool's own retry can start the waiter.
    cluster.exec("stranger", "sh", "-c", "kill $(cat /tmp/pid)")
    cluster.running("waiter")


def test_only_an_xid_that_blames_the_card_takes_it_out_and_it_returns_by_itself(cluster):
    first, second = (card["uuid"] for card in cluster.cards("node1")[:2])
    cluster.sandbox.inject_fault("node1", 0, "xid:31")
    cluster.sandbox.inject_fault("node1", 1, "xid:119")
    assert second in cluster.event("node1", "CardUnhealthy", namespace="default", saying="Xid 119")
    eventually(lambda: all(card["healthy"] for card in cluster.cards("node1")))
    assert cluster.event("node1", "CardRecovered", namespace="default", saying=second)
    unhealthy = cluster.get("events", "--field-selector=reason=CardUnhealthy", namespace="default")
    assert first not in json.dumps(unhealthy)


def test_tenants_outlive_the_agent_and_new_pods_wait_for_it(cluster):
    cluster.apply(pod("tenant", memory(2048), **ON_NODE2))
    cluster.running("tenant")
    cluster.kubectl("label", "node", "node2", "gpupool.io/agent=paused")
    try:
        eventually(
            lambda: not cluster.pods("-l", AGENT, "--field-selector=spec.nodeName=node2", namespace=SYSTEM)
        )
        assert health(cluster) == [None, None]
        cluster.apply(pod("newcomer", memory(1024), **ON_NODE2))
        assert "node2" in cluster.event("newcomer", "NodesNotServing")
        assert cluster.exec("tenant", "cuda-client", "alloc", "2049", check=False).returncode == 1
        assert cluster.exec("tenant", "cuda-client", "alloc", "1024").returncode == 0
    finally:
        cluster.kubectl("label", "node", "node2", "gpupool.io/agent-")
    assert (
        cluster.running("tenant", "newcomer")["tenant"]["status"]["containerStatuses"][0]["restartCount"] == 0
    )


def test_tenants_and_the_agent_outlive_a_kubelet_restart(cluster):
    # Where shares go depends on the demand of earlier tests, and the other card must stay whole.
    card = cluster.cards("node2")[0]["uuid"]
    cluster.apply(pod("tenant", memory(2048), card=card))
    cluster.running("tenant")
    cluster.restart_kubelet("node2")
    cluster.apply(pod("share", memory(1024), card=card), pod("whole", {"nvidia.com/gpu": 1}, **ON_NODE2))
    tenant = cluster.running("tenant", "share", "whole")["tenant"]
    assert tenant["status"]["containerStatuses"][0]["restartCount"] == 0


def test_a_rejected_pod_does_not_confuse_the_agent_of_an_older_kubelet(cluster):
    """The gate brings back what kubelets before 1.34 do: list pods that they have rejected."""
    config = "/etc/kubernetes/kubelet.yaml"
    original = cluster.run("cat", config, node="node2").stdout

    def restart_with(text):
        cluster.run("sh", "-c", f"cat > {config}", stdin=text, node="node2")
        cluster.restart_kubelet("node2")

    has_gate = int(KUBERNETES_VERSION.split(".")[1]) >= 34
    gates = {"featureGates": {"KubeletPodResourcesListUseActivePods": False} if has_gate else {}}
    restart_with(json.dumps(yaml.safe_load(original) | gates))
    try:
        forbidden = {"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}}
        pods = [pod(f"p{n}", memory(1000 + n), **ON_NODE2, **(forbidden if n % 2 else {})) for n in range(7)]
        cluster.apply(*pods)
        for number in range(0, 7, 2):
            assert list(cards_in(cluster.logs(f"p{number}")).values()) == [1000 + number]
    finally:
        restart_with(original)


def test_the_agent_mounts_the_driver_on_a_node_with_no_cdi_spec(cluster):
    def delivery():
        return cluster.get("gpunode", "node2")["status"]["driverDelivery"]

    assert delivery() == "cdi"
    cluster.run("mv", "/etc/cdi/nvidia.yaml", "/etc/cdi/off", node="node2")
    try:
        eventually(lambda: delivery() == "agent")
        cluster.apply(pod("share", memory(1024), **ON_NODE2), pod("whole", {"nvidia.com/gpu": 1}, **ON_NODE2))
        assert list(cards_in(cluster.logs("share")).values()) == [1024]
        assert len(cards_in(cluster.logs("whole"))) == 1
        assert "1024MiB" in cluster.exec("share", "nvidia-smi").stdout
    finally:
        cluster.run("mv", "/etc/cdi/off", "/etc/cdi/nvidia.yaml", node="node2")
        eventually(lambda: delivery() == "cdi")


def test_the_agent_serves_metrics(cluster):
    (agent,) = cluster.pods("-l", AGENT, "--field-selector=spec.nodeName=node1", namespace=SYSTEM)
    scrape = cluster.kubectl(
        "get", "--raw", f"/api/v1/namespaces/{SYSTEM}/pods/{agent}:9400/proxy/metrics"
    ).stdout
    assert scrape.count("\ngpupool_card_healthy{") == 4
