"""Reads the bound pods back from the API server, and adds up their Grants without gpupool's ledger."""

import json
from collections import Counter
from collections.abc import Iterator
from urllib.parse import quote

import msgspec

from benchmarks.scale import objects
from benchmarks.scale.cluster import Cluster
from gpupool.errors import GpupoolError
from gpupool.kube.objects import ObjectList
from gpupool.kube.pods import Pod
from gpupool.model.names import GRANT_ANNOTATION

# The tenants' only: bring-up puts pods of its own on the nodes.
BOUND_PODS = f"/api/v1/namespaces/{objects.TENANT_NAMESPACE}/pods?fieldSelector=spec.nodeName!%3D"


def bound_gpu_pods(cluster: Cluster) -> Iterator[Pod]:
    page = ""
    while True:
        listed = cluster.api("GET", f"{BOUND_PODS}&limit=5000&continue={quote(page)}")
        pods = msgspec.json.decode(listed, type=ObjectList[Pod])
        yield from (pod for pod in pods.items or () if pod.asks_for_cards)
        if not (page := pods.metadata.next_page):
            return


def audit_grants(cluster: Cluster) -> int:
    """Returns the number of bound GPU pods. A whole card's Grant has all its memory, so sums cover it too."""
    memory_mib, compute_percent, count = Counter[str](), Counter[str](), 0
    for pod in bound_gpu_pods(cluster):
        count += 1
        grant = json.loads(pod.metadata.annotations.get(GRANT_ANNOTATION, "{}"))
        shares = [share for container in grant.get("containers", ()) for share in container["cards"]]
        node = int(pod.spec.node_name.rpartition("-")[2])
        own_cards = {objects.card_uuid(node, index) for index in range(objects.CARDS_PER_NODE)}
        if not shares or any(share["uuid"] not in own_cards for share in shares):
            raise GpupoolError(f"{pod.full_name} is on {pod.spec.node_name} without a card there: {grant}")
        for share in shares:
            memory_mib[share["uuid"]] += share["memory_mib"]
            compute_percent[share["uuid"]] += share["compute_percent"]
    for card, booked_mib in memory_mib.items():
        if booked_mib > objects.CARD_MIB or compute_percent[card] > 100:
            raise GpupoolError(f"{card} is overbooked: {booked_mib} MiB and {compute_percent[card]}% compute")
    return count


def audit_whole_cards(cluster: Cluster) -> int:
    """The same for pods of one card each that kube-scheduler placed alone."""
    pods = Counter(pod.spec.node_name for pod in bound_gpu_pods(cluster))
    if crowded := [node for node, count in pods.items() if count > objects.CARDS_PER_NODE]:
        raise GpupoolError(f"{crowded[0]} has more pods than cards")
    return pods.total()
