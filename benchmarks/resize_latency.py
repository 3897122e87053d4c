"""How soon a container sees its new size. Needs root: `python -m benchmarks.resize_latency`."""

import statistics
import tempfile
import time
from pathlib import Path

from gpupool.sandbox import Sandbox
from tests.cluster.driving import Cluster, memory
from tests.cluster.test_resize import GPUPOOL, follower, resize, sizes_seen
from tests.support.waiting import eventually

ROUNDS = 10


def seconds_until_seen(cluster: Cluster, memory_mib: int, by_command: bool) -> float:
    """Until cuMemGetInfo reports the new total to a process that was already running."""
    started = time.time()
    if by_command:
        cluster.run(*GPUPOOL, "resize", "p", "--memory", f"{memory_mib}Mi")
    else:
        resize(cluster, memory=f"{memory_mib}Mi")
    eventually(lambda: sizes_seen(cluster)[-1] == memory_mib)
    return float(cluster.logs("p").split()[-1]) - started


def measure(cluster: Cluster) -> None:
    cluster.apply(follower("p", memory(2048)))
    cluster.running("p")
    for start, by_command in (("the command's start", True), ("the GpuResize", False)):
        rounds = [
            [seconds_until_seen(cluster, mib, by_command) for mib in (8192, 2048)] for _ in range(ROUNDS)
        ]
        for direction, times in zip(("grow", "shrink"), zip(*rounds, strict=True), strict=True):
            figures = f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s, of {ROUNDS}"
            print(f"{direction}, from {start}: {figures}")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="gpupool-") as folder:
        sandbox = Sandbox(Path(folder))
        sandbox.up(nodes=1, gpus="T4")
        try:
            measure(Cluster(sandbox))
        finally:
            sandbox.down()


if __name__ == "__main__":
    main()
