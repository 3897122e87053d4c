"""Lays the driver's files out under a root, as a real host has them."""

import os
import platform
import stat
from collections.abc import Sequence
from pathlib import Path

import msgspec
import yaml

from gpupool.assets import native_dir
from gpupool.errors import GpupoolError
from gpupool.files import write_atomically
from gpupool.simulated_driver.cards import CardModel, InstalledCard, install_cards
from gpupool.simulated_driver.cdi import cdi_spec
from gpupool.simulated_driver.connection import SOCKET

# The release that the simulated libcuda is compared with. CUDA_VERSION is also in cuda/driver.h.
DRIVER_VERSION = "595.45.04"
CUDA_VERSION = 13020
LIBRARY_DIR = Path("usr/lib") / f"{platform.machine()}-linux-gnu"
LIBRARIES = ("libcuda.so", "libnvidia-ml.so")
DESCRIPTION = Path("etc/gpupool-simulated-driver.json")

# Linux sets majors 120 to 127 aside for local use. Mirrored in kernel/machine.h.
CARD_MAJOR, UVM_MAJOR = 120, 121
COMMON_NODES = {
    "nvidiactl": (CARD_MAJOR, 255),
    "nvidia-uvm": (UVM_MAJOR, 0),
    "nvidia-uvm-tools": (UVM_MAJOR, 1),
}


class MachineDescription(msgspec.Struct, frozen=True):
    """What `install_driver` leaves for the daemon."""

    cards: tuple[InstalledCard, ...]
    device_nodes: bool
    cgroup_memory_limits: bool


def install_driver(
    root: Path,
    cards: Sequence[CardModel],
    *,
    machine: str,
    device_nodes: bool,
    nvidia_smi: Path | None = None,
    cgroup_memory_limits: bool = False,
    built: Path | None = None,
) -> None:
    """Installs the libraries, tools, device nodes and CDI spec. Card UUIDs derive from `machine`.

    Without `device_nodes`, plain files stand for the nodes and no root is needed. `nvidia_smi` replaces the
    simulated one. `built` is a folder from native/build.py to use instead of the package's, such as a
    sanitizer build.
    """
    built = built or native_dir("simulated_driver")
    description = MachineDescription(install_cards(cards, machine), device_nodes, cgroup_memory_limits)
    nodes = {f"nvidia{card.minor}": (CARD_MAJOR, card.minor) for card in description.cards} | COMMON_NODES
    libraries = [Path("/") / LIBRARY_DIR / f"{library}.{DRIVER_VERSION}" for library in LIBRARIES]
    try:
        for library in LIBRARIES:
            _install_library(built / library, root / LIBRARY_DIR)
        _write(root / "usr/bin/nvidia-smi", (nvidia_smi or built / "nvidia-smi").read_bytes(), 0o755)
        _write(root / "usr/bin/nvidia-cdi-hook", (built / "nvidia-cdi-hook").read_bytes(), 0o755)
        _install_nodes(root / "dev", nodes, device_nodes)
        spec = cdi_spec(description.cards, list(COMMON_NODES), libraries)
        _write(root / "etc/cdi/nvidia.yaml", yaml.safe_dump(spec, explicit_start=True).encode())
        _write(root / DESCRIPTION, msgspec.json.encode(description))
        (root / SOCKET).parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GpupoolError(f"cannot install the simulated driver under {root}: {error}") from error


def read_description(root: Path) -> MachineDescription:
    try:
        return msgspec.json.decode((root / DESCRIPTION).read_bytes(), type=MachineDescription)
    except (OSError, msgspec.DecodeError) as error:
        raise GpupoolError(
            f"{root} holds no simulated driver ({error}). Install one with install_driver."
        ) from error


def _write(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content, mode)


def _install_library(source: Path, folder: Path) -> None:
    versioned, soname = f"{source.name}.{DRIVER_VERSION}", f"{source.name}.1"
    _write(folder / versioned, source.read_bytes(), 0o755)
    for link, target in ((soname, versioned), (source.name, soname)):
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(target)


def _install_nodes(folder: Path, nodes: dict[str, tuple[int, int]], real: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, numbers in nodes.items():
        path = folder / name
        path.unlink(missing_ok=True)
        if real:
            os.mknod(path, stat.S_IFCHR, os.makedev(*numbers))
        else:
            path.touch()
        path.chmod(0o666)
