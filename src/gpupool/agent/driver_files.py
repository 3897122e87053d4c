"""Where the NVIDIA driver is on a node, seen through a mount of the node's root."""

import logging
import os
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

log = logging.getLogger(__name__)
# The GPU Operator's driver container comes first: a host may keep leftovers of an older install.
DRIVER_ROOTS = ("/run/nvidia/driver", "/")
MULTIARCH_DIR = f"/usr/lib/{platform.machine()}-linux-gnu"
LIBRARY_DIRS = (MULTIARCH_DIR, "/usr/lib64", "/usr/lib", "/lib64")
CONTROL_DEVICES = ("nvidiactl", "nvidia-uvm")
OPTIONAL_DEVICES = ("nvidia-uvm-tools", "nvidia-modeset")


@dataclass(frozen=True)
class DriverFiles:
    """Every path but `host_root` is as the node sees it."""

    host_root: Path
    root: PurePosixPath
    library_dir: PurePosixPath
    nvml: PurePosixPath

    def here(self, path: PurePosixPath | str) -> Path:
        return self.host_root / str(path).lstrip("/")

    @property
    def device_dir(self) -> PurePosixPath:
        own = self.root / "dev"
        return own if self.here(own / "nvidiactl").exists() else PurePosixPath("/dev")

    def missing_devices(self) -> list[str]:
        return [name for name in CONTROL_DEVICES if not self.here(self.device_dir / name).exists()]

    def create_device_nodes(self) -> None:
        """After a boot, nvidia-uvm appears only when a program on the host asks for it."""
        if not self.missing_devices() or not self.here(self.root / "usr/bin/nvidia-modprobe").exists():
            return
        try:
            subprocess.run(
                ["chroot", self.here(self.root), "/usr/bin/nvidia-modprobe", "-u", "-c=0"],
                check=True,
                timeout=30,
            )
        except (OSError, subprocess.SubprocessError) as error:
            log.warning("running nvidia-modprobe: %s", error)

    def link_device_nodes(self, own_dev: Path = Path("/dev")) -> None:
        """A container's /dev is a copy from its start, and NVML looks nowhere else."""
        for node in self.here(self.device_dir).glob("nvidia*"):
            if not os.path.lexists(own_dev / node.name):
                (own_dev / node.name).symlink_to(node)


def find_driver(host_root: Path, root: str | None = None) -> DriverFiles | None:
    for candidate in (root,) if root else DRIVER_ROOTS:
        for folder in LIBRARY_DIRS:
            link = PurePosixPath(candidate) / folder.lstrip("/") / "libnvidia-ml.so.1"
            if nvml := _follow(host_root, PurePosixPath(candidate), link):
                return DriverFiles(host_root, PurePosixPath(candidate), nvml.parent, nvml)
    return None


def _follow(host_root: Path, root: PurePosixPath, path: PurePosixPath) -> PurePosixPath | None:
    """Follows links by hand, because an absolute one (Debian's alternatives) would lead out of the mount."""
    for _ in range(8):
        here = host_root / path.relative_to("/")
        if not here.is_symlink():
            return path if here.is_file() else None
        target = here.readlink()
        joined = root / target.relative_to("/") if target.is_absolute() else path.parent / target
        path = PurePosixPath(os.path.normpath(joined))
    return None
