"""Pods with remote cards, and faults of the network between them and their servers."""

import json
from contextlib import contextmanager

from tests.cluster.driving import container, memory, on_node, pod
from tests.support.waiting import eventually

# Its first act is a CUDA call. It stays after a failure, as a notebook would.
WORK_AND_STAY = ["sh", "-c", "trap 'exit 0' TERM; cuda-client work & sleep 3600 & wait"]


def remote_pod(name, node="node3", cards=1, annotations=None, command=WORK_AND_STAY, **fields):
    return pod(
        name,
        annotations={"gpupool.io/remote": "true"} | (annotations or {}),
        containers=[container(memory(2048) | {"gpupool.io/vgpu": cards}, command=command, **fields)],
        **on_node(node),
        restartPolicy="Never",
    )


def servers_of(cluster, name):
    """By node."""
    uid = cluster.pods()[name]["metadata"]["uid"]
    found = cluster.api.items("pods", cluster.namespace, labelSelector=f"gpupool.io/serves={uid}")
    return {each["spec"]["nodeName"]: each for each in found}


def printed(cluster, name, text):
    return eventually(lambda: text in (output := cluster.logs(name)) and output)


def links(cluster):
    tenants = (tenant for card in cluster.cards() for tenant in card["tenants"])
    return {each["pod"]: each["remote"]["link"] for each in tenants if each.get("remote")}


@contextmanager
def link_cut(cluster, node, address):
    """That node silently drops all that it would send there."""
    cluster.run("ip", "route", "add", "blackhole", address, node=node)
    try:
        yield
    finally:
        cluster.run("ip", "route", "del", "blackhole", address, node=node)


@contextmanager
def node_lost(cluster, node):
    cluster.run("ip", "link", "set", node, "nomaster", node="control")
    try:
        yield
    finally:
        cluster.run("ip", "link", "set", node, "master", "bridge0", node="control")


def attach(cluster, placed, network, interface, address):
    """Gives a pod a macvlan interface, and records it as Multus does."""
    script = f"""for each in $(ls /run/netns); do
        ip -n $each address | grep -q 'inet {placed["status"]["podIP"]}/' || continue
        ip link add {interface} link eth0 netns $each type macvlan mode bridge
        ip -n $each address add {address}/24 dev {interface}
        ip -n $each link set {interface} up
    done"""
    cluster.run("sh", "-ec", script, node=placed["spec"]["nodeName"])
    status = json.dumps(
        [{"name": f"{cluster.namespace}/{network}", "interface": interface, "ips": [address]}]
    )
    cluster.kubectl(
        "annotate", "pod", placed["metadata"]["name"], f"k8s.v1.cni.cncf.io/network-status={status}"
    )
