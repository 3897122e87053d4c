"""Looks at a node through a mount of its root, for cards, a driver and a toolkit. Changes nothing."""

import re
from pathlib import Path

from gpupool.bringup.state.record import WORD, HostFacts

NVIDIA = "0x10de"
# VGA and 3D controllers: not a card's audio function, nor an NVSwitch.
GPU_CLASSES = ("0x0300", "0x0302")
# With the folders in which GKE and WSL keep theirs.
DRIVER_PROGRAMS = tuple(
    f"{folder}/nvidia-smi"
    for folder in ("usr/bin", "usr/local/bin", "opt/bin", "home/kubernetes/bin/nvidia/bin", "usr/lib/wsl/lib")
)
DRIVER_LIBRARIES = ("usr/lib*/libnvidia-ml.so.1", "usr/lib/*-linux-gnu/libnvidia-ml.so.1")
LOADED_DRIVER = ("sys/module/nvidia", "proc/driver/nvidia/version", "run/nvidia/driver/usr/bin/nvidia-smi")
# NVIDIA's image keeps DRIVER_CONFIG_DIGEST here, once it has loaded the driver.
DIGEST_FILE, OWN_DIGEST = "run/nvidia/nvidia-driver.state", "gpupool-"
TOOLKIT_PROGRAMS = tuple(
    f"{folder}/{name}"
    for folder in ("usr/bin", "usr/local/bin")
    for name in ("nvidia-ctk", "nvidia-container-runtime", "nvidia-cdi-hook")
)


def examine(root: Path) -> HostFacts:
    release = _os_release(root)
    return HostFacts(
        cards=_count_cards(root),
        os_id=release.get("ID", ""),
        os_version=release.get("VERSION_ID", ""),
        ostree_version=release.get("OSTREE_VERSION", ""),
        openshift_version=release.get("OPENSHIFT_VERSION", ""),
        driver_installed=_has_any(root, (*DRIVER_PROGRAMS, *DRIVER_LIBRARIES)),
        driver_loaded=_has_any(root, LOADED_DRIVER),
        driver_is_ours=_text(root / DIGEST_FILE).startswith(OWN_DIGEST),
        toolkit_installed=_has_any(root, TOOLKIT_PROGRAMS),
    )


def _count_cards(root: Path) -> int | None:
    # Tegra's and WSL's cards are not on the bus as NVIDIA's.
    opened = len([*root.glob("dev/nvidia[0-9]*"), *root.glob("dev/dxg")])
    try:
        devices = list((root / "sys/bus/pci/devices").iterdir())
    except OSError:
        return opened or None
    return sum(map(_is_usable_card, devices)) or opened


def _is_usable_card(device: Path) -> bool:
    if _text(device / "vendor") != NVIDIA or not _text(device / "class").startswith(GPU_CLASSES):
        return False
    # A card set aside for virtual machines is not the pool's.
    return not (device / "driver").resolve().name.endswith(("vfio-pci", "vfio_pci"))


def _has_any(root: Path, patterns: tuple[str, ...]) -> bool:
    """A link counts wherever it leads: an absolute one cannot be followed from here."""
    for pattern in patterns:
        folder, _, name = pattern.rpartition("/")
        if any((each / name).is_symlink() or (each / name).exists() for each in root.glob(folder)):
            return True
    return False


def _os_release(root: Path) -> dict[str, str]:
    own = root / "etc/os-release"
    if own.is_symlink() and (target := own.readlink()).is_absolute():
        own = root / target.relative_to("/")
    text = _text(own) or _text(root / "usr/lib/os-release")
    return dict(re.findall(rf"""^(\w+)=["']?({WORD})["']?\s*$""", text, re.MULTILINE))


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
