"""Folders that are built once, and appear whole or not at all."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

CACHE_VARIABLE = "GPUPOOL_CACHE_DIR"
# Raise it when the way that an entry is built changes, so that older entries are not used.
FORMAT = 1


def cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "gpupool"
    return Path(os.environ.get(CACHE_VARIABLE) or default).expanduser().resolve() / "sandbox"


def cached_folder(name: str, inputs: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills from `inputs`, whose repr must be stable."""
    key = hashlib.sha256(repr((FORMAT, inputs)).encode()).hexdigest()[:12]
    folder = cache_dir() / f"{name}-{key}"
    if folder.is_dir():
        return folder
    locks = cache_dir() / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    with (locks / folder.name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            _build_beside(folder, build)
    return folder


def _build_beside(folder: Path, build: Callable[[Path], None]) -> None:
    partial = folder.with_name(folder.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        build(partial)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
