"""Data on the card, to be read back later. It stands alone, so that it can be sent to a container."""

import ctypes
import random

STRIPE_BYTES, STRIPES = 2**18, 8


class Notebook:
    """Writes stripes from one end of an allocation to the other."""

    def __init__(self, cuda, mib, seed):
        self.cuda, size = cuda, mib * 2**20
        start, chance = cuda.get("cuMemAlloc_v2", size), random.Random(seed)
        places = (start + (size - STRIPE_BYTES) * number // (STRIPES - 1) for number in range(STRIPES))
        self.stripes = {place: chance.randbytes(STRIPE_BYTES) for place in places}
        for place, stripe in self.stripes.items():
            cuda.cuMemcpyHtoD_v2(place, stripe, STRIPE_BYTES)

    def is_intact(self):
        return all(self._read(place) == stripe for place, stripe in self.stripes.items())

    def _read(self, place):
        copy = ctypes.create_string_buffer(STRIPE_BYTES)
        self.cuda.cuMemcpyDtoH_v2(copy, place, STRIPE_BYTES)
        return copy.raw
