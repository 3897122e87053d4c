"""Whose each GPU process is. One pass serves the scheduler's figures, the watchdog and the metrics."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpupool.agent.accounting.causes import Stranger, stranger_in_pod, stranger_outside_pods
from gpupool.agent.containers.pods import LocalPod
from gpupool.agent.containers.processes import PROC, Origin, Traits, origin_of, traits_of
from gpupool.agent.containers.tenants import Key, Tenant
from gpupool.agent.hardware.nvml import Reading
from gpupool.model.card import Cause

# A process is seldom moved to another cgroup, and NVML drops a PID long before it is used again.
TRACE_AGAIN_S = 10


@dataclass(frozen=True, slots=True)
class Holder:
    """One process on one card. With neither `tenant` nor `stranger`, it is not known whose."""

    pid: int
    memory_mib: int | None
    pod_uid: str | None = None
    tenant: Key | None = None  # the served container that it is in, whichever cards that was granted
    stranger: Stranger | None = None  # set if it has no Grant on this card


Holders = Mapping[str, Sequence[Holder]]  # by the card's UUID


@dataclass
class _Process:
    pid: int
    origin: Origin
    traced_at: float
    traits: Traits | None = None  # read only of strangers
    outside_pods: dict[bool, Stranger] = field(default_factory=dict)  # by whether it only draws
    # By card: the last answer, after the pod and its served containers as they were then.
    judged: dict[str, tuple[LocalPod, Sequence[Tenant], Holder]] = field(default_factory=dict)


class Census:
    def __init__(
        self, host_root: Path, proc: Path = PROC, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._host_root, self._proc, self._clock = host_root, proc, clock
        self._processes: dict[int, _Process] = {}

    def take(
        self, readings: Mapping[str, Reading], pods: Mapping[str, LocalPod], tenants: Sequence[Tenant]
    ) -> Holders:
        """May block on /proc."""
        self._trace({pid for reading in readings.values() for pid in reading.memory_by_pid})
        served: dict[str, list[Tenant]] = {}
        for tenant in tenants:
            served.setdefault(tenant.uid, []).append(tenant)

        def holder(uuid: str, pid: int, mib: int | None) -> Holder:
            if (process := self._processes.get(pid)) is None:
                return Holder(pid, mib)
            if (uid := process.origin.pod_uid) is None:
                return Holder(pid, mib, stranger=self._outside_pods(process, readings[uuid]))
            if uid not in pods:
                return Holder(pid, mib, uid, stranger=_departed(uid, served.get(uid, ())))
            pod, own, last = pods[uid], served.get(uid, ()), process.judged.get(uuid)
            if last is None or last[0] is not pod or last[1] != own or last[2].memory_mib != mib:
                last = pod, own, Holder(pid, mib, uid, *self._in_pod(process, uuid, pod, own))
                process.judged[uuid] = last
            return last[2]

        return {
            uuid: [holder(uuid, pid, mib) for pid, mib in reading.memory_by_pid.items()]
            for uuid, reading in readings.items()
        }

    def _trace(self, pids: set[int]) -> None:
        now, known, self._processes = self._clock(), self._processes, {}
        for pid in pids:
            process = known.get(pid)
            if process is None or now - process.traced_at >= TRACE_AGAIN_S:
                origin = origin_of(pid, self._proc)
                # One that is ending stays its owner's for as long as it holds memory.
                if process and origin in (None, process.origin):
                    process.traced_at = now
                elif origin:
                    process = _Process(pid, origin, now)
            if process:
                self._processes[pid] = process

    def _in_pod(
        self, process: _Process, uuid: str, pod: LocalPod, served: Sequence[Tenant]
    ) -> tuple[Key | None, Stranger | None]:
        containers = pod.containers_with_id(process.origin.container_id)
        names = [each.name for each in containers]
        possible = [tenant for tenant in served if tenant.grant.container in names]
        key = possible[0].key if len(possible) == len(containers) == 1 else None
        if any(share.uuid == uuid for tenant in possible for share in tenant.grant.cards):
            return key, None
        return key, stranger_in_pod(pod, containers, self._traits(process))

    def _outside_pods(self, process: _Process, reading: Reading) -> Stranger:
        if (draws := process.pid in reading.drawing_pids) not in process.outside_pods:
            process.outside_pods[draws] = stranger_outside_pods(
                process.origin, self._traits(process), self._host_root, draws=draws
            )
        return process.outside_pods[draws]

    def _traits(self, process: _Process) -> Traits:
        process.traits = process.traits or traits_of(process.pid, self._proc)
        return process.traits


def _departed(uid: str, served: Sequence[Tenant]) -> Stranger:
    if not served:
        return Stranger(Cause.DELETED_POD, uid)
    return Stranger(
        Cause.DELETED_POD, f"{served[0].namespace}/{served[0].pod}", served[0].namespace, served[0].pod
    )


def memory_mib_of(holders: Sequence[Holder]) -> int | None:
    """None if NVML gives no figure for one of them."""
    known = [holder.memory_mib for holder in holders if holder.memory_mib is not None]
    return sum(known) if len(known) == len(holders) else None


def by_stranger(holders: Sequence[Holder]) -> dict[Stranger, list[Holder]]:
    found: dict[Stranger, list[Holder]] = {}
    for holder in holders:
        if holder.stranger:
            found.setdefault(holder.stranger, []).append(holder)
    return found
