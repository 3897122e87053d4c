"""Reads and changes the GpuPool and its nodes."""

import json

from gpupool.kube.gpu_nodes import GPU_NODES
from gpupool.kube.gpu_pools import GPU_POOLS
from tests.cluster.driving import SYSTEM
from tests.support.waiting import eventually

BARE = ("node1", "node2")
ONE_NODE_S = 300
DAEMON_SETS = f"/apis/apps/v1/namespaces/{SYSTEM}/daemonsets"


def pool_status(cluster):
    pool = cluster.api.get(f"{GPU_POOLS}/default")
    status = pool.get("status", {})
    return status if status.get("observedGeneration") == pool["metadata"]["generation"] else {}


def wait_for_state(cluster, state):
    return eventually(lambda: (status := pool_status(cluster)).get("state") == state and status, ONE_NODE_S)


def change_pool(cluster, spec):
    cluster.kubectl("patch", "gpupools", "default", "--type=merge", "-p", json.dumps({"spec": spec}))


def node_status(cluster, node):
    return cluster.api.get(f"{GPU_NODES}/{node}")["status"]


def labels_of(cluster):
    nodes = cluster.api.get("/api/v1/nodes")["items"]
    return {each["metadata"]["name"]: each["metadata"]["labels"] for each in nodes}


def own_pods(cluster, component, node=None):
    pods = cluster.api.items("pods", SYSTEM, labelSelector=f"app.kubernetes.io/component={component}")
    return [each for each in pods if node in (None, each["spec"].get("nodeName"))]


def controller_metrics(cluster):
    (name,) = (each["metadata"]["name"] for each in own_pods(cluster, "controller"))
    return cluster.api.request("GET", f"/api/v1/namespaces/{SYSTEM}/pods/{name}:9401/proxy/metrics").decode()
