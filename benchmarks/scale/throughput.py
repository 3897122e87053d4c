"""Pods bound each second, with gpupool and with kube-scheduler alone, in alternating runs."""

import random
import statistics
import time
from contextlib import closing
from typing import NamedTuple

from benchmarks.scale import objects
from benchmarks.scale.audit import BOUND_PODS, audit_grants, audit_whole_cards
from benchmarks.scale.cluster import Cluster, Rig, running_cluster
from gpupool.errors import GpupoolError

SIDES = ("plain", "gpupool")
PROCESSES = ("kube-scheduler", "kube-apiserver", "etcd", "controller")
PERCENTS = (10, 20, 25, 30, 45, 50, 65, 80, 100, 100, 100, 100)
IDLE_S, IDLE_CORES = 2, 0.1
HOSTS = ((2, 8), (4, 16), (8, 32), (8, 64))


class Measure(NamedTuple):
    pods_per_s: float
    cpu_ms_per_pod: dict[str, float]


def compare(rig: Rig, nodes: int, pods: int, pairs: int, sides: tuple[str, ...]) -> None:
    if not 2 <= pods <= nodes * objects.CARDS_PER_NODE:
        raise GpupoolError("Every pod must fit: give --pods from 2 to the number of cards.")
    print(f"{pods} pods on {nodes} nodes. CPU is in ms for each pod.\n")
    print(f"| side | pods/s | {' | '.join(PROCESSES)} | all |\n{'|---' * (len(PROCESSES) + 3)}|", flush=True)
    rates, costs = [], []
    for pair in range(pairs):
        # Each side goes first in turn, so that a drift in the machine's load favours neither.
        measures = {side: measure(rig, nodes, pods, side) for side in (sides[::-1] if pair % 2 else sides)}
        if len(measures) == len(SIDES):
            plain, ours = (measures[side] for side in SIDES)
            rates.append(ours.pods_per_s / plain.pods_per_s)
            costs.append(sum(ours.cpu_ms_per_pod.values()) / sum(plain.cpu_ms_per_pod.values()))
    for title, ratios in (("Pods bound each second", rates), ("CPU for each pod", costs)) if rates else ():
        each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"\n{title}, gpupool over plain: median {statistics.median(ratios):.2f} ({each})")


def measure(rig: Rig, nodes: int, count: int, side: str) -> Measure:
    """Both sides' pods ask for the same CPU and RAM. gpupool's ask for shares too; the others for a card."""
    ours, draw = side == "gpupool", random.Random(0)
    asks = [(draw.choice(HOSTS), draw.choice(PERCENTS)) for _ in range(count)]
    pods = (
        objects.pending_pod(f"pod-{number}", objects.Ask(*host, percent if ours else 100), admitted=ours)
        for number, (host, percent) in enumerate(asks)
    )
    with running_cluster(rig, nodes, pods, gpupool=ours) as cluster:
        if ours:
            cluster.start_controller()
            # Bring-up first writes to every node, which is no part of placing a pod.
            cluster.processes.wait_for("controller", lambda: _is_idle(cluster))
        result = _time_bindings(cluster, count)
        if (bound := (audit_grants if ours else audit_whole_cards)(cluster)) != count:
            raise GpupoolError(f"only {bound} of {count} pods are bound")
    cpu = result.cpu_ms_per_pod
    cells = " | ".join(f"{cpu[name]:.2f}" if name in cpu else "-" for name in PROCESSES)
    print(f"| {side} | {result.pods_per_s:.0f} | {cells} | {sum(cpu.values()):.2f} |", flush=True)
    return result


def _is_idle(cluster: Cluster) -> bool:
    before = cluster.processes.cpu_s()
    time.sleep(IDLE_S)
    return cluster.processes.cpu_s_since(before)["kube-apiserver"] < IDLE_S * IDLE_CORES


def _time_bindings(cluster: Cluster, count: int) -> Measure:
    """From the first Binding to the last. Protobuf events are counted unread, to load neither side."""
    with closing(cluster.connect()) as connection:
        protobuf = {"Accept": "application/vnd.kubernetes.protobuf;stream=watch"}
        connection.request("GET", f"{BOUND_PODS}&watch=1", headers=protobuf)
        events = connection.getresponse()

        def await_binding() -> None:
            try:
                length = events.read(4)
            except TimeoutError:
                length = b""
            if not length:
                cluster.processes.require_running()
                raise GpupoolError("pods are no longer being bound. Read the logs.")
            events.read(int.from_bytes(length))

        cluster.start_scheduler()
        await_binding()
        start_s, cpu_before = time.monotonic(), cluster.processes.cpu_s()
        for _ in range(count - 1):
            await_binding()
        wall_s, cpu_s = time.monotonic() - start_s, cluster.processes.cpu_s_since(cpu_before)
    return Measure((count - 1) / wall_s, {name: 1000 * used / (count - 1) for name, used in cpu_s.items()})
