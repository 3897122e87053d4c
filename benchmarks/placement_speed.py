"""How long a decision takes, and a whole replay: `python -m benchmarks.placement_speed FOLDER`.

FOLDER holds the trace (see placement_trace.py). The large pool repeats its node list. Decisions are timed
up to 95% load, once with no list of nodes, and once with the names of those that have the CPU and RAM, as
kube-scheduler sends them: new strings each time, from a moving start.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from benchmarks import placement_trace as trace
from gpupool.model.request import Policy
from gpupool.scheduling.pricing.prices import solve_prices
from gpupool.simulation import arrivals, inputs, outputs
from gpupool.simulation.product import Product
from gpupool.simulation.trace import Capacity, Node, Pod

SEED = 42
TIMED_LOAD = 0.95


def time_decisions(nodes: Sequence[Node], pods: Sequence[Pod], policy: Policy, *, named: bool) -> str:
    product, random = Product(nodes, policy), np.random.RandomState(SEED)
    placer, ledger = product.placer, product.ledger
    names = np.array([node.name for node in nodes], object)
    positions = {node.name: position for position, node in enumerate(nodes)}
    cpu_milli, ram_mib = np.array([(node.host.cpu_milli, node.host.memory_mib) for node in nodes]).T.copy()
    decisions_s, pricings_s = [], []
    for pod in pods:
        request, host, offered = product.request(pod.shape), pod.shape.host, None
        if named:
            feasible = names[(cpu_milli >= host.cpu_milli) & (ram_mib >= host.memory_mib)]
            sent = msgspec.json.encode(np.roll(feasible, random.randint(len(nodes))).tolist())
            offered = msgspec.json.decode(sent)
        start = np.array([time.perf_counter(), time.thread_time()])
        placer.observe(request, host)
        grant = placer.place(request, host, offered)
        decisions_s.append((time.perf_counter(), time.thread_time()) - start)
        if grant:
            ledger.hold(pod.name, grant)
            ledger.hold_host(pod.name, grant.node, host)
            cpu_milli[positions[grant.node]] -= host.cpu_milli
            ram_mib[positions[grant.node]] -= host.memory_mib
        if placer.prices_due:
            start_s = time.process_time()
            placer.adopt(solve_prices(placer.survey()))
            pricings_s.append(time.process_time() - start_s)
    (median, cpu_median), (p99, cpu_p99) = 1000 * np.percentile(decisions_s, [50, 99], axis=0)
    pricing = f"{len(pricings_s)} of {1000 * np.mean(pricings_s):.0f} ms" if pricings_s else "none"
    times = f"{median:.3f} | {p99:.2f} | {cpu_median:.3f} | {cpu_p99:.2f}"
    return f"| {'by name' if named else 'none'} | {len(pods)} | {times} | {pricing} |"


def time_replay(folder: Path, nodes: Sequence[Node], pods: Sequence[Pod]) -> str:
    sequence = arrivals.resized(pods, Capacity.of(nodes), 1.3, SEED)
    with tempfile.TemporaryDirectory() as scratch:
        pods_file = Path(scratch, "pods.csv")
        pods_file.write_text(outputs.pods_csv(sequence, timed=False))
        files = [
            "--nodes",
            trace.nodes_file(folder),
            "--pods",
            pods_file,
            "--placements",
            f"{scratch}/out.csv",
        ]
        start_s = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "gpupool", "simulate", *files], check=True, stdout=subprocess.DEVNULL
        )
        wall_s = time.perf_counter() - start_s
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = used.ru_utime + used.ru_stime
    return (
        f"gpupool simulate, {len(sequence)} pods on {len(nodes)} nodes: {wall_s:.1f} s ({cpu_s:.1f} s of CPU)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--policy", type=Policy, choices=list(Policy), default=Policy.PRICED)
    parser.add_argument("--only", choices=["replay", "unnamed", "named"])
    options = parser.parse_args()
    nodes = inputs.read_nodes(trace.nodes_file(options.folder))
    pods = inputs.read_pods(trace.pods_file(options.folder, "default"))
    if options.only in (None, "replay"):
        print(time_replay(options.folder, nodes, pods), flush=True)
    if options.only == "replay":
        return

    large = [
        msgspec.structs.replace(nodes[i % len(nodes)], name=f"node-{i:05}") for i in range(options.nodes)
    ]
    sequence = arrivals.resized(pods, Capacity.of(large), TIMED_LOAD, SEED)
    print(f"\n{options.policy} on {options.nodes} nodes, ms for each decision\n")
    print(f"| list of nodes | pods | median | p99 | CPU median | CPU p99 | re-pricings |\n{'|---' * 7}|")
    for mode, named in (("unnamed", False), ("named", True)):
        if options.only in (None, mode):
            print(time_decisions(large, sequence, options.policy, named=named), flush=True)


if __name__ == "__main__":
    main()
