import asyncio
import time
from contextlib import contextmanager

SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 0.3
LONG_WAIT_S = 3
_hopeless_checks = []


def eventually(condition, timeout_s=120):
    """Returns the first true value of `condition`. The limit is generous: it is no test of speed."""
    began = time.monotonic()
    while True:
        started = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        assert now < began + timeout_s, f"still {value!r} after {timeout_s} s"
        for check in _hopeless_checks if now > began + LONG_WAIT_S else ():
            check()
        # A cheap condition is tried often, and a costly one leaves the CPU to what it waits for.
        time.sleep(min(max(8 * (now - started), SHORTEST_PAUSE_S), LONGEST_PAUSE_S))


async def until(condition, timeout_s=60):
    """`eventually` on an event loop. `condition` may be a coroutine function."""
    async with asyncio.timeout(timeout_s):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(SHORTEST_PAUSE_S)


@contextmanager
def giving_up_when(check):
    """Within the block, a long wait also calls `check`, which raises if waiting is of no use."""
    _hopeless_checks.append(check)
    try:
        yield
    finally:
        _hopeless_checks.remove(check)
