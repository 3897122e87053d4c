"""Keeps bids that come to nothing from taking the controller's time, or the turn of those that would not."""

from collections.abc import Callable, Mapping

# Together they take no more than this part of the time.
DUTY = 0.2
# For one that was checked against the cluster, which costs the API server too.
SHORTEST_REST_AFTER_CHECKS_S = 2


class VainBids:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._paid_until = clock, 0.0
        self._resting_until: dict[object, float] = {}
        self._barred: dict[object, dict[str, float]] = {}

    def note(self, key: object, spent_s: float, failed: Mapping[str, float] | None = None) -> None:
        """For a bid that was checked, `failed` has the nodes that did, and for how long to believe it."""
        now = self._clock()
        self._resting_until[key] = self._paid_until = max(self._paid_until, now) + spent_s / DUTY
        if failed is not None:
            self._resting_until[key] += SHORTEST_REST_AFTER_CHECKS_S
            self._barred.setdefault(key, {}).update({node: now + for_s for node, for_s in failed.items()})

    def is_resting(self, key: object) -> bool:
        return key in self._resting_until and self._clock() < self._resting_until[key]

    def barred_nodes(self, key: object) -> set[str]:
        return set(self._barred.get(key, ()))

    def forget_the_old(self) -> None:
        now = self._clock()
        self._resting_until = {key: until for key, until in self._resting_until.items() if now < until}
        for key, nodes in list(self._barred.items()):
            self._barred[key] = {node: until for node, until in nodes.items() if now < until}
            if not self._barred[key]:
                del self._barred[key]
