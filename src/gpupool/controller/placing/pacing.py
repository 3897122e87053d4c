"""Slows kube-scheduler's retries of refused pods, which it starts at any cluster event.

It takes one pod at a time, so holding back a repeated refusal caps the rate. That also holds back whatever
is queued behind, so the pause is dropped whenever that could be a pod with room.
"""

import math
from collections.abc import Callable

PAUSE_S = 0.025
# A GPU pod that has not come by then has been stopped by one of kube-scheduler's own filters.
EXPECT_S = 10
# Such a pod may come to fit unseen. So after this long without a break, retries run freely for a while.
PACED_S, FREE_S = 55, 5
BREAK_S = 1


class Pacer:
    def __init__(self, clock: Callable[[], float], may_fit: Callable[[str], bool]) -> None:
        self._clock, self._may_fit = clock, may_fit
        # The pods known to be in kube-scheduler's queue, and until when to hurry for each.
        self._expected: dict[str, float] = {}
        self._busy_since = self._last_retry_at = -math.inf

    def expect(self, pod_uid: str, within_s: float = EXPECT_S) -> None:
        self._expected[pod_uid] = self._clock() + within_s

    def forget(self, pod_uid: str) -> None:
        self._expected.pop(pod_uid, None)

    def pause_s(self) -> float:
        """How long to hold back a repeated refusal."""
        now = self._clock()
        if now - self._last_retry_at > BREAK_S:
            self._busy_since = now
        self._last_retry_at = now
        while self._expected:
            uid, until = next(iter(self._expected.items()))
            if now < until and self._may_fit(uid):
                return 0
            del self._expected[uid]
        return PAUSE_S if (now - self._busy_since) % (PACED_S + FREE_S) < PACED_S else 0
