"""How soon a standby binds a pod, for each way in which the leader can die.

Needs root: `python -m benchmarks.takeover [--rounds N] [FAULT...]`.
"""

import argparse
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from gpupool.sandbox import Sandbox
from gpupool.sandbox.cluster.waiting import NotYetError
from tests.cluster.controllers import GATE, controllers, leader, send_signal, settled, ungate
from tests.cluster.driving import SYSTEM, Cluster, memory, pod
from tests.support.waiting import eventually

Pod = dict[str, Any]
BOTH = ("controller", "kube-scheduler")
# The API server reaches Services through node1, and the cards are there, so no controller is.
VALUES = {"controller": {"replicas": 2, "nodeSelector": {"example.com/controllers": "true"}}}
PROBE_EVERY_S = 0.5


@contextmanager
def deleted(cluster: Cluster, victim: Pod) -> Iterator[None]:
    cluster.api.request("DELETE", f"/api/v1/namespaces/{SYSTEM}/pods/{victim['metadata']['name']}")
    yield


@contextmanager
def frozen(names: tuple[str, ...], cluster: Cluster, victim: Pod) -> Iterator[None]:
    for name in names:
        send_signal(cluster, victim, name, "SIGSTOP")
    yield
    for name in names:
        send_signal(cluster, victim, name, "SIGCONT", check=False)


@contextmanager
def crashing(names: tuple[str, ...], cluster: Cluster, victim: Pod) -> Iterator[None]:
    """Killed each time that the kubelet starts it again, which would otherwise end the outage."""
    over = threading.Event()
    # `ctr` lists a container before the API server hears of it.
    selector = (
        f'labels."io.kubernetes.pod.name"=={victim["metadata"]["name"]},labels."io.kubernetes.container.name"'
    )
    selectors = " ".join(f"'{selector}=={name}'" for name in names)
    script = f"for id in $(ctr -n k8s.io c ls -q {selectors}); do ctr -n k8s.io t kill -s KILL $id; done"
    kill = partial(cluster.run, "sh", "-c", script, node=victim["spec"]["nodeName"], check=False)

    def keep_killing() -> None:
        while not over.wait(0.3):
            kill()

    kill()
    killer = threading.Thread(target=keep_killing)
    killer.start()
    try:
        yield
    finally:
        over.set()
        killer.join()


@contextmanager
def cut_off(cluster: Cluster, victim: Pod) -> Iterator[None]:
    link = ("ip", "link", "set", victim["spec"]["nodeName"])
    cluster.run(*link, "down", node="control")
    yield
    cluster.run(*link, "up", node="control")


FAULTS: dict[str, Callable[[Cluster, Pod], AbstractContextManager[None]]] = {
    "pod-deleted": deleted,
    "both-crash": partial(crashing, BOTH),
    "both-frozen": partial(frozen, BOTH),
    "controller-crashes": partial(crashing, BOTH[:1]),
    "controller-frozen": partial(frozen, BOTH[:1]),
    "scheduler-crashes": partial(crashing, BOTH[1:]),
    "scheduler-frozen": partial(frozen, BOTH[1:]),
    "node-cut-off": cut_off,
}


class Admissions:
    """Dry runs of a new pod, started at a steady rate however long each takes."""

    def __init__(self, cluster: Cluster, manifest: Pod) -> None:
        self._ask = partial(
            cluster.api.request, "POST", f"/api/v1/namespaces/{cluster.namespace}/pods?dryRun=All", manifest
        )
        self._threads: list[threading.Thread] = []
        self.failed_at: list[float] = []

    def start_one(self, began: float) -> None:
        def ask(at_s: float) -> None:
            with suppress(NotYetError):
                self._ask()
                return
            self.failed_at.append(at_s)

        self._threads.append(threading.Thread(target=ask, args=(time.monotonic() - began,)))
        self._threads[-1].start()

    def summary(self) -> str:
        for thread in self._threads:
            thread.join()
        last = f" (last at {max(self.failed_at):.1f} s)" if self.failed_at else ""
        return f"{len(self.failed_at)} of {len(self._threads)}{last}"


def measure(cluster: Cluster, fault: str, name: str) -> str:
    victim = settled(cluster, 2)
    cluster.wait_for_webhook()
    cluster.apply(pod(name, memory(256), **GATE))
    gpu, cpu = Admissions(cluster, pod("probe", memory(256))), Admissions(cluster, pod("probe"))
    began = time.monotonic()
    with FAULTS[fault](cluster, victim):
        if fault == "pod-deleted":  # or the old leader could still bind it
            eventually(lambda: leader(cluster) != victim["metadata"]["name"])
        ungate(cluster, name)
        while "nodeName" not in cluster.pods()[name]["spec"]:
            assert time.monotonic() - began < 120, f"no pod was bound after {fault}"
            gpu.start_one(began)
            cpu.start_one(began)
            time.sleep(PROBE_EVERY_S)
        taken_s = time.monotonic() - began
        assert leader(cluster) != victim["metadata"]["name"]
        refused = f"new GPU pods refused: {gpu.summary()}; new CPU pods refused: {cpu.summary()}"
    # Its containers may be in a long backoff.
    cluster.kubectl("delete", "pod", victim["metadata"]["name"], "--ignore-not-found", namespace=SYSTEM)
    eventually(lambda: victim["metadata"]["name"] not in controllers(cluster))
    return f"{fault}: bound after {taken_s:.1f} s; {refused}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"of {', '.join(FAULTS)}; default: all")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.faults) - set(FAULTS):
        parser.error(f"no such fault: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory(prefix="gpupool-") as folder:
        sandbox, values = Sandbox(Path(folder, "sandbox")), Path(folder, "values.json")
        values.write_text(json.dumps(VALUES))
        sandbox.up(nodes=3, gpus=["T4", "none"], values=[values], install=False)
        try:
            cluster = Cluster(sandbox)
            cluster.kubectl("label", "node", "node2", "node3", "example.com/controllers=true")
            sandbox.reload()
            for number, fault in enumerate(list(options.faults or FAULTS) * options.rounds):
                print(measure(cluster, fault, f"pod-{number}"), flush=True)
        finally:
            sandbox.down()


if __name__ == "__main__":
    main()
