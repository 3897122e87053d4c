import pytest

from gpupool.doctor.catalogue import conclude
from gpupool.doctor.facts import Cluster, ClusterNode, ClusterPod, RemoteLeg, RemoteTenant
from gpupool.doctor.rules.cluster import judge_cluster
from gpupool.doctor.text_report import render

SOCKETS = ("/var/lib/kubelet/device-plugins",)
NVIDIA = ("nvcr.io/nvidia/k8s-device-plugin:v0.17.3",)
NO_AGENT_YET = {"agent_version": "", "agent_alive": False, "not_ready": "its agent has not reported yet"}


def node(name="a", resources=None, **fields):
    resources = {"nvidia.com/gpu": "4", "hugepages-2Mi": "0"} | (resources or {})
    return ClusterNode(name, resources, resources, **{"agent_version": "0.2.0", "agent_alive": True} | fields)


def scheduler(tag):
    return ClusterPod("s/c", "a", (f"registry.example:5000/kube-scheduler:{tag}",), (), "controller")


def judged(nodes=None, pods=(), **fields):
    cluster = Cluster(tuple(nodes or [node()]), tuple(pods), "v1.33.4-eks-2d5f260", "0.2.0", **fields)
    return conclude(judge_cluster(cluster))


CLUSTERS = [
    ({}, ""),
    ({"pods": [ClusterPod("k/plugin-x", "a", NVIDIA, SOCKETS)]}, "second-device-plugin"),
    ({"pods": [ClusterPod("k/hami-device-plugin-x", "a", ("mirror/x",), SOCKETS)]}, "second-device-plugin"),
    ({"pods": [ClusterPod("k/plugin-x", "a node without gpupool", NVIDIA, SOCKETS)]}, ""),
    ({"pods": [ClusterPod("k/gpu-feature-discovery-x", "a", NVIDIA, ("/sys",))]}, ""),
    ({"pods": [ClusterPod("k/rdma-shared-dp-x", "a", ("nvcr.io/nvidia/k8s-rdma",), SOCKETS)]}, ""),
    ({"nodes": [node(resources={"aliyun.com/gpu-mem": "0"})]}, "stale-resource-capacity"),
    ({"nodes": [node(resources={"aliyun.com/gpu-mem": "60", "nvidia.com/gpu": "0"})]}, ""),
    ({"nodes": [node(), node("b", agent_version="0.1.0")]}, "version-skew"),
    ({"nodes": [node(agent_version="")]}, "version-skew"),
    ({"pods": [scheduler("v1.32.9")]}, ""),
    ({"pods": [scheduler("v1.31.9")]}, "version-skew"),
    ({"pods": [scheduler("v1.34.0")]}, "version-skew"),
    ({"nodes": [node(agent_alive=False)]}, "agent-not-serving"),
    ({"nodes": [node(agent_alive=None, not_ready="no NVML")]}, "agent-not-serving"),
    ({"nodes": [node(**NO_AGENT_YET, stage="Driver", stage_failed=True)]}, "node-bring-up-failed"),
    ({"nodes": [node(**NO_AGENT_YET, stage="Driver")]}, "node-coming-up"),
    ({"nodes": [node(**NO_AGENT_YET, stage="Agent", stage_failed=True)]}, "agent-not-serving"),
    ({"nodes": [node(unhealthy_cards=("card 0: Xid 79",))]}, "card-out-of-service"),
    ({"nodes": [node(cordoned_cards=("card 0",))]}, "cards-cordoned"),
    ({"webhook_failure": "connection refused"}, "webhook-unreachable"),
    ({"remote_tenants": [RemoteTenant("t/p", "c", (RemoteLeg("a", 1),), True)]}, "remote-cards-in-use"),
    ({"remote_tenants": [RemoteTenant("t/p", "c", (RemoteLeg("a", 1),), False)]}, "remote-cards-unreachable"),
]


@pytest.mark.parametrize(("cluster", "expected"), CLUSTERS)
def test_what_only_the_cluster_shows(cluster, expected):
    assert [each.id for each in judged(**cluster)] == expected.split()


def test_one_fault_on_many_nodes_is_told_once():
    text = render(judged([node(f"n{number}", agent_alive=False) for number in range(30)]), "the cluster", 100)
    assert text.count("Fix") == 1
    assert "n29" in text
    assert "30 errors in the cluster: agent-not-serving." in text
