"""NVIDIA's real driver files, for tests. They are downloaded into the user's cache and never shipped."""

import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from gpupool.sandbox.supply.cache import cached_folder
from tests.support.downloads import conda_files, debian_files

# Debian drops a package's old versions from its mirrors, so these pin the release: drivers 535 and 550.
DEBIAN_SUITES = ("bookworm", "trixie")
DEBIAN_PACKAGES = ("libcuda1", "libnvidia-ml1", "nvidia-smi")
CONDA_DRIVER = "cuda-compat-impl==595.45.04"
HEADER_WHEELS = ("nvidia-cuda-runtime==13.5.76", "nvidia-nvml-dev==13.5.79")


@dataclass(frozen=True)
class RealDriver:
    version: str
    libcuda: Path
    libnvidia_ml: Path | None


def real_drivers() -> list[RealDriver]:
    """Oldest first. The newest has no NVML: NVIDIA's compatibility package holds only libcuda."""
    folders = [*(_debian(suite) for suite in DEBIAN_SUITES), conda_files(CONDA_DRIVER)]
    drivers = []
    for folder in folders:
        libcuda = _find(folder, "libcuda.so.*.*")
        version = libcuda.name.removeprefix("libcuda.so.")
        drivers.append(RealDriver(version, libcuda, _find(folder, f"libnvidia-ml.so.{version}")))
    return drivers


def real_nvidia_smi() -> Path:
    return _find(_debian(DEBIAN_SUITES[-1]), "nvidia-smi")


def real_headers() -> Path:
    """The folder with cuda.h, cudaTypedefs.h and nvml.h."""
    return _find(cached_folder("nvidia-headers", HEADER_WHEELS, _fetch_headers), "cuda.h").parent


def _find(folder, pattern):
    files = (path for path in sorted(folder.rglob(pattern)) if path.is_file() and not path.is_symlink())
    return next((path for path in files if "share" not in path.relative_to(folder).parts), None)


def _debian(suite):
    return debian_files(suite, "non-free", DEBIAN_PACKAGES)


def _fetch_headers(folder):
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    subprocess.run([*download, *HEADER_WHEELS], check=True)
    for wheel in folder.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if name.endswith(".h")])
        wheel.unlink()
