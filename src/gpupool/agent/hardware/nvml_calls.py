"""Handles, and calls that a card or a driver may not answer. Every call may block."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import pynvml

ABSENT = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)


def handle_of(uuid: str) -> Any:
    """NVML's own search fails if any card is lost, and that one must not take the others with it."""
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError:
        for handle in _handles(with_instances=uuid.startswith("MIG-")):
            if attempt(pynvml.nvmlDeviceGetUUID, handle) == uuid:
                return handle
        raise


def _handles(*, with_instances: bool) -> Iterator[Any]:
    indexes = range(attempt(pynvml.nvmlDeviceGetCount) or 0)
    for card in filter(None, (attempt(pynvml.nvmlDeviceGetHandleByIndex, index) for index in indexes)):
        yield card
        for index in range((with_instances and attempt(pynvml.nvmlDeviceGetMaxMigDeviceCount, card)) or 0):
            if instance := attempt(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, index):
                yield instance


def address_of(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def if_supported(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in ABSENT:
            return None
        raise


def attempt(call: Callable[..., Any], *arguments: Any) -> Any:
    """None if NVML fails."""
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None
