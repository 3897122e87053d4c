"""What must be true once the faults have stopped, and once the workloads have gone."""

from collections import Counter
from itertools import product

from tests.chaos.checks.facts import Ask, Finding
from tests.chaos.checks.overbooking import granted, needed

COMPUTE_FLOOR = 5  # the chart's computeFloorPercent
GANG_SIZE = "pod-group.scheduling.sigs.k8s.io/min-available"
SERVES = "gpupool.io/serves"
# A burst leaves connections to the API server that are kept for reuse.
SPARE = {"descriptors": 4, "connections": 30}


def is_live(pod):
    return (
        pod["status"]["phase"] not in ("Succeeded", "Failed") and "deletionTimestamp" not in pod["metadata"]
    )


def not_running(pods, replicas, looks, holding, instance_count):
    """`replicas` is by Deployment. `holding` has the (pod UID, container) that have filled their cards."""
    tenants = [pod for pod in pods if is_live(pod) and SERVES not in pod["metadata"]["labels"]]
    running = holding & {(each.pod_uid, each.name) for look in looks for each in look.containers}
    present, claims = Counter(pod["metadata"]["labels"]["workload"] for pod in tenants), granted(pods)
    for name in (name for name, wanted in replicas.items() if present[name] < wanted):
        yield Finding("stuck", name, f"has {present[name]} of {replicas[name]} pods")
    for pod in tenants:
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        if node := pod["spec"].get("nodeName"):
            if any((uid, each["name"]) not in running for each in pod["spec"]["containers"]):
                yield Finding("stuck", name, f"is bound to {node} and does not run: {describe(pod)}")
        elif _surely_fits(pod, present, looks, claims, instance_count):
            yield Finding("stuck", name, f"fits, and is not placed: {describe(pod)}")


def idle_servers(pods):
    live = {pod["metadata"]["uid"] for pod in pods if is_live(pod)}
    for pod in pods:
        if (tenant := pod["metadata"]["labels"].get(SERVES)) and tenant not in live:
            yield Finding("leaked", pod["metadata"]["name"], "is a server pod whose tenant has ended")


def leftovers(pods, look, tenant_folders):
    """For a node whose workloads have all been deleted."""
    for pod in (pod for pod in pods if pod["spec"].get("nodeName") == look.node):
        yield Finding("leaked", pod["metadata"]["name"], f"is still on {look.node}: {describe(pod)}")
    for container in (each for each in look.containers if each.minors):
        yield Finding("leaked", str(container), f"still has a card of {look.node}")
    for card in (card for card in look.cards if card.used_mib or card.processes):
        yield Finding("leaked", f"{look.node} card {card.index}", f"{card.used_mib} MiB are still in use")
    for name in tenant_folders:
        yield Finding("leaked", f"{look.node} {name}", "its tenant folder is still there")


def open_descriptors(before, after):
    """Both are samples of an empty pool. The standby may have become the leader, so roles are compared."""
    for sample, (figure, spare) in product(after, SPARE.items()):
        most = max(getattr(each, figure) for each in before if each.role == sample.role)
        if (count := getattr(sample, figure)) > most + spare:
            yield Finding("leaked", sample.name, f"has {count} {figure} open, and began with {most}")


def describe(pod):
    status = pod["status"]
    statuses = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    states = [state for each in statuses for state in each["state"].values()]
    said = [each for each in (*states, *status.get("conditions", ())) if "reason" in each]
    words = (f"{each['reason']} {each.get('message') or each.get('exitCode', '')}".strip() for each in said)
    return "; ".join([status["phase"], *dict.fromkeys(words)])


def _surely_fits(pod, present, looks, claims, instance_count):
    """Errs towards no: all containers on the same cards, a gang on one node, an elastic share reserved."""
    labels = pod["metadata"]["labels"]
    size = int(labels.get(GANG_SIZE, 1))
    asks = [
        Ask.of({variable["name"]: variable.get("value") for variable in each.get("env", ())})
        for each in pod["spec"]["containers"]
    ]
    cards = size * max(ask.cards for ask in asks)
    if present[labels["workload"]] < size:
        return False
    if asks[0].kind == "mig":
        return instance_count - sum(uuid.startswith("MIG-") for uuid in claims) >= cards

    def has_room(card):
        there = claims.get(card.uuid, [])
        if asks[0].kind == "whole" or any(each.whole for each in there):
            return not there
        mib = needed(there, "mib") + sum(ask.mib_on(card) + 1 for ask in asks)
        compute = needed(there, "compute") + sum(ask.compute for ask in asks) + COMPUTE_FLOOR
        return mib <= card.usable_mib and compute <= 100

    return any(
        sum(has_room(card) for card in look.cards if not card.has_instances) >= cards for look in looks
    )
