"""Two ranks on two cards, each of whose steps lasts until the later rank has been let through.

A simulated kernel's length is fixed at its launch, so the ranks read their coming delays from the ledger.
"""

import os
import threading
import time
from pathlib import Path

from gpu_load import Load

# Where each card's paid_until_ns is, in native/shim/core/ledger.c.
FIRST_COLUMN, COLUMN_BYTES, PAID_UNTIL = 8208, 48 + 8192, 24
WORK_NS = (60 * 10**6, 50 * 10**6)


def admitted_at_ns(card):
    ledger = (Path(os.environ["LD_LIBRARY_PATH"].split(":")[0]).parent / "usage/ledger").read_bytes()
    offset = FIRST_COLUMN + card * COLUMN_BYTES + PAID_UNTIL
    return max(time.monotonic_ns(), int.from_bytes(ledger[offset : offset + 8], "little"))


def run_steps(cuda, count):
    """Returns the longest that a rank waited for its peer, in seconds."""
    barrier, admitted_ns, waits_ns = threading.Barrier(2), [0, 0], []

    def rank(card):
        load = Load(cuda.start(card))
        for _ in range(count):
            barrier.wait()
            admitted_ns[card] = admitted_at_ns(card)
            barrier.wait()
            waits_ns.append(max(admitted_ns) - admitted_ns[card])
            load.launcher(max(admitted_ns) - admitted_ns[card] + WORK_NS[card])()
            cuda.cuStreamSynchronize(load.stream)
            time.sleep(0.015)

    ranks = [threading.Thread(target=rank, args=(card,)) for card in (0, 1)]
    for thread in ranks:
        thread.start()
    for thread in ranks:
        thread.join()
    return max(waits_ns) / 1e9
