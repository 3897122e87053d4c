"""Events about turns. A tenant decides how often they arise, so each kind is spaced out."""

import time
from collections.abc import Callable, Container
from enum import StrEnum

from gpupool.agent.containers.tenants import Key


class Reason(StrEnum):
    WAITING = "WaitingForTurn"
    TIMED_OUT = "TurnTimedOut"
    PARKED = "Parked"
    RESTORED = "Restored"
    CANNOT_PARK = "CannotPark"
    HOST_MEMORY_LOW = "ParkedMemoryLow"

    @property
    def is_warning(self) -> bool:
        return self in (Reason.TIMED_OUT, Reason.CANNOT_PARK, Reason.HOST_MEMORY_LOW)

    @property
    def spacing_s(self) -> float:
        return 600 if self is Reason.CANNOT_PARK else 30


Tell = Callable[[Key, Reason, str], None]


class Announcer:
    def __init__(self, tell: Tell) -> None:
        self._tell = tell
        self._silent_until: dict[tuple[Key, Reason], float] = {}

    def announce(self, key: Key, reason: Reason, message: str) -> None:
        if (now := time.monotonic()) >= self._silent_until.get((key, reason), 0):
            self._silent_until[key, reason] = now + reason.spacing_s
            self._tell(key, reason, message)

    def keep_only(self, keys: Container[Key]) -> None:
        self._silent_until = {each: until for each, until in self._silent_until.items() if each[0] in keys}
