"""Gives a shared library's dependencies other names, as auditwheel does, so that they shadow nothing.

The new names have the old lengths, so nothing in the file moves.
"""

import re
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpupool.errors import GpupoolError

# These must be the loader's own.
GLIBC = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|util|resolv|anl|mvec))\.so\.\d+")
_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_SHT_DYNAMIC, _SHT_DYNSYM = 6, 11
_DT_NEEDED = 1
_SYMBOL_BYTES, _SYMBOL_INFO_AT = 24, 4
_STB_GLOBAL, _STB_GNU_UNIQUE = 1, 10


class _Section(NamedTuple):
    kind: int
    start: int
    size: int
    link: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)


class Library:
    def __init__(self, name: str, content: bytes) -> None:
        self._content = content
        try:
            sections = list(_sections(content)) if content.startswith(_MAGIC) else []
            by_kind = {section.kind: section for section in sections}
            self._dynamic, self._symbols = by_kind[_SHT_DYNAMIC], by_kind[_SHT_DYNSYM]
            self._strings = sections[self._dynamic.link]
            if any(each.span.stop > len(content) for each in (self._dynamic, self._symbols, self._strings)):
                raise ValueError("it is cut short")
            self.needed = self._read_needed()
        except (LookupError, ValueError, OverflowError, struct.error) as error:
            raise GpupoolError(f"{name} is not a 64-bit shared library.") from error

    def _read_needed(self) -> list[str]:
        strings = self._content[self._strings.span]
        entries = struct.iter_unpack("<qQ", self._content[self._dynamic.span])
        return [strings[at : strings.index(0, at)].decode() for tag, at in entries if tag == _DT_NEEDED]

    def renamed(self, names: Mapping[str, str]) -> bytes:
        content, strings = bytearray(self._content), self._content[self._strings.span]
        for old, new in names.items():
            strings = strings.replace(f"{old}\0".encode(), f"{new}\0".encode())
        content[self._strings.span] = strings
        # The loader keeps one copy of a "unique" symbol for the whole process, whatever its library's name.
        for at in range(self._symbols.start + _SYMBOL_INFO_AT, self._symbols.span.stop, _SYMBOL_BYTES):
            if content[at] >> 4 == _STB_GNU_UNIQUE:
                content[at] = _STB_GLOBAL << 4 | content[at] & 0xF
        return bytes(content)


def private_name(name: str) -> str:
    return f"gp_{name[3:]}"


def _sections(content: bytes) -> Iterator[_Section]:
    table_at, entry_bytes, count = struct.unpack_from("<40xQ10xHH", content)
    for position in range(count):
        yield _Section(*struct.unpack_from("<4xI16xQQI", content, table_at + position * entry_bytes))
