"""The controller's memory, and its time to rebuild the ledger, on a large and busy cluster."""

import time
from itertools import chain

import msgspec

from benchmarks.scale import objects
from benchmarks.scale.audit import audit_grants
from benchmarks.scale.cluster import Cluster, Rig, running_cluster
from benchmarks.scale.objects import TENANT_NAMESPACE, Ask
from gpupool.errors import GpupoolError

# The card and the share of each pod on a node. No card stays empty, and one has room for a half.
TENANTS = ((0, 100), (1, 100), (2, 100), (3, 100), (4, 80), (5, 65), (6, 45), (7, 50), (5, 25), (6, 30))
NEWCOMERS = 20
# The controller may do more once it serves, such as working out prices.
AFTERMATH_S = 5


def restart(rig: Rig, nodes: int, pods: int, starts: int) -> None:
    if pods > nodes * len(TENANTS):
        raise GpupoolError(f"A node holds {len(TENANTS)} pods here. Give fewer --pods or more --nodes.")
    places = ((number % nodes, *TENANTS[number // nodes]) for number in range(pods))
    running = (
        objects.running_pod(f"pod-{number}", Ask(4 + number % 3, 32, percent), node, card)
        for number, (node, card, percent) in enumerate(places)
    )
    per_start = min(NEWCOMERS, nodes // starts)
    pending = [objects.pending_pod(f"new-{number}", Ask(4, 16, 50)) for number in range(per_start * starts)]
    with running_cluster(rig, nodes, chain(running, pending), gpupool=True) as cluster:
        size_kib = len(cluster.api("GET", objects.pod_path("pod-0"))) / 1024
        print(f"{pods} bound GPU pods of {size_kib:.1f} KiB each, on {nodes} nodes.\n")
        print(
            f"| until it serves, s | controller CPU, s | API server CPU, s | peak RSS, MiB |\n{'|---' * 4}|"
        )
        for start in range(starts):
            before = cluster.processes.cpu_s()
            serving_s = cluster.start_controller()
            cpu_s = cluster.processes.cpu_s_since(before)
            # A ledger that missed pods would put these on cards that are taken, and the audit would show it.
            for number in range(start * per_start, (start + 1) * per_start):
                _place(cluster, f"new-{number}", nodes)
            time.sleep(AFTERMATH_S)
            rss_mib = cluster.processes.memory_mib("controller", "VmHWM")
            used = f"{cpu_s['controller']:.1f} | {cpu_s['kube-apiserver']:.1f}"
            print(f"| {serving_s:.1f} | {used} | {rss_mib:.0f} |", flush=True)
            cluster.processes.stop("controller")
        if (bound := audit_grants(cluster)) != pods + len(pending):
            raise GpupoolError(f"only {bound} of {pods + len(pending)} pods are bound")
        print(f"\n{len(pending)} more pods were placed, and no card is overbooked.")


def _place(cluster: Cluster, name: str, nodes: int) -> None:
    """Makes kube-scheduler's two calls."""
    pod = msgspec.json.decode(cluster.api("GET", objects.pod_path(name)))
    answer = cluster.extender("filter", {"Pod": pod, "NodeNames": list(map(objects.node_name, range(nodes)))})
    if answer.get("NodeNames"):
        subject = {"PodName": name, "PodNamespace": TENANT_NAMESPACE, "PodUID": pod["metadata"]["uid"]}
        answer = cluster.extender("bind", subject | {"Node": answer["NodeNames"][0]})
        if not answer.get("Error"):
            return
    raise GpupoolError(f"{name} was not placed: {str(answer)[:500]}")
