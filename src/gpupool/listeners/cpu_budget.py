"""Ends a computation that takes too long, whatever in its input made it so."""

import gc
import signal
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class _Spent(BaseException):
    """No `except Exception` on the way may swallow it."""


def within_cpu(seconds: float, work: Callable[[], T]) -> T:
    """Raises TimeoutError. For the main thread, and for pure `work`, since it may be left at any point."""

    def interrupt(*_: object) -> None:
        raise _Spent

    was_collecting = gc.isenabled()
    gc.disable()  # a collection of the whole heap is not this input's doing
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            return work()
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _Spent:
        raise TimeoutError from None
    finally:
        signal.signal(signal.SIGVTALRM, previous)
        if was_collecting:
            gc.enable()
