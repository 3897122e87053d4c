"""Cards on other nodes, through the real tunnel to a small test engine."""

import json
from pathlib import Path

import pytest

from gpupool.remote.containers import certificate_of
from gpupool.remote.names import SERVER_PORT, TUNNEL_CONTAINER
from tests.cluster.driving import CONTROLLER, SYSTEM, cards_in, grant_of
from tests.cluster.remote import attach, link_cut, links, node_lost, printed, remote_pod, servers_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster
KNOCK = Path(__file__).with_name("knock.py").read_text()
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 4321,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
MODELS = {"node1": "T4", "node2": "A10"}
UNAVAILABLE = "CUDA_ERROR_DEVICE_UNAVAILABLE"


def knock(cluster, name, server, tenant):
    arguments = certificate_of(server), server["status"]["podIP"], tenant["status"]["podIP"]
    return json.loads(
        cluster.exec(name, "python", "-c", KNOCK, *arguments, container_name=TUNNEL_CONTAINER).stdout
    )


def listening_ports(cluster, server):
    table = cluster.exec(
        server["metadata"]["name"], "cat", "/proc/net/tcp", "/proc/net/tcp6", check=False
    ).stdout
    rows = (line.split() for line in table.splitlines())
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}


def test_a_pod_with_no_card_of_its_own_uses_two_nodes_and_is_their_servers_only_client(cluster):
    cluster.kubectl("label", "namespace", cluster.namespace, "pod-security.kubernetes.io/enforce=restricted")
    cluster.apply(remote_pod("far", cards=5, securityContext=RESTRICTED))
    cluster.running("far")
    cluster.apply(remote_pod("near", node="node1", securityContext=RESTRICTED))
    assert printed(cluster, "far", "Test PASSED").count("2048 MiB") == 5
    assert printed(cluster, "near", "Test PASSED").count("2048 MiB") == 1
    far, servers = cluster.pods()["far"], servers_of(cluster, "far")
    assert set(servers) == {"node1", "node2"}
    assert not servers_of(cluster, "near")
    assert "2048MiB" in cluster.exec("near", "nvidia-smi").stdout

    granted = [card["uuid"] for leg in grant_of(far)["legs"] for card in leg["containers"][0]["cards"]]
    assert list(cards_in(cluster.exec("far", "cuda-client", "info").stdout)) == granted
    too_much = cluster.exec("far", "cuda-client", "alloc", "2049", check=False)
    assert too_much.stdout == "CUDA_ERROR_OUT_OF_MEMORY\n"
    shown = [
        (each["pod"], each.get("remote")) for card in cluster.status()["cards"] for each in card["tenants"]
    ]
    assert [remote["pod_node"] for name, remote in shown if name == "far"] == ["node3"] * 5
    assert {name for name, _ in shown} == {"far", "near"}

    answers = knock(cluster, "far", servers["node1"], far)
    assert answers.pop("its own credential") == "ready"
    assert set(answers.values()) == {"refused"}
    assert listening_ports(cluster, servers["node1"]) == {SERVER_PORT}

    cluster.restart_agent("node1")
    assert cluster.exec("far", "cuda-client", "alloc", "2049", check=False).stdout == too_much.stdout
    assert "cuda-client work" in cluster.exec("far", "ps").stdout
    assert cluster.logs("far").endswith("Test PASSED\n")

    cluster.kubectl("delete", "pod", "far", "--wait=false")
    eventually(lambda: list(cluster.pods()) == ["near"])
    assert [each["pod"] for card in cluster.cards() for each in card["tenants"]] == ["near"]


def test_another_tenant_is_refused_and_a_cut_link_or_a_lost_node_gives_an_error_and_an_event(cluster):
    # The controller sends the events, so its node is not the one to lose.
    controller = cluster.api.items("pods", SYSTEM, labelSelector=CONTROLLER)[0]["spec"]["nodeName"]
    nodes = {"cut": "node2", "lost": "node1"} if controller == "node2" else {"cut": "node1", "lost": "node2"}
    cluster.apply(
        *(remote_pod(name, annotations={"gpupool.io/models": MODELS[nodes[name]]}) for name in nodes)
    )
    for name in nodes:
        printed(cluster, name, "Test PASSED")
    eventually(lambda: links(cluster) == dict.fromkeys(nodes, "connected"))
    server = servers_of(cluster, "cut")[nodes["cut"]]
    assert set(knock(cluster, "lost", server, cluster.pods()["cut"]).values()) == {"refused"}

    with link_cut(cluster, "node3", server["status"]["podIP"]):
        with node_lost(cluster, nodes["lost"]):
            for name, node in nodes.items():
                printed(cluster, name, UNAVAILABLE)
                cluster.event(name, "RemoteCardsUnreachable", saying=node)
        eventually(lambda: links(cluster) == {"cut": "unreachable", "lost": "connected"})
    eventually(lambda: links(cluster) == dict.fromkeys(nodes, "connected"))
    for name in nodes:
        assert cluster.exec(name, "cuda-client", "vector-add").stdout == "Test PASSED\n"


def test_the_program_waits_for_its_cards_on_a_secondary_network_whose_interfaces_differ(cluster):
    cluster.apply(remote_pod("far", annotations={"gpupool.io/remote-network": "fabric"}))
    cluster.event("far", "RemoteServerFailed", saying="has no address on the network fabric")
    tenant = eventually(lambda: "podIP" in (found := cluster.pods()["far"])["status"] and found)
    (server,) = servers_of(cluster, "far").values()
    assert "waiting" in tenant["status"]["containerStatuses"][0]["state"]
    for each in (tenant, server):
        assert each["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "fabric"

    with link_cut(cluster, "node3", server["status"]["podIP"]):
        attach(cluster, tenant, "fabric", "net1", "10.201.0.1")
        attach(cluster, server, "fabric", "ib7", "10.201.0.2")
        printed(cluster, "far", "Test PASSED")
