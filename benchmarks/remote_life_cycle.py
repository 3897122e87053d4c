"""How soon remote cards are reached, freed, and reported lost. Needs root.

`python -m benchmarks.remote_life_cycle` uses the engine in GPUPOOL_REMOTE_ENGINE, or else the small one.
"""

import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from gpupool.sandbox import Sandbox
from tests.cluster.driving import Cluster
from tests.cluster.remote import link_cut, node_lost, printed, remote_pod, servers_of
from tests.remote.engines import real_engine, small_engine
from tests.support.waiting import eventually

ROUNDS = 2
LENDER, BORROWER = "node2", "node1"
Timings = dict[str, list[float]]


def start(cluster: Cluster, name: str, timings: Timings) -> None:
    tenant = remote_pod(name, node=BORROWER)
    tenant["spec"]["terminationGracePeriodSeconds"] = 30
    began = time.monotonic()
    cluster.api.request("POST", "/api/v1/namespaces/default/pods", tenant)
    printed(cluster, name, "Test PASSED")
    timings["created, to its first result"].append(time.monotonic() - began)


def delete(cluster: Cluster, name: str, timings: Timings) -> None:
    began = time.monotonic()
    cluster.api.request("DELETE", f"/api/v1/namespaces/default/pods/{name}")
    eventually(lambda: not cluster.pods())
    timings["deleted, to it and its server gone"].append(time.monotonic() - began)
    assert not any(card["tenants"] for card in cluster.cards())


def lose(
    cluster: Cluster, name: str, title: str, fault: AbstractContextManager[None], timings: Timings
) -> None:
    with fault:
        began = time.monotonic()
        printed(cluster, name, "CUDA_ERROR")
        timings[f"{title}, to the program's error"].append(time.monotonic() - began)
        cluster.event(name, "RemoteCardsUnreachable")
        timings[f"{title}, to the event"].append(time.monotonic() - began)
    eventually(lambda: all(each["ready"] for each in cluster.pods()[name]["status"]["initContainerStatuses"]))


def measure(cluster: Cluster) -> Timings:
    timings: Timings = defaultdict(list)
    faults: dict[str, Callable[[str], AbstractContextManager[None]]] = {
        "link cut": lambda name: link_cut(
            cluster, BORROWER, servers_of(cluster, name)[LENDER]["status"]["podIP"]
        ),
        "node lost": lambda _: node_lost(cluster, LENDER),
    }
    for number, (title, fault) in enumerate([*faults.items()] * ROUNDS):
        name = f"pod-{number}"
        start(cluster, name, timings)
        lose(cluster, name, title, fault(name), timings)
        cluster.exec(name, "sh", "-c", "cuda-client alloc 1024 --hold 600 > /tmp/held 2>&1 &")
        eventually(lambda name=name: "CUDA_SUCCESS" in cluster.exec(name, "cat", "/tmp/held").stdout)
        delete(cluster, name, timings)
    return timings


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="gpupool-") as folder:
        values = Path(folder, "values.json")
        values.write_text(json.dumps({"controller": {"nodeSelector": {"kubernetes.io/hostname": BORROWER}}}))
        cluster = Cluster(Sandbox(Path(folder)))
        cluster.sandbox.up(
            gpus=["none", "1xT4"], values=[values], remote_engine=real_engine() or small_engine()
        )
        try:
            timings = measure(cluster)
        finally:
            cluster.sandbox.down()
    for title, times in timings.items():
        print(f"{title}: median {statistics.median(times):.1f} s, worst {max(times):.1f} s, of {len(times)}")


if __name__ == "__main__":
    main()
