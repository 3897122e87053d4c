"""Which bound pods are on their way out, so that their room can be counted on."""

from collections.abc import Callable

from gpupool.kube.pods import Pod
from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Stage

# A pod still there this long after its grace period has lost its node, or waits on a finalizer.
OVERDUE_S = 30


class Departures:
    """Nobody waits for a pod with more than `longest_grace_s` to go: the kubelet will not shorten it."""

    def __init__(self, books: Books, clock: Callable[[], float], longest_grace_s: int) -> None:
        self._books, self._clock, self.longest_grace_s = books, clock, longest_grace_s
        self._due: dict[str, float] = {}
        # Being evicted, which the watch has yet to show.
        self._expected: set[str] = set()

    def stage_of(self, pod: Pod) -> Stage:
        uid = pod.metadata.uid
        if pod.metadata.deletion_timestamp:
            self._due.setdefault(uid, self._clock() + pod.metadata.deletion_grace_period_seconds)
        return self._stage(uid)

    def expect(self, uid: str) -> None:
        self._expected.add(uid)
        self._books.restage(uid, self._stage(uid))

    def call_off(self, uid: str) -> None:
        if uid in self._expected:
            self._expected.remove(uid)
            self._books.restage(uid, self._stage(uid))

    def forget(self, uid: str) -> None:
        self._due.pop(uid, None)
        self._expected.discard(uid)

    def follow_the_clock(self) -> None:
        for uid in self._due:
            if (tenancy := self._books.tenancies.get(uid)) and tenancy.stage is not (
                stage := self._stage(uid)
            ):
                self._books.restage(uid, stage)

    def _stage(self, uid: str) -> Stage:
        if uid not in self._due:
            return Stage.LEAVING if uid in self._expected else Stage.BOUND
        left_s = self._due[uid] - self._clock()
        return Stage.LEAVING if -OVERDUE_S < left_s <= self.longest_grace_s else Stage.STUCK
