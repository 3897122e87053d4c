import time


def eventually(condition, timeout_s=120):
    """Returns the first true value of `condition`. The limit is generous: it is no test of speed."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout_s} s"
        time.sleep(0.3)
    return value
