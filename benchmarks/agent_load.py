"""The agent with 8 simulated cards and 80 tenants: its cost, and how soon it reports what is wrong.

Needs root and cgroup v1: `python -m benchmarks.agent_load [--elastic N] [FOLDER]`. A sandbox in FOLDER is
kept. With --elastic, N of the tenants are idle elastic ones, some of them parked.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gpupool.sandbox import Sandbox
from tests.cluster import strangers
from tests.cluster.driving import AGENT, SYSTEM, Cluster, container, memory, pod
from tests.support.waiting import eventually

CARDS, TENANTS = 8, 80
PARKING_VALUES = Path(__file__).parents[1] / "tests/cluster/values.yaml"
SETTLE_S = 12
MEASURE_S = 30
# More often than Prometheus would by default.
SCRAPE_EVERY_S = 5
SCRAPES = 50
SCRAPER = """
import json, sys, time, urllib.request
times = []
for _ in range(int(sys.argv[2])):
    started = time.perf_counter()
    page = urllib.request.urlopen(sys.argv[1]).read().decode()
    times.append(time.perf_counter() - started)
    time.sleep(float(sys.argv[3]))
print(json.dumps([times, page]))
"""


def start_tenants(cluster: Cluster, elastic_count: int) -> None:
    limits = memory(7000) | {"gpupool.io/compute": 10}
    command = ["cuda-client", "alloc", "1000", "--hold", "86400"]
    reserved = {"containers": [container(limits, command=command)]}
    resources = {"limits": limits | {"memory": "8Gi"}, "requests": {"memory": "32Mi"}}
    elastic = {
        "containers": [container({}, command=command, resources=resources)],
        "annotations": {"gpupool.io/elastic": "true"},
    }
    for card in range(CARDS if elastic_count else 0):  # or those that are parked would fill this machine
        for fault in ("checkpoint:sparse", "checkpoint:100000"):
            cluster.sandbox.inject_fault("node1", card, fault)
    kinds = [reserved] * (TENANTS - elastic_count) + [elastic] * elastic_count
    cluster.apply(*(pod(f"tenant-{number}", **kind) for number, kind in enumerate(kinds)))
    cluster.apply(*(strangers.stranger_pod(cause, "node1") for cause in strangers.POD_CAUSES))

    def all_hold_memory() -> bool:
        time.sleep(2)
        cards = json.loads(strangers.agent_page(cluster, "node1", "/usage"))["cards"]
        tenants = [each for card in cards for each in card["tenants"]]
        return sum(bool(each["memory_used_mib"]) or each["state"] == "parked" for each in tenants) == TENANTS

    eventually(all_hold_memory, timeout_s=600)
    time.sleep(SETTLE_S)  # each new container's device access is tried once


def measure_cost(cluster: Cluster) -> None:
    (agent,) = cluster.pods("-l", AGENT, namespace=SYSTEM).values()
    processes = cluster.run("ps", "-o", "pid,args", node="node1").stdout.splitlines()
    (pid,) = [line.split()[0] for line in processes if "gpupool agent" in line]

    def cpu_s() -> float:
        """With that of its children."""
        fields = cluster.run("cat", f"/proc/{pid}/stat", node="node1").stdout.rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def scrape(count: int, pause_s: float) -> tuple[list[float], str]:
        url = f"http://{agent['status']['podIP']}:9400/metrics"
        return json.loads(cluster.run(sys.executable, "-c", SCRAPER, url, str(count), str(pause_s)).stdout)

    before_s, started = cpu_s(), time.monotonic()
    scrape(MEASURE_S // SCRAPE_EVERY_S, SCRAPE_EVERY_S)
    print(f"CPU: {(cpu_s() - before_s) / (time.monotonic() - started):.2%} of a core")
    before_s = cpu_s()
    times_s, page = scrape(SCRAPES, 0.02)
    print(f"CPU for each scrape: {(cpu_s() - before_s) / SCRAPES * 1000:.1f} ms")
    median_ms, worst_ms = statistics.median(times_s) * 1000, max(times_s) * 1000
    series = sum(not line.startswith("#") for line in page.splitlines())
    print(f"scrape of {series} series: median {median_ms:.1f} ms, worst {worst_ms:.1f} ms")
    status = cluster.run("cat", f"/proc/{pid}/status", node="node1").stdout
    peak_mib, now_mib = (int(kib) / 1024 for kib in re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status))
    print(f"resident memory: {now_mib:.0f} MiB, at most {peak_mib:.0f} MiB")


def seconds_until(condition: Callable[[], object]) -> float:
    started = time.monotonic()
    eventually(condition)
    return time.monotonic() - started


def measure_reports(cluster: Cluster) -> None:
    def gpu_node() -> str:
        return json.dumps(cluster.get("gpunode", "node1")["status"])

    pods = cluster.pods()
    for card, cause in enumerate(("host-process", "docker-container", *strangers.POD_CAUSES)):
        if cause.endswith("-variable"):
            strangers.open_cards_as_the_hook_does(cluster, pods[cause])
        with strangers.holding(cluster, cause, "node1", card):
            seconds = seconds_until(lambda: f'"cause": "{cause}"' in gpu_node())  # noqa: B023
        print(f"{cause} is in the GpuNode after {seconds:.1f} s")
    rule = f"cd {strangers.cgroup_of(pods['tenant-0'], 'devices')}; echo 'c 120:255 rw' > devices."
    cluster.run("sh", "-ec", f"{rule}deny", node="node1")
    print(f"lost access is there after {seconds_until(lambda: 'container-lost-card' in gpu_node()):.1f} s")
    cluster.run("sh", "-ec", f"{rule}allow", node="node1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elastic", type=int, default=0, metavar="N")
    parser.add_argument("folder", nargs="?")
    arguments = parser.parse_args()
    kept = arguments.folder
    with tempfile.TemporaryDirectory(prefix="gpupool-") as scratch:
        cluster = Cluster(Sandbox(Path(kept or scratch)))
        cluster.sandbox.up(
            nodes=1, gpus=f"{CARDS}xH100", values=[PARKING_VALUES] if arguments.elastic else []
        )
        try:
            start_tenants(cluster, arguments.elastic)
            measure_cost(cluster)
            measure_reports(cluster)
        finally:
            if not kept:
                cluster.sandbox.down()


if __name__ == "__main__":
    main()
