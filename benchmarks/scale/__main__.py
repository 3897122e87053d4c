"""The controller at scale: `python -m benchmarks.scale MODE`. It needs root, and has its own network.

  throughput  pods bound each second, against the same kube-scheduler placing whole cards with no extender
  restart     the controller's peak memory, and the time until it serves, with many bound pods
  pending     filter calls, API writes and CPU while many pods wait on a full cluster
  churn       the controller's memory while many pods come and go

etcd, kube-apiserver and kube-scheduler are real, and the chart is installed. The nodes have 8 cards each,
and no kubelets. kube-scheduler has the chart's configuration, but for leader election and a higher QPS.
"""

import argparse
import shlex
import sys
from pathlib import Path

from benchmarks.scale import throughput
from benchmarks.scale.churn import churn
from benchmarks.scale.cluster import Rig
from benchmarks.scale.pending import pending
from benchmarks.scale.processes import isolate
from benchmarks.scale.restart import restart
from gpupool.errors import GpupoolError
from gpupool.sandbox.host import require_root
from gpupool.sandbox.supply.binaries import fetch_binaries

NODES_AND_PODS = {
    "throughput": (1000, 2000),
    "restart": (5000, 50_000),
    "pending": (1000, 1000),
    "churn": (10, 16_000),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=NODES_AND_PODS)
    parser.add_argument("--nodes", type=int)
    parser.add_argument("--pods", type=int)
    parser.add_argument("--runs", type=int, default=2, help="pairs for throughput, starts for restart")
    parser.add_argument("--side", choices=throughput.SIDES, help="run only this side of throughput")
    parser.add_argument("--sampling", type=int, help="percentageOfNodesToScore on both sides; 0 is adaptive")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a chart value")
    parser.add_argument("--profile", type=Path, help="write the controller's cProfile data to this file")
    parser.add_argument("--prefix", type=shlex.split, default=[], help="start the controller through this")
    parser.add_argument("--logs", type=Path, default=Path("build/scale-logs"), help="the last run's logs")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    require_root()
    binaries = fetch_binaries(print)
    options.logs.mkdir(parents=True, exist_ok=True)
    rig = Rig(binaries, options.logs, options.set, options.sampling, options.prefix, options.profile)
    usual_nodes, usual_pods = NODES_AND_PODS[options.mode]
    nodes, pods = options.nodes or usual_nodes, options.pods or usual_pods
    isolate(binaries)
    if options.mode == "throughput":
        throughput.compare(
            rig, nodes, pods, options.runs, (options.side,) if options.side else throughput.SIDES
        )
    elif options.mode == "restart":
        restart(rig, nodes, pods, options.runs)
    elif options.mode == "churn":
        churn(rig, nodes, pods)
    else:
        pending(rig, nodes, pods)


if __name__ == "__main__":
    try:
        main()
    except GpupoolError as error:
        sys.exit(str(error))
