"""The controller's memory while pods pass through a small pool: bound, refused, preempted and deleted."""

import random
from functools import partial

from benchmarks.scale import objects
from benchmarks.scale.audit import audit_grants, bound_gpu_pods
from benchmarks.scale.cluster import Cluster, Rig, running_cluster
from benchmarks.scale.objects import CARDS_PER_NODE, TENANT_NAMESPACE, Ask
from benchmarks.scale.throughput import PERCENTS

# More than fit.
PODS_FOR_EACH_CARD = 2
ROWS = 10


def churn(rig: Rig, nodes: int, pods: int) -> None:
    at_once, draw = nodes * CARDS_PER_NODE * PODS_FOR_EACH_CARD, random.Random(0)
    rounds = max(pods // at_once // ROWS, 1)
    print(f"Rounds of {at_once} pods and one preemptor on {nodes} nodes.\n")
    print(
        "| pods so far | of them bound | the controller's anonymous memory, MiB |\n|---|---|---|", flush=True
    )
    with running_cluster(rig, nodes, (), gpupool=True) as cluster:
        cluster.start_controller()
        cluster.start_scheduler()
        bound = 0
        for number in range(1, rounds * ROWS + 1):
            asks = [Ask(2, 8, draw.choice(PERCENTS)) for _ in range(at_once)]
            bound += _fill_and_empty(cluster, f"round-{number}", asks)
            if number % rounds == 0:
                memory_mib = cluster.processes.memory_mib("controller", "RssAnon")
                print(f"| {number * at_once} | {bound} | {memory_mib:.1f} |", flush=True)


def _fill_and_empty(cluster: Cluster, name: str, asks: list[Ask]) -> int:
    """Returns how many were bound."""
    wait_for, calls = partial(cluster.processes.wait_for, "controller"), cluster.filter_calls()
    # One by one: a transaction's pods share a resourceVersion, so a watch that resumes would skip some.
    for number, ask in enumerate(asks):
        cluster.store([objects.pending_pod(f"{name}-{number}", ask)])
    wait_for(lambda: cluster.filter_calls() >= calls + len(asks))
    urgent = objects.pending_pod(f"{name}-urgent", Ask(2, 8))
    cluster.store([urgent | {"spec": urgent["spec"] | {"priority": 1000}}])
    wait_for(
        lambda: any(pod.spec.priority or pod.metadata.deletion_timestamp for pod in bound_gpu_pods(cluster))
    )
    bound = audit_grants(cluster)
    cluster.api("DELETE", f"/api/v1/namespaces/{TENANT_NAMESPACE}/pods?gracePeriodSeconds=0")
    return bound
