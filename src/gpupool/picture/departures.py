"""Which bound pods are on their way out, so that their room can be counted on."""

from collections.abc import Callable

from gpupool.kube.objects import Pod
from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Stage

# A pod still there this long after its grace period has lost its node, or waits on a finalizer.
OVERDUE_S = 30


class Departures:
    def __init__(self, books: Books, clock: Callable[[], float]) -> None:
        self._books, self._clock = books, clock
        self._due: dict[str, float] = {}
        # Being evicted, which the watch has yet to show.
        self._expected: set[str] = set()

    def stage_of(self, pod: Pod) -> Stage:
        uid = pod.metadata.uid
        if not pod.metadata.deletion_timestamp:
            return Stage.LEAVING if uid in self._expected else Stage.BOUND
        self._expected.discard(uid)
        due = self._due.setdefault(
            uid, self._clock() + pod.metadata.deletion_grace_period_seconds + OVERDUE_S
        )
        return Stage.LEAVING if self._clock() < due else Stage.STUCK

    def expect(self, uid: str) -> None:
        self._expected.add(uid)
        self._books.restage(uid, Stage.LEAVING)

    def call_off(self, uid: str) -> None:
        if uid in self._expected:
            self._expected.remove(uid)
            self._books.restage(uid, Stage.BOUND)

    def forget(self, uid: str) -> None:
        self._due.pop(uid, None)
        self._expected.discard(uid)

    def mark_the_overdue(self) -> None:
        now = self._clock()
        for uid, due in self._due.items():
            if now >= due:
                self._books.restage(uid, Stage.STUCK)
