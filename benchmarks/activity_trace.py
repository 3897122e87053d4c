"""Reads the GPU activity of Alibaba's cluster-trace-v2026-GenAI (github.com/alibaba/clusterdata).

The folder holds pod_gpu_duty_cycle_anon and pod_gpu_memory_used_bytes_anon, each as .csv or as .tar.gz.
"""

import csv
import io
import math
import tarfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gpupool.errors import GpupoolError
from gpupool.model.sizes import MIB

DUTY, MEMORY = "pod_gpu_duty_cycle_anon", "pod_gpu_memory_used_bytes_anon"
COLUMNS = ("container_ip", "timestamp_anon", "value")


class Sample(NamedTuple):
    """One interval in which a pod used its card."""

    at_s: float
    duty: float  # the part of the interval, above 0
    memory_mib: int


class Pod(NamedTuple):
    name: str
    arrives_s: float
    leaves_s: float
    # Its peak, rounded up to a GiB: the least that its owner could have asked for.
    share_mib: int
    busy: tuple[Sample, ...]


class Trace(NamedTuple):
    interval_s: float
    pods: tuple[Pod, ...]

    @property
    def length_s(self) -> float:
        return max(pod.leaves_s for pod in self.pods)

    def between(self, start_s: float, end_s: float) -> "Trace":
        """The same pods, idle at all other times."""
        pods = (
            pod._replace(busy=tuple(each for each in pod.busy if start_s <= each.at_s < end_s))
            for pod in self.pods
        )
        return Trace(self.interval_s, tuple(pods))


def read_trace(folder: Path) -> Trace:
    duties, memories = _series(folder, DUTY), _series(folder, MEMORY)
    times = sorted({time for series in duties.values() for time in series})
    if len(times) < 2:
        raise GpupoolError(f"{DUTY} in {folder} needs samples from at least two times.")
    interval_s, pods = min(later - earlier for earlier, later in pairwise(times)), []
    for name, duty in sorted(duties.items()):
        used_mib = {time: math.ceil(used / MIB) for time, used in memories.get(name, {}).items()}
        share_mib = 1024 * max(1, math.ceil(max(used_mib.values(), default=0) / 1024))
        busy = tuple(
            Sample(time - times[0], min(percent / 100, 1), used_mib.get(time, share_mib))
            for time, percent in sorted(duty.items())
            if percent > 0
        )
        pods.append(Pod(name, min(duty) - times[0], max(duty) - times[0] + interval_s, share_mib, busy))
    return Trace(interval_s, tuple(pods))


def _series(folder: Path, name: str) -> dict[str, dict[float, float]]:
    series: dict[str, dict[float, float]] = defaultdict(dict)
    try:
        for row in csv.DictReader(io.StringIO(_content(folder, name).decode("utf-8-sig"), newline="")):
            pod, time, value = (row[column] for column in COLUMNS)
            series[pod][float(time)] = float(value)
    except (OSError, EOFError, tarfile.TarError) as error:
        raise GpupoolError(f"cannot read {name}.csv or {name}.tar.gz in {folder}: {error}") from error
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise GpupoolError(
            f"{name} in {folder} needs the columns {', '.join(COLUMNS)}, the last two as numbers: {error}"
        ) from error
    return series


def _content(folder: Path, name: str) -> bytes:
    if (unpacked := folder / f"{name}.csv").exists():
        return unpacked.read_bytes()
    with tarfile.open(folder / f"{name}.tar.gz") as archive:
        member = archive.extractfile(f"{name}.csv")
        return member.read() if member else b""
