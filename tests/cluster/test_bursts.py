"""Many pods at once. An audit of the API server's own history checks that no card is ever overbooked."""

import json
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.cluster.driving import (
    CONTROLLER,
    SYSTEM,
    cards_in,
    container,
    grant_of,
    granted_cards,
    memory,
    pod,
)
from tests.support.waiting import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]
PODS = 40


def mixed_pods(**spec):
    """No two shares have one size, so a container with another's Grant shows."""
    pods = []
    for number in range(PODS):
        size_mib = 700 + 97 * number
        limits = [
            memory(size_mib),
            memory(size_mib) | {"gpupool.io/compute": 20},
            {"nvidia.com/gpu": 2, "nvidia.com/gpumem": size_mib},
            {"volcano.sh/vgpu-number": 1, "volcano.sh/vgpu-memory": size_mib},
        ][number % 4]
        containers = [container({"nvidia.com/gpu": 1} if number % 13 == 5 else limits)]
        if number % 10 == 0:
            containers.append(container(memory(size_mib + 1), "second"))
        pods.append(pod(f"pod-{number}", containers=containers, **spec))
    return pods


@contextmanager
def audited(cluster):
    capacity = {card["uuid"]: card["memory_mib"] for card in cluster.cards()}
    path = f"/api/v1/namespaces/{cluster.namespace}/pods"
    version = json.loads(cluster.kubectl("get", "--raw", path).stdout)["metadata"]["resourceVersion"]
    watch = cluster.sandbox.command(["kubectl", "get", "--raw", f"{path}?watch=1&resourceVersion={version}"])
    with tempfile.TemporaryFile("w+") as history, subprocess.Popen(watch, stdout=history) as watcher:
        try:
            yield
            assert watcher.poll() is None, "the watch ended early"
        finally:
            watcher.terminate()
            watcher.wait()
        history.seek(0)
        audit([json.loads(line) for line in history if line.endswith("\n")], capacity)


def audit(events, capacity):
    holders, ever = {}, 0
    for event in events:
        current, uid = event["object"], event["object"]["metadata"]["uid"]
        assert not current["status"].get("reason"), current["status"]
        if event["type"] == "DELETED" or current["status"]["phase"] in ("Succeeded", "Failed"):
            holders.pop(uid, None)
        elif current["spec"].get("nodeName"):
            ever += uid not in holders
            holders[uid] = grant_of(current)
        booked_mib, booked_percent = Counter(), Counter()
        for card in (
            card for grant in holders.values() for each in grant["containers"] for card in each["cards"]
        ):
            booked_mib[card["uuid"]] += card["memory_mib"]
            booked_percent[card["uuid"]] += card["compute_percent"] or 0
        assert all(booked_mib[uuid] <= capacity[uuid] and booked_percent[uuid] <= 100 for uuid in capacity)
    assert ever >= 2, "the audit saw nothing"


def assert_has_its_own_grant(cluster, running):
    for each in running["spec"]["containers"]:
        limits = each["resources"]["limits"]
        seen = cards_in(cluster.logs(running["metadata"]["name"], each["name"]))
        assert seen == granted_cards(running, each["name"])
        assert len(seen) == int(limits.get("gpupool.io/vgpu") or limits["nvidia.com/gpu"])
        if asked := next((limits[key] for key in limits if "mem" in key), None):
            assert set(seen.values()) == {int(asked.removesuffix("Mi"))}


def settled(cluster):
    """The running pods, once each of the others has been refused."""
    pods = cluster.pods().values()
    running = [each for each in pods if each["status"]["phase"] == "Running"]
    waiting = [
        each for each in pods if not each["spec"].get("nodeName") and "Unschedulable" in str(each["status"])
    ]
    return len(running) + len(waiting) == len(pods) and running


def run_in_waves(cluster):
    waves = []
    while cluster.pods():
        running = eventually(lambda: settled(cluster), timeout_s=200)
        for each in running:
            assert_has_its_own_grant(cluster, each)
        waves.append(len(running))
        cluster.kubectl("delete", "pod", "--wait=false", *(each["metadata"]["name"] for each in running))
        eventually(
            lambda: not any("deletionTimestamp" in each["metadata"] for each in cluster.pods().values())
        )
    assert sum(waves) == PODS
    assert len(waves) > 1, "some pods were meant to wait"


def test_forty_pods_at_once(cluster):
    with audited(cluster):
        cluster.apply(*mixed_pods())
        run_in_waves(cluster)


def test_forty_pods_with_the_controller_killed_in_mid_burst(cluster):
    # Gates make the burst go on while the webhook is away.
    cluster.apply(*mixed_pods(schedulingGates=[{"name": "example.com/burst"}]))
    names = list(cluster.pods())

    def release(some):
        cluster.kubectl("patch", "pod", *some, "--type=merge", "-p", '{"spec": {"schedulingGates": null}}')

    with audited(cluster):
        kill = cluster.killer(CONTROLLER, "gpupool controller")
        with ThreadPoolExecutor() as threads:
            burst = threads.map(release, [names[:10], names[10:20]])
            eventually(lambda: any(map(grant_of, cluster.pods().values())))
            kill()
            release(names[20:])
            list(burst)
        assert not all(map(grant_of, cluster.pods().values()))
        run_in_waves(cluster)
    (controller,) = cluster.pods("-l", CONTROLLER, namespace=SYSTEM).values()
    assert controller["status"]["containerStatuses"][0]["restartCount"] > 0


def test_a_pod_deleted_and_made_again_under_one_name(cluster):
    card = cluster.cards("node1")[0]["uuid"]
    with audited(cluster):
        for attempt in range(12):
            cluster.apply(pod("same", memory(9000 + attempt), card=card))
            # Some are deleted before the kubelet has seen them, and some while they run.
            if attempt % 4 == 3:
                assert_has_its_own_grant(cluster, cluster.running("same")["same"])
            cluster.kubectl("delete", "pod", "same", "--force", "--grace-period=0", "--wait=false")
    assert not cluster.get("events", "--field-selector=reason=UnexpectedAdmissionError")["items"]


@pytest.mark.parametrize("lent_mib", [0, 7000])
def test_a_successor_waits_for_the_memory_of_a_deleted_pod(cluster, lent_mib):
    card, mib = cluster.cards("node1")[0]["uuid"], 14000 - lent_mib

    def filling(name, **fields):
        # As PID 1 with no handler for SIGTERM, the shell keeps its child for the whole grace period.
        command = ["sh", "-c", f"cuda-client alloc {mib - 1000} --hold 3600; true"]
        containers = [container(memory(mib), command=command)]
        return pod(name, card=card, containers=containers, restartPolicy="Never", **fields)

    cluster.apply(filling("old", terminationGracePeriodSeconds=8))
    if lent_mib:
        cluster.apply(filling("neighbour", annotations={"gpupool.io/elastic": "true"}))
        assert "CUDA_SUCCESS" in cluster.logs("neighbour")
    assert "CUDA_SUCCESS" in cluster.logs("old")
    cluster.apply(filling("new"))
    cluster.kubectl("delete", "pod", "old", "--force", "--grace-period=0", "--wait=false")
    assert "CUDA_SUCCESS" in cluster.logs("new")
