import time

SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 0.3


def eventually(condition, timeout_s=120):
    """Returns the first true value of `condition`. The limit is generous: it is no test of speed."""
    deadline = time.monotonic() + timeout_s
    while True:
        started = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        assert now < deadline, f"still {value!r} after {timeout_s} s"
        # A cheap condition is tried often, and a costly one leaves the CPU to what it waits for.
        time.sleep(min(max(8 * (now - started), SHORTEST_PAUSE_S), LONGEST_PAUSE_S))
