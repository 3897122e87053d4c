"""Which nodes have a live agent. The kubelet fails for good a GPU pod that arrives while there is none."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from gpupool.kube.leases import AGENT_LEASE_LABELS, Lease
from gpupool.kube.pods import Pod
from gpupool.model.budget import Health


class AgentLiveness:
    """Times each renewal on our own clock, so that a node's clock need not agree with it."""

    def __init__(self, revived: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._revived, self._clock = revived, clock
        self._renewals: dict[str, tuple[datetime | None, float]] = {}
        self._ready_pods: set[str] = set()

    def is_alive(self, node: str) -> bool:
        return node in self._renewals and self._clock() < self._renewals[node][1]

    def alive(self) -> set[str]:
        now = self._clock()
        return {node for node, (_, until) in self._renewals.items() if now < until}

    def changed(self, lease: Lease) -> None:
        node, spec = lease.metadata.name, lease.spec
        previous = self._renewals.get(node)
        if not spec.holder_identity or spec.renew_time is None:
            self._renewals[node] = (spec.renew_time, float("-inf"))
            return
        if previous and previous[0] == spec.renew_time:
            return
        # At first sight, only the timestamp can tell a live agent from one that died last week.
        age_s = 0 if previous else max(0, (datetime.now(UTC) - spec.renew_time).total_seconds())
        was_alive = self.is_alive(node)
        self._renewals[node] = (spec.renew_time, self._clock() + spec.lease_duration_seconds - age_s)
        if not was_alive:
            self._revived(node)

    def removed(self, lease: Lease) -> None:
        self._renewals.pop(lease.metadata.name, None)

    def own_pod_changed(self, pod: Pod) -> None:
        """A killed agent cannot give up its Lease, and its kubelet reports it before that runs out."""
        if not AGENT_LEASE_LABELS.items() <= pod.metadata.labels.items():
            return
        if pod.health is Health.READY:
            self._ready_pods.add(pod.metadata.uid)
        elif pod.metadata.uid in self._ready_pods:
            self._ready_pods.remove(pod.metadata.uid)
            if renewal := self._renewals.get(pod.spec.node_name):
                self._renewals[pod.spec.node_name] = (renewal[0], float("-inf"))

    def pod_removed(self, pod: Pod) -> None:
        self._ready_pods.discard(pod.metadata.uid)
