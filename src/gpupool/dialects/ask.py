"""What one syntax reads in one container, before the syntaxes are compared."""

import msgspec

from gpupool.dialects.values import Value


class Ask(msgspec.Struct, frozen=True, kw_only=True):
    """Sizes are for each card."""

    dialect: str
    source: Value  # the value that a message about this Ask points at
    gpus: int | None = None  # None: as another key counts them, else one
    whole: bool = False
    mig_profile: str | None = None
    memory_mib: int | None = None
    memory_percent: float | None = None
    compute_percent: int | None = None
    # None: the same percentage as compute, or else the size of an unsized share.
    implied_memory_percent: float | None = None
    # Whether `nvidia.com/gpu` may stand beside it as the number of cards.
    counted_by_nvidia_key: bool = False
    # The syntax's own count, where that is written as zero.
    zero_count_key: str | None = None
