"""The tunnel's proxy, from the same Debian package as in gpupool's published image."""

from pathlib import Path

from gpupool.sandbox.host import architecture
from gpupool.sandbox.supply import debian
from gpupool.sandbox.supply.binaries import BASE_PACKAGES
from gpupool.sandbox.supply.cache import cached_folder

PACKAGE = "stunnel4"
# It brings its own glibc, so it runs on any machine, from any folder.
STANDALONE = """#!/bin/sh
root=$(dirname "$0")/../root
libraries=$root/usr/lib/{triplet}
exec "$libraries/{loader}" --library-path "$libraries" "$root/usr/bin/stunnel4" "$@"
"""


def unpack_over_base(root: Path) -> None:
    """What an image needs on top of the base system."""
    archive = debian.Archive.open(architecture().debian)
    archive.unpack(archive.with_libraries([PACKAGE]) - archive.with_libraries(BASE_PACKAGES), root)


def standalone_stunnel() -> Path:
    """A folder whose bin/ can go on the PATH, fetched if need be."""

    def build(folder: Path) -> None:
        archive = debian.Archive.open(architecture().debian)
        archive.unpack(archive.with_libraries([PACKAGE]), folder / "root")
        program = folder / "bin" / PACKAGE
        program.parent.mkdir()
        program.write_text(STANDALONE.format(triplet=architecture().triplet, loader=architecture().loader))
        program.chmod(0o755)

    return cached_folder("stunnel", (debian.SUITE, PACKAGE, STANDALONE, architecture()), build)
