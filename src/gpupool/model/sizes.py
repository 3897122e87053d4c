"""Sizes, counts and lists as people read them."""

from collections.abc import Iterable

MIB = 1024 * 1024


def format_mib(mib: int) -> str:
    """Rounds down, so that asking for a figure shown as free always fits."""
    if mib < 1024:
        return f"{mib} MiB"
    return f"{mib * 10 // 1024 / 10:g} GiB"


def count_of(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def some_of(items: Iterable[str], most: int = 3) -> str:
    """The first few, and how many more there are."""
    names = list(items)
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")
