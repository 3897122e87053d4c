"""Copies the shim to a folder named for its content, so that an upgrade never touches a mapped file."""

import hashlib
import shutil
import tempfile
from pathlib import Path

from gpupool import assets
from gpupool.errors import GpupoolError
from gpupool.files import write_atomically

# Preloaded into every process. Once loaded, each answers to its soname, whatever the library path holds.
STAND_INS = ("libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1", "libnvidia-ml.so")
# Loaded by a stand-in at the first CUDA or NVML call.
CORE = "libgpupool.so"
# Preloaded outside containers only: puts the stand-ins back into an environment that has dropped them.
EXEC_HOOKS = "libgpupool-exec.so"


def install_shim(parent: Path, source: Path | None = None) -> Path:
    """Returns parent/<content hash>. `source` is a build other than the packaged one."""
    source = source or assets.native_dir("shim")
    try:
        libraries = {name: (source / name).read_bytes() for name in (*STAND_INS, CORE, EXEC_HOOKS)}
        folder = parent / hashlib.sha256(b"".join(libraries.values())).hexdigest()[:16]
        if not folder.is_dir():
            _publish(libraries, folder)
    except OSError as error:
        raise GpupoolError(f"cannot install the shim from {source} in {parent}: {error}") from error
    return folder


def is_loaded_in(maps_text: str) -> bool:
    """Whether a process's CUDA calls go through the shim, judged by its /proc/PID/maps.

    The stand-ins are in every process of a container; the core is loaded only by a call to one.
    """
    return any(line.removesuffix(" (deleted)").endswith(f"/{CORE}") for line in maps_text.splitlines())


def _publish(libraries: dict[str, bytes], folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".partial-"))
    try:
        for name, content in libraries.items():
            write_atomically(partial / name, content, mode=0o555)
        partial.chmod(0o755)
        partial.rename(folder)
    except OSError:
        if not folder.is_dir():  # otherwise another installer won, with the same content
            raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
