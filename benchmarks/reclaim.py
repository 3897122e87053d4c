"""How soon an owner gets a lent guarantee back. Needs root: `python -m benchmarks.reclaim`."""

import statistics
import tempfile
import time
from pathlib import Path

from gpupool.sandbox import Sandbox
from tests.cluster.driving import Cluster, container, pod
from tests.cluster.teams import WHOLE, bound, create, delete, set_quota
from tests.support.waiting import eventually

ROUNDS = 6
GRACE_S = 3


def seconds_to_reclaim(owner: Cluster, borrower: Cluster) -> tuple[float, float]:
    """Until the owner's pod is bound, and until it runs. The borrower takes all of its grace period."""
    deaf = container(WHOLE, command=["sleep", "3600"])
    create(borrower, pod("borrower", containers=[deaf], terminationGracePeriodSeconds=GRACE_S))
    borrower.running("borrower")
    began = time.monotonic()
    create(owner, pod("owner", WHOLE))
    bound(owner, "owner")
    bound_s = time.monotonic() - began
    owner.running("owner")
    running_s = time.monotonic() - began
    delete(owner, "owner")
    eventually(lambda: not owner.pods())
    return bound_s, running_s


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="gpupool-") as folder:
        sandbox = Sandbox(Path(folder))
        sandbox.up(nodes=1, gpus="T4")
        try:
            owner = Cluster.in_new_namespace(sandbox)
            borrower = owner.neighbour()
            set_quota(owner, guarantee={"cards": 1})
            rounds = [seconds_to_reclaim(owner, borrower) for _ in range(ROUNDS)]
        finally:
            sandbox.down()
    for title, times in zip(("bound", "running"), zip(*rounds, strict=True), strict=True):
        beyond = [seconds - GRACE_S for seconds in times]
        median_s = statistics.median(beyond)
        print(f"{title}: median {median_s:.1f} s beyond the grace period, worst {max(beyond):.1f} s")


if __name__ == "__main__":
    main()
