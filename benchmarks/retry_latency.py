"""How soon a refused pod is bound once room appears. Needs root: `python -m benchmarks.retry_latency`."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from gpupool.sandbox import Sandbox
from tests.cluster.driving import Cluster, memory, pod, stranger
from tests.support.waiting import eventually

ROUNDS = 20


def seconds_until_bound(cluster: Cluster, holder: str, waiter: str) -> float:
    """From the holder's end to the waiter's Binding, as one watch on the API server delivers them."""
    version = cluster.pods()[waiter]["metadata"]["resourceVersion"]
    path = f"/api/v1/namespaces/default/pods?watch=1&resourceVersion={version}"
    watch = cluster.sandbox.command(["kubectl", "get", "--raw", path])
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watcher:
        time.sleep(0.5)  # so that the watch is live, and events are not delivered in a batch
        delete = cluster.sandbox.command(["kubectl", "delete", "pod", holder, "--wait=false"])
        with subprocess.Popen(delete, stdout=subprocess.DEVNULL):
            freed_at = None
            for line in watcher.stdout or ():
                now, event = time.monotonic(), json.loads(line)
                name, ended = event["object"]["metadata"]["name"], event["object"]["status"]["phase"]
                if name == holder and (event["type"] == "DELETED" or ended in ("Succeeded", "Failed")):
                    freed_at = freed_at or now
                if name == waiter and event["object"]["spec"].get("nodeName") and freed_at:
                    watcher.terminate()
                    return now - freed_at
    raise RuntimeError("the watch ended early")


def seconds_after_stranger_leaves(cluster: Cluster, waiter: str) -> float:
    """Room that kube-scheduler cannot see. Timed from the signal, so it includes the agent's noticing."""
    script = "cuda-client alloc 12000 --hold 600 & read stop; kill $!"
    hold = cluster.sandbox.command(["kubectl", "exec", "-i", "stranger", "--", "sh", "-c", script])
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as holder:
        eventually(lambda: cluster.cards()[0]["unaccounted_mib"] > 12000)
        cluster.apply(pod(waiter, memory(10240)))
        cluster.event(waiter, "InsufficientMemory")
        wait = ["kubectl", "wait", f"pod/{waiter}", "--for=condition=PodScheduled"]
        with subprocess.Popen(cluster.sandbox.command(wait), stdout=subprocess.DEVNULL) as waiting:
            time.sleep(1)
            started = time.monotonic()
            holder.communicate(b"stop\n")
            waiting.wait()
            seconds = time.monotonic() - started
    cluster.kubectl("delete", "pod", waiter)
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="gpupool-") as folder:
        cluster = Cluster(Sandbox(Path(folder)))
        cluster.sandbox.up(nodes=1, gpus="T4")
        try:
            cluster.apply(pod("pod-0", memory(10240)))
            after_end = []
            for number in range(1, ROUNDS + 1):
                holder, waiter = f"pod-{number - 1}", f"pod-{number}"
                cluster.running(holder)
                cluster.apply(pod(waiter, memory(10240)))
                cluster.event(waiter, "InsufficientMemory")
                after_end.append(seconds_until_bound(cluster, holder, waiter))
            cluster.kubectl("delete", "pods", "--all")
            cluster.apply(stranger("stranger", "node1"))
            cluster.running("stranger")
            after_stranger = [seconds_after_stranger_leaves(cluster, f"late-{n}") for n in range(ROUNDS)]
        finally:
            cluster.sandbox.down()
    for title, times in (("a tenant ends", after_end), ("a process with no Grant ends", after_stranger)):
        print(f"{title}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s, of {ROUNDS}")


if __name__ == "__main__":
    main()
