"""What a node's kernel says of its PCI devices and its modules, as files to mount over /sys and /proc."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpupool.simulated_driver.cards import InstalledCard

NVIDIA = 0x10DE
PCI = Path("sys/bus/pci")
MODULES = Path("sys/module")
DRIVERS = Path("proc/driver")
# containerd asks whether overlay has this parameter.
OVERLAY_INDEX = MODULES / "overlay/parameters/index"


class Function(NamedTuple):
    address: str
    vendor: int
    device: int
    class_code: int
    numa_node: int = 0


# Every node has these, so that whatever looks for cards must check both the vendor and the class.
MAINBOARD = (
    Function("0000:00:00.0", 0x8086, 0x2020, 0x060000),  # Intel's host bridge
    Function("0000:03:00.0", 0x1A03, 0x2000, 0x030000),  # ASPEED's VGA, on the management controller
    Function("0000:05:00.0", 0x15B3, 0x101B, 0x020700),  # Mellanox's InfiniBand adapter
    Function("0000:07:00.0", NVIDIA, 0x05B1, 0x060400),  # NVIDIA's PCIe bridge
    Function("0000:08:00.1", NVIDIA, 0x10F8, 0x040300),  # NVIDIA's audio function
)


def lay_out(root: Path, cards: Sequence[InstalledCard]) -> dict[str, Path]:
    """Returns the mounts that show the node these devices in place of the host's."""
    for function in (*MAINBOARD, *map(_function_of, cards)):
        folder = root / PCI / "devices" / function.address
        _write(folder / "vendor", f"{function.vendor:#06x}")
        _write(folder / "device", f"{function.device:#06x}")
        _write(folder / "class", f"{function.class_code:#08x}")
        _write(folder / "numa_node", str(function.numa_node))
    _write(root / MODULES / "firmware_class/parameters/path", "")
    if ("/" / OVERLAY_INDEX).exists():
        _write(root / OVERLAY_INDEX, ("/" / OVERLAY_INDEX).read_text().strip())
    (root / DRIVERS).mkdir(parents=True, exist_ok=True)
    bus = PCI if ("/" / PCI).is_dir() else PCI.parent  # sysfs lets nobody make a mount point
    return {f"/{folder}": root / folder for folder in (bus, MODULES, DRIVERS)}


def show_module(root: Path, cards: Sequence[InstalledCard], version: str) -> None:
    for name, text in (("version", version), ("refcnt", "0"), ("initstate", "live")):
        _write(root / MODULES / "nvidia" / name, text)
    _write(root / DRIVERS / "nvidia/version", f"NVRM version: NVIDIA UNIX Open Kernel Module  {version}")
    (root / PCI / "drivers/nvidia").mkdir(parents=True, exist_ok=True)
    for card in cards:
        (root / PCI / "devices" / _function_of(card).address / "driver").symlink_to("../../drivers/nvidia")


def hide_module(root: Path) -> None:
    for link in (root / PCI).glob("devices/*/driver"):
        link.unlink()
    for folder in (MODULES, DRIVERS, PCI / "drivers"):
        shutil.rmtree(root / folder / "nvidia", ignore_errors=True)


def _function_of(card: InstalledCard) -> Function:
    device = card.model.pci_device_id >> 16  # NVML joins it with the vendor's
    return Function(f"0000:{card.pci_bus:02x}:00.0", NVIDIA, device, 0x030200, card.numa_node)


def _write(path: Path, line: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{line}\n")
