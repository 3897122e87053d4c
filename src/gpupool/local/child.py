"""Runs the user's program as a shell would: same terminal, same signals, same exit status."""

import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence

from gpupool.local.lineage import adopt_orphans

FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
# Python ignores these, and a child would inherit that.
RESTORED = (signal.SIGPIPE, signal.SIGXFSZ)
KILLED_BY = 128


def run_to_end(argv: Sequence[str], environment: Mapping[str, str], meanwhile: Callable[[], None]) -> int:
    """Raises OSError if the program cannot be started."""
    adopt_orphans()
    awaited = {*FORWARDED, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if our caller ignores it, no status would reach us
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    os.environ["PATH"] = environment.get("PATH", os.defpath)  # the search uses ours, not the child's
    child = os.posix_spawnp(argv[0], list(argv), environment, setsigmask=mask, setsigdef=RESTORED)
    threading.Thread(target=meanwhile, daemon=True).start()
    while True:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo == signal.SIGCHLD:
            if (status := _reap(child)) is not None:
                return status
        elif received.si_code <= 0:  # sent by a process; the terminal's signals reach the child by themselves
            os.kill(child, received.si_signo)


def _reap(child: int) -> int | None:
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            status = os.waitstatus_to_exitcode(ended[1])
            return status if status >= 0 else KILLED_BY - status
    return None
