"""NVIDIA's real driver files, for tests. They are downloaded into the user's cache and never shipped."""

import asyncio
import fcntl
import hashlib
import io
import lzma
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import urllib.request
import zipfile
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpupool" / "nvidia"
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
    folders = [*(_debian(suite) for suite in DEBIAN_SUITES), _cached("compat-595", _fetch_conda_driver)]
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
    return _find(_cached("headers-13.5", _fetch_headers), "cuda.h").parent


def _find(folder, pattern):
    files = (path for path in sorted(folder.rglob(pattern)) if path.is_file() and not path.is_symlink())
    return next((path for path in files if "share" not in path.relative_to(folder).parts), None)


def _cached(name, fetch):
    folder = CACHE / platform.machine() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_name(f"{name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fetch(partial)
            partial.rename(folder)
    return folder


def _debian(suite):
    return _cached(suite, lambda folder: _fetch_debian(suite, folder))


def _debian_mirror():
    if mirror := os.environ.get("GPUPOOL_DEBIAN_MIRROR"):
        return mirror.rstrip("/")
    for path in [Path("/etc/apt/sources.list"), *sorted(Path("/etc/apt/sources.list.d").glob("*"))]:
        text = path.read_text() if path.is_file() else ""
        if match := re.search(r"^(?:URIs:|deb)\s(?:.*\s)?(https?://\S+/debian)/?(?:\s|$)", text, re.M):
            return match[1]
    raise RuntimeError("the apt sources name no Debian mirror. Set GPUPOOL_DEBIAN_MIRROR to one.")


def _download(url):
    with urllib.request.urlopen(url, timeout=120) as response:
        return response.read()


def _fetch_debian(suite, folder):
    mirror = _debian_mirror()
    arch = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    index = lzma.decompress(_download(f"{mirror}/dists/{suite}/non-free/binary-{arch}/Packages.xz")).decode()
    stanzas = [dict(re.findall(r"^(\w+): (.*)$", stanza, re.M)) for stanza in index.split("\n\n")]
    packages = {stanza.get("Package"): stanza for stanza in stanzas}
    for name in DEBIAN_PACKAGES:
        deb = _download(f"{mirror}/{packages[name]['Filename']}")
        if hashlib.sha256(deb).hexdigest() != packages[name]["SHA256"]:
            raise RuntimeError(f"{name} from {suite} does not match its checksum")
        with tarfile.open(fileobj=io.BytesIO(_deb_payload(deb))) as archive:
            archive.extractall(folder, [member for member in archive if member.isfile()], filter="data")


def _deb_payload(deb):
    """A .deb is an ar archive: 8 bytes of magic, then members with 60-byte headers, padded to even."""
    offset = 8
    while True:
        size = int(deb[offset + 48 : offset + 58])
        if deb.startswith(b"data.tar", offset):
            return deb[offset + 60 : offset + 60 + size]
        offset += 60 + size + size % 2


def _fetch_conda_driver(folder):
    import rattler
    from rattler.package_streaming import extract

    async def find():
        query = rattler.Gateway().query(
            ["conda-forge"], [rattler.Platform.current()], [CONDA_DRIVER], recursive=False
        )
        return next(record for records in await query for record in records)

    record = asyncio.run(find())
    archive = folder / record.file_name
    archive.write_bytes(_download(record.url))
    if hashlib.sha256(archive.read_bytes()).digest() != record.sha256:
        raise RuntimeError(f"{record.file_name} does not match its checksum")
    extract(archive, folder / "files")
    archive.unlink()


def _fetch_headers(folder):
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    subprocess.run([*download, *HEADER_WHEELS], check=True)
    for wheel in folder.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if name.endswith(".h")])
        wheel.unlink()
