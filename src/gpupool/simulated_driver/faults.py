"""Faults that can be injected into a simulated card."""

import re
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.simulated_driver.connection import ask

FAULTS = (
    "xid:NUMBER (as in xid:79), xid:NUMBER@GPU_INSTANCE, ecc, lost, checkpoint:MIB_PER_S, checkpoint:sparse, "
    "checkpoint:fails, exclusive, prohibited, passthrough, reset or clear"
)


def parse_fault(fault: str) -> tuple[str, tuple[int, ...]]:
    """The fault's kind and its arguments."""
    if fault in ("ecc", "lost", "exclusive", "prohibited", "passthrough", "reset", "clear"):
        return fault, ()
    if match := re.fullmatch(r"xid:([1-9][0-9]{0,2})", fault):
        return "xid", (int(match[1]),)
    if match := re.fullmatch(r"xid:([1-9][0-9]{0,2})@([0-9]{1,2})", fault):
        return "instance_xid", (int(match[1]), int(match[2]))
    if fault in ("checkpoint:sparse", "checkpoint:fails"):
        return fault.replace(":", "_"), ()
    if match := re.fullmatch(r"checkpoint:([1-9][0-9]{0,8})", fault):
        return "checkpoint_rate", (int(match[1]),)
    raise GpupoolError(f"{fault!r} is not a fault. Use {FAULTS}.")


def inject_fault(root: Path, card: int, fault: str) -> None:
    """`card` is the index that NVML shows on the node."""
    parse_fault(fault)
    try:
        reply = ask(root, f"fault {card} {fault}")
    except OSError as error:
        raise GpupoolError(
            f"the simulated driver under {root} does not answer ({error.strerror or error}). "
            f"Start it with `python -m gpupool.simulated_driver --root {root}`."
        ) from error
    if reply != "ok":
        raise GpupoolError(reply or "the simulated driver hung up. See its output.")
