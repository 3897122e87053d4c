"""In a file of its own, because Triton resolves a kernel's names among its module's globals."""

import triton
import triton.language as tl


@triton.jit
def add(left, right, sums, block: tl.constexpr):
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(sums + offsets, tl.load(left + offsets) + tl.load(right + offsets))
