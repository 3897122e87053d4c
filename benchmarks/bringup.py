"""Time for one pass of the reconciler over a cluster at rest: `python -m benchmarks.bringup`."""

import dataclasses
import statistics
import time

from gpupool.bringup.acting.node_writes import gpu_node_status, node_patch
from gpupool.bringup.planning.plan import make_plan
from gpupool.bringup.state.snapshot import Snapshot
from gpupool.model.pool import PoolSpec
from tests.reconciler.world import Machine, World

NODES, PASSES = 1000, 20


def main() -> None:
    world = World(*(Machine(f"node{number}") for number in range(NODES)))
    ready = world.settle().ready_nodes
    views = [each.view() for each in world.machines.values()]
    taken_ms, writes = [], 0
    for _ in range(PASSES):
        began = time.process_time()
        fresh = [dataclasses.replace(view) for view in views]
        plan = make_plan(Snapshot(world.now, PoolSpec(), fresh, daemon_sets=frozenset(world.images)))
        writes += sum(bool(node_patch(each) or gpu_node_status(each, world.now)) for each in plan.verdicts)
        taken_ms.append((time.process_time() - began) * 1000)
    print(
        f"{ready} of {NODES} nodes ready: {statistics.median(taken_ms):.0f} ms of CPU a pass, {writes} writes"
    )


if __name__ == "__main__":
    main()
