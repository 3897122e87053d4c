"""Which `gpupool run` a process descends from."""

import ctypes
from collections.abc import Container
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
MAX_DEPTH = 256


def adopt_orphans() -> None:
    """Keeps a daemonised grandchild under this process, where the watchdog looks for it."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def ancestor_among(pid: int, candidates: Container[int]) -> int | None:
    for _ in range(MAX_DEPTH):
        try:
            # The command's name comes before the last bracket, and may hold anything.
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            break
        if pid in candidates:
            return pid
    return None
