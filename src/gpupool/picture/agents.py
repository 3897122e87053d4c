"""Which nodes have a live agent. The kubelet fails for good a GPU pod that arrives while there is none."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from gpupool.kube.leases import Lease


class AgentLiveness:
    """Times each renewal on our own clock, so that a node's clock need not agree with it."""

    def __init__(self, revived: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._revived, self._clock = revived, clock
        self._renewals: dict[str, tuple[datetime | None, float]] = {}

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
