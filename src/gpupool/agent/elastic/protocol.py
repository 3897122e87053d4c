"""What a tenant's process and the arbiter say, one packet each. native/shim/elastic/link.c is the other end.

A container keeps its shim across upgrades, so version 1 must be understood for good. Add fields and orders
freely: each side skips what it does not know.
"""

from enum import StrEnum
from typing import Annotated, Literal

import msgspec

from gpupool.shim.limits import MAX_CARDS, MAX_MEMORY_MIB

MAX_PACKET_BYTES = 1024
GO = b"go"

_Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
_Word = Annotated[str, msgspec.Meta(pattern=r"^[0-9A-Za-z.]{0,24}\Z")]


class Phase(StrEnum):
    OFF = "off"
    HOLDING = "holding"
    PARKING = "parking"
    PARKED = "parked"
    RESTORING = "restoring"


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """All about one process. It is the tenant's word, so NVML has the last."""

    version: Literal[1]
    orders: int = 0  # taken on this connection
    phase: Phase = Phase.OFF
    asks: bool = False
    waited_ms: _Milliseconds = 0
    rested_ms: _Milliseconds = 0  # 0 while it is busy
    memory_mib: Annotated[int, msgspec.Meta(ge=0, le=MAX_CARDS * MAX_MEMORY_MIB)] = 0
    hazard: _Word = ""
    # ORION_GMEM and ORION_RATIO, as they were when it asked.
    memory_variable: _Word = ""
    compute_variable: _Word = ""


def refusal(cause: str) -> bytes:
    """The last packet of a connection. A shim skips it, and dials again."""
    return f"refused {cause}".encode(errors="replace")[:MAX_PACKET_BYTES]


def park_order(most_mib: int, *, even_if_busy: bool) -> bytes:
    """The process declines if it has grown past `most_mib`, for which host memory was found."""
    return f"{'park-now' if even_if_busy else 'park'} {most_mib}".encode()
