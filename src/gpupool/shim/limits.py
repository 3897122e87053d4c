"""A tenant's limits, and the text form that native/shim/core/limits_file.c reads."""

import re

import msgspec

from gpupool.errors import GpupoolError
from gpupool.model.grant import CardShare

# Running tenants keep their old shim across an upgrade. It skips keys that it does not know, so add
# keys freely; another version makes it refuse every allocation.
FORMAT_VERSION = 1

# The sizes of the shim's tables (native/shim/core/limits_file.h).
MAX_CARDS = 16
MAX_DRIVER_DIRS = 8
MAX_DIR_BYTES = 511
MAX_MEMORY_MIB = 2**24
MAX_WAIT_S = 10**6

_UUID = re.compile(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DRIVER_VERSION = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9}){1,2}")


class Elastic(msgspec.Struct, frozen=True):
    wait_s: float
    agent_address: str  # as the tenant sees it: a path, or an abstract name after "@"


class Limits(msgspec.Struct, frozen=True):
    cards: tuple[CardShare, ...]  # in the order in which the tenant numbers them
    driver_version: str
    driver_dirs: tuple[str, ...]  # where libcuda.so.<driver_version> may be, as the tenant sees it
    lend_compute: bool = False  # may exceed its compute cap while the card has idle time
    elastic: Elastic | None = None


def encode_limits(limits: Limits) -> bytes:
    _check_driver(limits)
    _check_cards(limits.cards)
    elastic = limits.elastic
    lines = [
        f"gpupool-limits {FORMAT_VERSION}",
        f"driver-version {limits.driver_version}",
        *(f"driver-dir {folder}" for folder in limits.driver_dirs),
        f"lend-compute {limits.lend_compute:d}",
        *([f"elastic {round(elastic.wait_s * 1000)} {elastic.agent_address}"] if elastic else []),
        *(f"card {card.uuid} {card.memory_mib} {card.compute_percent or 100}" for card in limits.cards),
        "end",
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def _check_driver(limits: Limits) -> None:
    if not _DRIVER_VERSION.fullmatch(limits.driver_version):
        raise GpupoolError(f"{limits.driver_version!r} is not a driver version. Give one like 550.163.01.")
    if not 1 <= len(limits.driver_dirs) <= MAX_DRIVER_DIRS:
        raise GpupoolError(f"give 1 to {MAX_DRIVER_DIRS} driver folders, not {len(limits.driver_dirs)}.")
    for folder in limits.driver_dirs:
        if not folder.startswith("/") or not folder.isprintable() or len(folder.encode()) > MAX_DIR_BYTES:
            raise GpupoolError(
                f"cannot use the driver folder {folder!r}. "
                f"Give an absolute, printable path of at most {MAX_DIR_BYTES} bytes."
            )


def _check_cards(cards: tuple[CardShare, ...]) -> None:
    if not 1 <= len(cards) <= MAX_CARDS:
        raise GpupoolError(f"a share spans 1 to {MAX_CARDS} cards, not {len(cards)}.")
    if len({card.uuid for card in cards}) < len(cards):
        raise GpupoolError("a share names one card twice. Give each card once.")
    for card in cards:
        if not _UUID.fullmatch(card.uuid):
            raise GpupoolError(f"{card.uuid!r} is not a card's UUID. Give one as `nvidia-smi -L` prints it.")
        if not 0 <= card.memory_mib <= MAX_MEMORY_MIB:
            raise GpupoolError(f"memory must be 0 to {MAX_MEMORY_MIB} MiB, not {card.memory_mib}.")
        if card.compute_percent is not None and not 1 <= card.compute_percent <= 100:
            raise GpupoolError(f"compute must be 1 to 100 percent, not {card.compute_percent}.")
