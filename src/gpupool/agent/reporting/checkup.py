"""Keeps the GpuNode's findings up to date: the doctor's of the node, and the agent's of its containers."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from gpupool.agent.devices.access import DeviceAccess, Running, Verdict
from gpupool.doctor import LOST_CARD_CAUSES, examine_node, finding
from gpupool.kube.events import EventRecorder
from gpupool.model.finding import Finding
from gpupool.service import wait_at_most

log = logging.getLogger(__name__)
EXAMINE_S = 300
CHECK_ACCESS_S = 5
# A GpuNode is sent to every watcher each time that it changes.
MAX_EVIDENCE_LINES, MAX_LINE_LENGTH = 10, 400


class Checkup:
    def __init__(self, host_root: Path, publish: Callable[[tuple[Finding, ...]], None]) -> None:
        self._host_root, self._publish = host_root, publish
        self._of_node: list[Finding] | None = None
        self._of_containers: list[Finding] = []
        self._due, self._examining = asyncio.Event(), asyncio.Lock()

    @property
    def explains_missing_driver(self) -> bool:
        """False on a node that has no GPU, which should have no GpuNode."""
        findings = self._of_node or ()
        return all(f.id != "no-gpu" for f in findings) and any(f.severity == "error" for f in findings)

    def examine_soon(self) -> None:
        self._due.set()

    async def run(self) -> None:
        while True:
            self._due.clear()
            await self._examine()
            await wait_at_most(self._due, EXAMINE_S)

    async def watch_access(
        self, access: DeviceAccess, running: Callable[[], Iterable[Running]], events: EventRecorder
    ) -> None:
        before: Mapping[str, Verdict] = {}
        while True:
            await asyncio.sleep(CHECK_ACCESS_S)
            containers = list(running())
            verdicts = await asyncio.to_thread(access.check, containers)
            had_lost = {container_id for container_id, verdict in before.items() if verdict.denied}
            lost = [
                c for c in containers if verdicts[c.container_id].denied and c.container_id not in had_lost
            ]
            if lost:
                await self._examine()  # the node's settings may name the cause
            for container in lost:
                message = loss_message(container, verdicts[container.container_id], self._of_node or ())
                events.record("Pod", container.pod.metadata, "CardAccessLost", message)
            self._of_containers = container_findings(containers, verdicts, before)
            self._update()
            before = verdicts

    async def _examine(self) -> None:
        async with self._examining:
            try:
                self._of_node = await asyncio.to_thread(examine_node, self._host_root, kernel_ring=True)
            except Exception as error:  # a fault in a rule must not take the device plugin down
                log.exception("examining the node")
                self._of_node = [finding("not-checked", f"the doctor failed: {error!r}")]
        self._update()

    def _update(self) -> None:
        if self._of_node is not None:
            self._publish(tuple(map(_shortened, self._of_containers + self._of_node)))


def loss_message(container: Running, verdict: Verdict, of_node: Iterable[Finding]) -> str:
    told = f"container {container.container} can no longer open {_nodes(verdict)}: its cgroup was rewritten"
    if cause := next((each for each in of_node if each.id in LOST_CARD_CAUSES), None):
        return f"{told}. Likely cause ({cause.id}): {cause.cause} {cause.fix} Then create the pod again."
    return f"{told}, and the node's settings do not say by what. Create the pod again."


def container_findings(
    containers: Sequence[Running], verdicts: Mapping[str, Verdict], before: Mapping[str, Verdict]
) -> list[Finding]:
    lost, unknown = [], []
    for container in sorted(containers, key=str):
        verdict = verdicts[container.container_id]
        if verdict.denied:
            lost.append(f"{container}: its cgroup denies {_nodes(verdict)}")
        # Only when it lasts: a container that has just ended cannot be checked either.
        elif verdict.unknown_because and before.get(container.container_id) == verdict:
            unknown.append(f"whether {container} can open its cards: {verdict.unknown_because}")
    return [
        finding(name, *lines)
        for name, lines in (("container-lost-card", lost), ("not-checked", unknown))
        if lines
    ]


def _nodes(verdict: Verdict) -> str:
    return ", ".join(f"/dev/{name}" for name in verdict.denied)


def _shortened(found: Finding) -> Finding:
    evidence = [line[:MAX_LINE_LENGTH] for line in found.evidence[:MAX_EVIDENCE_LINES]]
    if more := len(found.evidence) - len(evidence):
        evidence.append(f"and {more} more")
    return msgspec.structs.replace(found, evidence=tuple(evidence))
