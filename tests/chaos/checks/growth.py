"""Whether a controller's or an agent's memory grows with the pods that pass through."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from tests.chaos.checks.facts import Finding

# A new process first loads code and fills its allocator's pools.
WARM_UP_PODS = 150
JUDGED_PODS = 300
TOLERATED_MIB = 3
# A run of this many pods must have judged a process of each role.
LONG_RUN_PODS = 1500


@dataclass(frozen=True)
class Sample:
    process: str  # its container's ID
    name: str
    role: str
    working: bool  # false for the standby
    pods: int  # that the run had started
    memory_mib: float
    descriptors: int
    connections: int = 0  # to the API server; they are not among the descriptors


@dataclass(frozen=True)
class Trend:
    name: str
    role: str
    pods: int
    first_mib: float
    last_mib: float


def trends(samples):
    """For each process that lived long enough: its medians over the first and last third of its work."""
    by_process = defaultdict(list)
    for sample in samples:
        by_process[sample.process].append(sample)
    for series in by_process.values():
        worked, points = -WARM_UP_PODS, []
        for before, sample in pairwise(series):
            worked += sample.working * (sample.pods - before.pods)
            if sample.working and worked >= 0:
                points.append((worked, sample.memory_mib))
        first = [mib for pods, mib in points if pods <= worked / 3]
        if worked >= JUDGED_PODS and first:
            last = median(mib for pods, mib in points if pods >= worked * 2 / 3)
            yield Trend(series[0].name, series[0].role, worked, round(median(first), 1), round(last, 1))


def growing(found, pods):
    for trend in found:
        if trend.last_mib - trend.first_mib > TOLERATED_MIB:
            detail = f"went from {trend.first_mib} to {trend.last_mib} MiB over {trend.pods} pods"
            yield Finding("growth", trend.name, detail)
    for role in {"agent", "controller"} - {trend.role for trend in found} if pods >= LONG_RUN_PODS else ():
        yield Finding("growth", role, "none lived long enough to be judged")
