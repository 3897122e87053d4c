"""Unpacks Debian packages into a folder, with no apt or dpkg.

The pin is the suite: a stable release keeps its upstream versions, while its point releases rename the files.
"""

import io
import re
import tarfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gpupool.errors import GpupoolError
from gpupool.sandbox.supply.debian_mirror import MIRROR_VARIABLE, find_mirror, read_index, stanzas
from gpupool.sandbox.supply.download import download

SUITE = "trixie"
PARALLEL_DOWNLOADS = 4
AR_MAGIC = b"!<arch>\n"
AR_HEADER_BYTES = 60
UNUSED_PATHS = re.compile(r"\./usr/share/(doc|man|info|locale|lintian|bash-completion)\b|.*/gconv\b")


@dataclass(frozen=True)
class Package:
    name: str
    path: str
    sha256: str
    libraries: tuple[str, ...]


@dataclass(frozen=True)
class Archive:
    mirror: str
    index: str

    @classmethod
    def open(cls, architecture: str) -> "Archive":
        mirror, index = read_index(find_mirror(), SUITE, architecture)
        return cls(mirror, "\n" + index)

    def with_libraries(self, names: Iterable[str]) -> set[Package]:
        """The packages and the libraries they need. Other dependencies serve only their install scripts."""
        found: dict[str, Package] = {}
        wanted = list(names)
        while wanted:
            if (name := wanted.pop()) not in found:
                found[name] = self._package(name)
                wanted += found[name].libraries
        return set(found.values())

    def _package(self, name: str) -> Package:
        # A search is much quicker than parsing 70,000 paragraphs for the 60 that are needed.
        start = self.index.find(f"\nPackage: {name}\n")
        if start < 0:
            raise GpupoolError(f"{self.mirror} has no package {name} in {SUITE}. Set {MIRROR_VARIABLE}.")
        fields = next(stanzas(self.index[start : self.index.find("\n\n", start)]))
        needs = f"{fields.get('Pre-Depends', '')}, {fields.get('Depends', '')}"
        libraries = re.findall(r"(?:^|, )(z?lib[\w.+-]+)", needs)
        return Package(name, fields["Filename"], fields["SHA256"], tuple(libraries))

    def unpack(self, packages: Iterable[Package], root: Path) -> None:
        def fetch(package: Package) -> bytes:
            return download(f"{self.mirror}/{package.path}", package.sha256)

        pool = ThreadPoolExecutor(PARALLEL_DOWNLOADS)
        try:
            for content in pool.map(fetch, sorted(packages, key=lambda package: package.name)):
                unpack_deb(content, root)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def unpack_deb(content: bytes, root: Path) -> None:
    data = next(member for name, member in _ar_members(content) if name.startswith(b"data.tar"))
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        # Absolute links are right in a root file system, and the content has been authenticated.
        tar.extraction_filter = lambda member, _: member
        tar.extractall(root, (member for member in tar if not UNUSED_PATHS.match(member.name)))


def _ar_members(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset = len(AR_MAGIC)
    while offset < len(content):
        start = offset + AR_HEADER_BYTES
        size = int(content[offset + 48 : offset + 58])
        yield content[offset : offset + 16], content[start : start + size]
        offset = start + size + size % 2
