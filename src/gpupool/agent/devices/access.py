"""Notices running containers whose cgroup no longer lets them open their cards.

Their running programs keep working, since a node that is open stays so. The next one to start fails.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpupool.agent.containers.pods import LocalPod
from gpupool.agent.containers.tenants import Tenant
from gpupool.agent.devices.rules import ProbeError, denied_nodes, find_cgroups, rules_of
from gpupool.agent.hardware.driver_files import CONTROL_DEVICES
from gpupool.agent.hardware.nvml import CardFacts
from gpupool.errors import GpupoolError

# NVIDIA's hook leaves nvidia-uvm out of a container that does not ask for the compute capability.
ALWAYS_GIVEN = ("nvidiactl",)
# A try costs a walk of the cgroups and a process, and what fails twice is likely to go on failing.
QUICK_TRIES, CHECKS_PER_SLOW_TRY = 2, 12


@dataclass(frozen=True)
class Running:
    pod: LocalPod
    container: str
    container_id: str
    device_names: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.pod.full_name} container {self.container}"


@dataclass(frozen=True)
class Verdict:
    denied: tuple[str, ...] = ()
    unknown_because: str | None = None


def running_containers(
    pods: Iterable[LocalPod], tenants: Iterable[Tenant], cards: Mapping[str, CardFacts]
) -> Iterator[Running]:
    """Of a pod that another plugin served, only the node that every GPU container gets is known."""
    granted = {tenant.key: tenant.grant.cards for tenant in tenants}
    for pod in (pod for pod in pods if not pod.metadata.deletion_timestamp and not _is_remote(pod)):
        with_cards = {c.name for c in pod.all_containers if c.asks_for_cards}
        for status in pod.statuses:
            if status.name in with_cards and status.state.running is not None:
                shares = granted.get((pod.metadata.uid, status.name), ())
                own = (f"nvidia{cards[share.uuid].minor}" for share in shares if share.uuid in cards)
                container_id = status.container_id.rpartition("/")[2]
                names = (*CONTROL_DEVICES, *own) if shares else ALWAYS_GIVEN
                yield Running(pod, status.name, container_id, names)


def _is_remote(pod: LocalPod) -> bool:
    """Such a pod gets no device nodes."""
    try:
        grant = pod.grant()
    except GpupoolError:
        return False
    return bool(grant and grant.legs)


class DeviceAccess:
    def __init__(self, cgroup_mounts: Path, device_dir: Path) -> None:
        self._mounts, self._device_dir = cgroup_mounts, device_dir
        # By container ID.
        self._cgroups: dict[str, list[Path]] = {}
        self._judged: dict[str, tuple[tuple[bytes, ...] | None, Verdict]] = {}
        self._checks_unknown: dict[str, int] = {}

    def check(self, containers: Sequence[Running]) -> dict[str, Verdict]:
        """By container ID. Blocks."""
        self._cgroups = {c.container_id: self._cgroups.get(c.container_id, []) for c in containers}
        due = [c for c in containers if self._is_due(c.container_id)]
        if new_pods := {c.pod.metadata.uid for c in due if not self._cgroups[c.container_id]}:
            self._cgroups |= find_cgroups(self._mounts, new_pods)
        judged = self._judged | {c.container_id: self._judge(c) for c in due}
        self._judged = {c.container_id: judged[c.container_id] for c in containers}
        verdicts = {container_id: verdict for container_id, (_, verdict) in self._judged.items()}
        self._checks_unknown = {
            container_id: self._checks_unknown.get(container_id, 0) + 1
            for container_id, verdict in verdicts.items()
            if verdict.unknown_because
        }
        return verdicts

    def _is_due(self, container_id: str) -> bool:
        checks = self._checks_unknown.get(container_id, 0)
        return checks < QUICK_TRIES or checks % CHECKS_PER_SLOW_TRY == 0

    def _judge(self, container: Running) -> tuple[tuple[bytes, ...] | None, Verdict]:
        if not (cgroups := self._cgroups[container.container_id]):
            return None, Verdict(unknown_because="its cgroup was not found")
        rules, last = rules_of(cgroups), self._judged.get(container.container_id)
        # Joining a cgroup briefly holds up every fork on the node, so it is done only when the rules change.
        if rules is not None and last and last[0] == rules:
            return last
        try:
            nodes = [self._device_dir / name for name in container.device_names]
            return rules, Verdict(tuple(denied_nodes(cgroups, nodes)))
        except ProbeError as error:
            del self._cgroups[container.container_id]  # its processes may have moved
            return None, Verdict(unknown_because=str(error))
