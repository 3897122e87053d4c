"""Keeps a long-running process's memory to what it uses."""

import asyncio
import ctypes
import gc
import time

# From <malloc.h>. The size is glibc's own at the start.
M_MMAP_THRESHOLD, LARGE_BYTES = -3, 128 * 1024
# A full collection stalls the loop for as long as the heap is large, so they are spaced to take this part of
# the time.
COLLECTING_DUTY = 0.001
SHORTEST_COLLECTING_GAP_S = 10.0


def map_large_blocks_apart() -> None:
    """Once one large block has been freed, glibc serves the like from its heap, and keeps their pages.

    Each TLS connection has a buffer of 256 KiB. As connections come and go, small objects settle in the holes
    and the heap creeps up, although no more is in use. A threshold that has been set stays.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, LARGE_BYTES)


async def collect_cycles() -> None:
    """A term that has ended, for one, is left in reference cycles. Python collects by the count of objects
    and not by their size, and those that lived long hardly ever."""
    gap_s = SHORTEST_COLLECTING_GAP_S
    while True:
        await asyncio.sleep(gap_s)
        began = time.thread_time()
        gc.collect()
        gap_s = max((time.thread_time() - began) / COLLECTING_DUTY, SHORTEST_COLLECTING_GAP_S)
