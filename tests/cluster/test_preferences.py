"""What kube-scheduler's scoring and gpupool's choice of cards come to together."""

import pytest

from tests.cluster.driving import container, granted_cards, memory, pod, workload
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
HOSTNAME = "kubernetes.io/hostname"


def bound(cluster, count):
    def placed():
        pods = {name: each for name, each in cluster.pods().items() if each["spec"].get("nodeName")}
        return len(pods) == count and pods

    return eventually(placed)


def preferring(*nodes):
    term = {
        "weight": 1,
        "preference": {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": nodes}]},
    }
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}


def two_replicas_that_pack(name):
    """Where `priced` puts a pod depends on the pods of earlier tests."""
    deployment = workload("Deployment", name, memory(1024))
    deployment["spec"]["replicas"] = 2
    deployment["spec"]["template"]["metadata"]["annotations"] = {"gpupool.io/policy": "pack"}
    return deployment


def nodes_of(app, pods):
    return {each["spec"]["nodeName"] for each in pods.values() if each["metadata"]["labels"]["app"] == app}


def test_preferred_affinity_wins_wherever_the_share_fits(cluster):
    cluster.apply(
        *(pod(node, memory(1024), affinity=preferring(node)) for node in ("node1", "node2")),
        pod("too-large", memory(20000), affinity=preferring("node1")),
    )
    nodes = {name: each["spec"]["nodeName"] for name, each in bound(cluster, 3).items()}
    assert nodes == {"node1": "node1", "node2": "node2", "too-large": "node2"}


def test_replicas_spread_only_when_they_ask_to(cluster):
    packed, spread = map(two_replicas_that_pack, ("packed", "spread"))
    # A preference that decides nothing brings in kube-scheduler's scoring, which spreads replicas by default.
    packed["spec"]["template"]["spec"]["affinity"] = preferring("node1", "node2")
    constraint = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
    spread["spec"]["template"]["spec"]["topologySpreadConstraints"] = [
        constraint | {"labelSelector": spread["spec"]["selector"]}
    ]
    cluster.apply(packed)
    assert len(nodes_of("packed", bound(cluster, 2))) == 1
    cluster.apply(spread)
    assert len(nodes_of("spread", bound(cluster, 4))) == 2


def test_two_cards_come_from_behind_one_switch(cluster):
    uuids = [card["uuid"] for card in cluster.cards("node1")]
    cluster.apply(pod("first", memory(1024), card=uuids[0]))
    bound(cluster, 1)
    cluster.apply(pod("pair", {"nvidia.com/gpu": 2}, nodeSelector={HOSTNAME: "node1"}))
    assert list(granted_cards(bound(cluster, 2)["pair"])) == uuids[2:]


def test_pods_with_no_card_that_name_gpupool_keep_off_gpu_nodes(cluster):
    asking = {"requests": {"cpu": "10m", "memory": "64Mi"}}
    containers = [container({}) | {"resources": asking}]
    cluster.apply(
        *(pod(f"cpu-{number}", schedulerName="gpupool", containers=containers) for number in range(4))
    )
    assert {each["spec"]["nodeName"] for each in bound(cluster, 4).values()} == {"node3"}
