"""Pods and gangs that did not come for the room held for them, and get none for a while."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field

from gpupool.scheduling.claim import GangKey
from gpupool.scheduling.refusals.refusal import Refusal

FIRST_PAUSE_S, LONGEST_PAUSE_S = 10, 600
PAUSES_SHUNNED = 12
# A pod's UID, or a gang.
Key = str | GangKey


@dataclass
class _Setback:
    pause_s: float = FIRST_PAUSE_S / 2
    until: float | None = None
    absent: str = ""
    # The nodes on which pods were evicted in vain, and until when none is evicted there for it again.
    shunned: dict[str, float] = field(default_factory=dict)


class Setbacks:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._setbacks: dict[Key, _Setback] = {}

    def note(self, key: Key, absent: str, shunned: set[str]) -> None:
        """`absent` names a pod that did not come."""
        setback = self._setbacks.setdefault(key, _Setback())
        setback.pause_s = min(setback.pause_s * 2, LONGEST_PAUSE_S)
        setback.until, setback.absent = self._clock() + setback.pause_s, absent
        setback.shunned |= dict.fromkeys(shunned, self._clock() + setback.pause_s * PAUSES_SHUNNED)

    def is_paused(self, key: Key) -> bool:
        return key in self._setbacks and self._setbacks[key].until is not None

    def shunned(self, key: Key) -> set[str]:
        shunned = self._setbacks[key].shunned if key in self._setbacks else {}
        return {node for node, until in shunned.items() if self._clock() < until}

    def refusal(self, gang: GangKey) -> Refusal | None:
        if not self.is_paused(gang):
            return None
        setback = self._setbacks[gang]
        return Refusal(
            "GangMemberBlocked",
            f"its gang {gang[1]} had the cards, but kube-scheduler did not accept {setback.absent}. "
            f"See that pod's events. The gang is tried again after {setback.pause_s:g} s.",
        )

    def end_pauses(self, pods: Container[str], gangs: Container[GangKey]) -> bool:
        """Forgets all but those named. Returns whether any pause has just run out."""
        self._setbacks = {
            key: each
            for key, each in self._setbacks.items()
            if (key in pods if isinstance(key, str) else key in gangs)
        }
        over = [
            each for each in self._setbacks.values() if each.until is not None and self._clock() >= each.until
        ]
        for setback in over:
            setback.until = None
        return bool(over)
