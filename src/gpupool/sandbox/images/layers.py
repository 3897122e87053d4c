"""Image layers: uncompressed, since they only cross a local link, and the same bytes for the same files."""

import compileall
import hashlib
import shutil
import tarfile
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from py_compile import PycInvalidationMode

from gpupool.sandbox.supply.cache import cached_folder

Fill = Callable[[Path], object]


@dataclass(frozen=True)
class Layer:
    path: Path  # named after its SHA-256

    @property
    def digest(self) -> str:
        return f"sha256:{self.path.name}"


def build_layer(fill: Fill, folder: Path) -> Layer:
    """Packs what `fill` puts under an empty root into a file in `folder`."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        root, archive = Path(scratch, "root"), Path(scratch, "layer.tar")
        root.mkdir()
        fill(root)
        with tarfile.open(archive, "w") as tar:
            for entry in sorted(root.iterdir()):
                tar.add(entry, entry.name, filter=_normalised)
        with archive.open("rb") as file:
            return Layer(archive.replace(folder / hashlib.file_digest(file, "sha256").hexdigest()))


def cached_layer(name: str, inputs: object, fill: Fill) -> Layer:
    def build(folder: Path) -> None:
        build_layer(fill, folder)

    return Layer(next(cached_folder(f"layer-{name}", inputs, build).iterdir()))


def _normalised(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    # Containers run under any UID, whatever the umask was when the files were installed.
    member.mode |= 0o555 if member.mode & 0o100 else 0o444
    return member


def copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def write_program(target: Path, text: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text)
    target.chmod(0o755)


def compile_bytecode(root: Path) -> None:
    """Hash-based, because layers carry no times. A file that does not compile fails when it is imported."""
    with warnings.catch_warnings(action="ignore"):
        compileall.compile_dir(
            root,
            quiet=2,
            optimize=0,
            invalidation_mode=PycInvalidationMode.UNCHECKED_HASH,
            stripdir=str(root),
            prependdir="/",
        )
