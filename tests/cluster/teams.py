"""Objects and records for the tests of quota, preemption and gangs."""

import json
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.driving import pod
from tests.support.waiting import eventually

WHOLE = {"nvidia.com/gpu": 1}
PRIORITIES = {"test-low": 10, "test-high": 1000}
QUOTAS = "/apis/gpupool.io/v1alpha1/namespaces/{}/gpuquotas"


def on_a10(name, limits, priority=None, *, labels=None, annotations=None, **spec):
    """A pod for the node with two cards."""
    annotations = {"gpupool.io/models": "A10"} | (annotations or {})
    made = pod(name, limits, annotations=annotations, priorityClassName=priority, **spec)
    made["metadata"]["labels"] = labels or {}
    return made


def quota(name="gpus", **spec):
    return {"apiVersion": "gpupool.io/v1alpha1", "kind": "GpuQuota", "metadata": {"name": name}, "spec": spec}


def set_quota(cluster, name="gpus", **spec):
    """Returns once the controller has seen it."""
    cluster.api.request("POST", QUOTAS.format(cluster.namespace), quota(name, **spec))
    eventually(lambda: quota_status(cluster, name))


def quota_status(cluster, name="gpus"):
    return cluster.api.get(f"{QUOTAS.format(cluster.namespace)}/{name}").get("status")


def create(cluster, *pods):
    for each in pods:
        cluster.api.request("POST", f"/api/v1/namespaces/{cluster.namespace}/pods", each)


def delete(cluster, *names):
    for name in names:
        cluster.api.request("DELETE", f"/api/v1/namespaces/{cluster.namespace}/pods/{name}")


def staying(cluster):
    """The names of the pods that have a node and are not being deleted."""
    return {
        name
        for name, each in cluster.pods().items()
        if each["spec"].get("nodeName") and "deletionTimestamp" not in each["metadata"]
    }


def bound(cluster, *names):
    eventually(lambda: set(names) <= staying(cluster))


def add_priority_classes(cluster):
    classes = [{"metadata": {"name": name}, "value": value} for name, value in PRIORITIES.items()]
    classes.append({"metadata": {"name": "test-patient"}, "value": 1000, "preemptionPolicy": "Never"})
    path = "/apis/scheduling.k8s.io/v1/priorityclasses"
    present = {each["metadata"]["name"] for each in cluster.api.get(path)["items"]}
    for each in classes:
        if each["metadata"]["name"] not in present:
            cluster.api.request("POST", path, each)


def _catch_up(cluster, history, began_at):
    """The watch lags behind the reads that a test waits on."""
    pods = (each for namespace in cluster.namespaces for each in cluster.api.items("pods", namespace))
    newest = max((int(each["metadata"]["resourceVersion"]) for each in pods), default=0)
    # Opened anew, since the watcher shares the file's position.
    written = Path(f"/proc/self/fd/{history.fileno()}")
    if newest > int(began_at):
        eventually(lambda: re.search(f'"resourceVersion":"{newest}".*\n', written.read_text()))


@contextmanager
def recorded(cluster):
    """Gives a list that afterwards has, for each change to a pod of the test, the pods then bound."""
    version = cluster.api.get("/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
    watch = cluster.sandbox.command(
        ["kubectl", "get", "--raw", f"/api/v1/pods?watch=1&resourceVersion={version}"]
    )
    moments, present = [], {}
    with tempfile.TemporaryFile("w+") as history, subprocess.Popen(watch, stdout=history) as watcher:
        try:
            yield moments
            _catch_up(cluster, history, version)
            assert watcher.poll() is None, "the watch ended early"
        finally:
            watcher.terminate()
            watcher.wait()
        history.seek(0)
        events = [json.loads(line) for line in history if line.endswith("\n")]
    for event in events:
        current = event["object"]
        if current["metadata"]["namespace"] in cluster.namespaces and current["spec"].get("nodeName"):
            present[current["metadata"]["uid"]] = current
            if event["type"] == "DELETED" or current["status"]["phase"] in ("Succeeded", "Failed"):
                del present[current["metadata"]["uid"]]
            moments.append(list(present.values()))
    assert moments, "the watch saw nothing"
