"""Finding this machine's driver, and a private folder for this user's files."""

import ctypes
import os
import re
import socket
import stat
import tempfile
from pathlib import Path

from gpupool.errors import GpupoolError

FOLDER_VARIABLE = "GPUPOOL_RUN_DIR"
OWN_MAPS = Path("/proc/self/maps")


def require_outside_a_share() -> None:
    if not OWN_MAPS.exists():
        raise GpupoolError("`gpupool run` needs Linux. Use a Linux machine or VM.")
    # Nothing here has asked for CUDA, so only a share's preloaded stand-in can be mapped.
    if "/libcuda.so.1\n" in OWN_MAPS.read_text(errors="replace"):
        raise GpupoolError("this process is in a share already, and shares do not nest. Run it from outside.")


def find_nvml() -> Path:
    """Where the loader finds it. Never the agent's word: another user may have started the agent."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError as error:
        raise GpupoolError(
            "this machine has no NVIDIA driver (libnvidia-ml.so.1 is missing). "
            "Install one, or try a simulated card with `--simulate T4`."
        ) from error
    found = re.search(r" (/.*/libnvidia-ml\.so[.0-9]*)$", OWN_MAPS.read_text(errors="replace"), re.MULTILINE)
    if found is None:
        raise GpupoolError(
            "libnvidia-ml.so.1 leads to a file that is not NVIDIA's library. Check LD_LIBRARY_PATH."
        )
    return Path(found[1])


def private_folder() -> Path:
    chosen = os.environ.get(FOLDER_VARIABLE)
    temporary = Path(tempfile.gettempdir())
    if chosen:
        folder = Path(chosen).absolute()
    elif _runs_programs(temporary):
        folder = temporary / f"gpupool-{os.getuid()}"
    else:
        folder = Path.home() / ".cache" / "gpupool" / socket.gethostname()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = folder.lstat()
    except OSError as error:
        raise GpupoolError(
            f"cannot make {folder}: {error.strerror}. Set {FOLDER_VARIABLE} to another."
        ) from error
    # Libraries are loaded from here.
    if (
        found.st_uid != os.getuid()
        or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        or not _runs_programs(folder)
    ):
        raise GpupoolError(
            f"{folder} must be writable by you alone, and not mounted noexec. Set {FOLDER_VARIABLE}."
        )
    return folder


def _runs_programs(folder: Path) -> bool:
    return not os.statvfs(folder).f_flag & os.ST_NOEXEC
