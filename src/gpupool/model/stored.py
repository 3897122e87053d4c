"""Versioned JSON, the form of everything that gpupool stores."""

from typing import TypeVar

import msgspec

from gpupool.errors import GpupoolError


class Stored(msgspec.Struct, frozen=True, kw_only=True):
    """Readers ignore fields that they do not know, so adding one needs no new version."""

    version: int = 1


class UnreadableError(GpupoolError):
    """Stored text is damaged, or comes from a newer release."""


S = TypeVar("S", bound=Stored)


def encode(value: Stored) -> str:
    return msgspec.json.encode(value).decode()


def decode(text: str | bytes, kind: type[S]) -> S:
    try:
        version = msgspec.json.decode(text, type=Stored).version
        if version != 1:
            raise UnreadableError(f"this {kind.__name__} has version {version}; upgrade gpupool to read it")
        return msgspec.json.decode(text, type=kind)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"not a valid {kind.__name__}: {error}") from error
