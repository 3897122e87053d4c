"""Keeps bids that come to nothing from taking the controller's time, or the turn of those that would not."""

from collections.abc import Callable, Collection

# Together they take no more than this part of the time.
DUTY = 0.2
# For one that was checked against the cluster, which costs the API server too.
SHORTEST_REST_AFTER_CHECKS_S = 2
# A node that failed a check is checked again after this long.
BARRED_S = 30


class VainBids:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._paid_until = clock, 0.0
        self._resting_until: dict[object, float] = {}
        self._barred: dict[object, tuple[set[str], float]] = {}

    def note(self, key: object, spent_s: float, barred_nodes: Collection[str] | None = None) -> None:
        """`barred_nodes` is for a bid that was checked."""
        now = self._clock()
        self._resting_until[key] = self._paid_until = max(self._paid_until, now) + spent_s / DUTY
        if barred_nodes is not None:
            self._resting_until[key] += SHORTEST_REST_AFTER_CHECKS_S
            self._barred[key] = set(barred_nodes), now + BARRED_S

    def is_resting(self, key: object) -> bool:
        return key in self._resting_until and self._clock() < self._resting_until[key]

    def barred_nodes(self, key: object) -> set[str]:
        return self._barred[key][0] if key in self._barred else set()

    def forget_the_old(self) -> None:
        now = self._clock()
        self._resting_until = {key: until for key, until in self._resting_until.items() if now < until}
        self._barred = {key: barred for key, barred in self._barred.items() if now < barred[1]}
