"""What a container sees and may do, on simulated cards."""

import json
from pathlib import Path

import pytest

from gpupool import assets
from tests.cluster.driving import cards_in, container, granted_cards, memory, pod
from tests.cluster.teams import bound
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
ASKED_MIB = {"alibaba-memory": 10240, "alibaba-compute": 10240, "orionx": 4096}
OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"


def test_the_peers_manifests_run_at_the_size_that_they_ask_for(cluster):
    cluster.kubectl("apply", "-f", str(Path(__file__).with_name("peer_workloads.yaml")))
    eventually(lambda: len(cluster.pods()) == 6)
    cards = {card["uuid"]: card for card in cluster.cards()}
    for name, running in cluster.running(*cluster.pods()).items():
        (uuid,) = granted_cards(running)
        size_mib = ASKED_MIB.get(running["metadata"]["labels"]["case"])
        script = (
            "cuda-client info; cuda-client vector-add; "
            "nvidia-smi --query-gpu=uuid,memory.total --format=csv,noheader,nounits; "
            f"cuda-client alloc {(size_mib or cards[uuid]['memory_mib']) + 1}; ls /etc/ld.so.preload"
        )
        output = cluster.exec(name, "sh", "-c", script, check=False).stdout
        info, end = json.JSONDecoder().raw_decode(output)
        assert [card["uuid"] for card in info["cards"]] == [uuid]
        assert info["cards"][0]["total_mib"] == (size_mib or cards[uuid]["memory_mib"])
        assert "Test PASSED" in output
        assert f"{uuid}, {size_mib or ''}" in output[end:]
        assert OUT_OF_MEMORY in output
        assert ("ld.so.preload" in output) == bool(size_mib), "only a share gets the shim"


def test_a_tenant_at_its_limit_leaves_its_neighbour_alone(cluster):
    card = cluster.cards("node1")[0]["uuid"]
    working = container(memory(4096), command=["cuda-client", "work", "--hold-mib", "3000"])
    cluster.apply(pod("greedy", memory(2048), card=card), pod("neighbour", card=card, containers=[working]))
    cluster.running("greedy", "neighbour")
    assert cluster.exec("greedy", "cuda-client", "alloc", "1400").stdout.strip() == "CUDA_SUCCESS"
    assert cluster.exec("greedy", "cuda-client", "alloc", "2049", check=False).stdout.strip() == OUT_OF_MEMORY
    assert "2048MiB" in cluster.exec("greedy", "nvidia-smi").stdout
    assert "Test PASSED" in cluster.exec("neighbour", "cuda-client", "vector-add").stdout
    status = cluster.pods()["neighbour"]["status"]["containerStatuses"][0]
    assert ("running" in status["state"], status["restartCount"]) == (True, 0)
    tenants = next(each["tenants"] for each in cluster.status()["cards"] if each["uuid"] == card)
    assert {(t["pod"], t["memory_mib"]) for t in tenants} == {("greedy", 2048), ("neighbour", 4096)}


def test_a_pod_that_asks_for_no_gpu_can_open_no_card(cluster):
    cluster.apply(pod("plain", nodeName="node1"))
    assert cluster.running("plain")["plain"]["spec"]["schedulerName"] == "default-scheduler"
    assert cards_in(cluster.logs("plain")) == {}
    major, minor = (
        int(n, 16) for n in cluster.run("stat", "-c", "%t %T", "/dev/nvidia0", node="node1").stdout.split()
    )
    attempt = cluster.exec(
        "plain", "sh", "-c", f"mknod /dev/card c {major} {minor}; cat /dev/card", check=False
    )
    assert "Operation not permitted" in attempt.stderr


def test_init_containers_sidecars_and_apps_each_get_their_own_grant(cluster):
    info = ["cuda-client", "info"]
    first = [
        container({"nvidia.com/gpu": 1}, "whole-init", info),
        container(memory(1000), "sidecar", restartPolicy="Always"),
        container(memory(9000), "shared-init", info),
    ]
    apps = [
        container(memory(2000) | {"gpupool.io/vgpu": 2}, "two"),
        container({}, "none"),
        container(memory(3000)),
    ]
    cluster.apply(pod("many", initContainers=first, containers=apps))
    running = cluster.running("many")["many"]
    assert cards_in(cluster.logs("many", "none")) == {}
    for name, sizes in {
        "sidecar": [1000],
        "shared-init": [9000],
        "two": [2000, 2000],
        "main": [3000],
    }.items():
        seen = cards_in(cluster.logs("many", name))
        assert seen == granted_cards(running, name)
        assert list(seen.values()) == sizes
    assert cards_in(cluster.logs("many", "whole-init")) == granted_cards(running, "whole-init")


def test_selectors_and_node_names_choose_the_node(cluster):
    whole = {"nvidia.com/gpu": 1}
    cluster.apply(
        pod("by-label", memory(1024), nodeSelector={"nvidia.com/gpu.product": "NVIDIA-A10"}),
        pod("by-model", memory(1024), annotations={"gpupool.io/models": "T4"}),
        pod("by-name", whole, nodeName="node2"),
    )
    pods = cluster.running("by-label", "by-model", "by-name")
    assert {name: each["spec"]["nodeName"] for name, each in pods.items()} == {
        "by-label": "node2",
        "by-model": "node1",
        "by-name": "node2",
    }
    nodes = {node["metadata"]["name"]: node["status"]["capacity"] for node in cluster.get("nodes")["items"]}
    assert [nodes[name].get("nvidia.com/gpu") for name in ("node1", "node2", "node3")] == ["4", "2", None]


def test_the_examples_run_and_can_be_applied_again(cluster):
    # By the prices that earlier tests have left, the shares may take a part of every T4.
    cluster.kubectl("apply", "-f", str(assets.examples_dir() / "nvidia-whole.yaml"))
    bound(cluster, "nvidia-whole")
    for _ in range(2):
        cluster.kubectl("apply", "-f", str(assets.examples_dir()))
        eventually(lambda: len(cluster.pods()) == len(list(assets.examples_dir().glob("*.yaml"))))
        cluster.running(*cluster.pods())
    assert "ALIYUN_COM_GPU_MEM_CONTAINER=3\n" in cluster.exec("alibaba", "env").stdout
