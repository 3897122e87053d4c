"""Makes sure that a signal during `up` leads to a clean-up, and that a second one cannot cut it short."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
Handler = Callable[[int, FrameType | None], None]


@contextlib.contextmanager
def undone_on_failure(undo: Callable[[], object]) -> Iterator[None]:
    undoing = False

    def stop(number: int, _: FrameType | None) -> None:
        nonlocal undoing
        if not undoing:
            undoing = True
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    with _handled_by(stop):
        try:
            yield
        except BaseException:
            undoing = True
            undo()
            raise


def uninterrupted() -> contextlib.AbstractContextManager[None]:
    return _handled_by(lambda *_: None)


@contextlib.contextmanager
def _handled_by(handler: Handler) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [number for number in SIGNALS if is_main and not (under_nohup and number == signal.SIGHUP)]
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
