"""Lays the driver's files out under a root, as a real host has them."""

import os
import platform
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path

import msgspec
import yaml

from gpupool.assets import native_dir
from gpupool.errors import GpupoolError
from gpupool.files import write_atomically
from gpupool.simulated_driver import mig
from gpupool.simulated_driver.cards import InstalledCard, install_cards
from gpupool.simulated_driver.cdi import cdi_spec
from gpupool.simulated_driver.connection import SOCKET
from gpupool.simulated_driver.models import CardModel


class Release(msgspec.Struct, frozen=True):
    cuda_version: int  # also in native/simulated_driver/releases
    libcuda: str  # the built file


DRIVER_VERSION = "595.45.04"  # the release that the simulated libcuda is compared with
OLD_DRIVER_VERSION = "550.163.01"  # from before the checkpoint calls
RELEASES = {
    DRIVER_VERSION: Release(13020, "libcuda.so"),
    OLD_DRIVER_VERSION: Release(12040, "libcuda-550.so"),
}
LIBRARY_DIR = Path("usr/lib") / f"{platform.machine()}-linux-gnu"
DESCRIPTION = Path("etc/gpupool-simulated-driver.json")
MIG_MINORS = Path("proc/driver/nvidia-caps/mig-minors")

# Linux sets majors 120 to 127 aside for local use. Mirrored in kernel/machine.h.
CARD_MAJOR, UVM_MAJOR, CAPABILITY_MAJOR = 120, 121, 122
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
    driver_version: str = DRIVER_VERSION


def install_driver(
    root: Path,
    cards: Sequence[CardModel],
    *,
    machine: str,
    device_nodes: bool,
    nvidia_smi: Path | None = None,
    cgroup_memory_limits: bool = False,
    driver_version: str = DRIVER_VERSION,
    built: Path | None = None,
) -> None:
    """Installs the libraries, tools, device nodes and CDI spec. Card UUIDs derive from `machine`.

    Without `device_nodes`, plain files stand for the nodes and no root is needed. `nvidia_smi` replaces the
    simulated one. `built` is a folder from native/build.py to use instead of the package's, such as a
    sanitizer build.
    """
    if driver_version not in RELEASES:
        raise GpupoolError(f"driver {driver_version!r} is not simulated. Use {' or '.join(RELEASES)}.")
    sources = {"libcuda.so": RELEASES[driver_version].libcuda, "libnvidia-ml.so": "libnvidia-ml.so"}
    built = built or native_dir("simulated_driver")
    description = MachineDescription(
        install_cards(cards, machine), device_nodes, cgroup_memory_limits, driver_version
    )
    nodes = {f"nvidia{card.minor}": (CARD_MAJOR, card.minor) for card in description.cards} | COMMON_NODES
    libraries = [Path("/") / LIBRARY_DIR / f"{library}.{driver_version}" for library in sources]
    try:
        for library, source in sources.items():
            _install_library(built / source, root / LIBRARY_DIR, library, driver_version)
        _write(root / "usr/bin/nvidia-smi", (nvidia_smi or built / "nvidia-smi").read_bytes(), 0o755)
        _write(root / "usr/bin/nvidia-cdi-hook", (built / "nvidia-cdi-hook").read_bytes(), 0o755)
        _install_nodes(root / "dev", nodes, device_nodes)
        if any(card.mig_profiles for card in cards):
            _install_capabilities(root, description)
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


def _install_library(source: Path, folder: Path, name: str, version: str) -> None:
    versioned, soname = f"{name}.{version}", f"{name}.1"
    _write(folder / versioned, source.read_bytes(), 0o755)
    for link, target in ((soname, versioned), (name, soname)):
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(target)


def _install_capabilities(root: Path, description: MachineDescription) -> None:
    minors, folder = [mig.CONFIG_MINOR, mig.MONITOR_MINOR], root / "dev/nvidia-caps"
    for card in description.cards:
        minors += [each for one in card.model.instances or () for each in one.capability_minors(card.minor)]
    shutil.rmtree(folder, ignore_errors=True)
    nodes = {f"nvidia-cap{minor}": (CAPABILITY_MAJOR, minor) for minor in minors}
    _install_nodes(folder, nodes, description.device_nodes, 0o444)
    (folder / f"nvidia-cap{mig.CONFIG_MINOR}").chmod(0o400)
    _write(root / MIG_MINORS, mig.minors_table(len(description.cards)).encode())


def _install_nodes(folder: Path, nodes: dict[str, tuple[int, int]], real: bool, mode: int = 0o666) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, numbers in nodes.items():
        path = folder / name
        path.unlink(missing_ok=True)
        if real:
            os.mknod(path, stat.S_IFCHR, os.makedev(*numbers))
        else:
            path.touch()
        path.chmod(mode)
