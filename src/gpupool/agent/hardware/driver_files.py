"""Where the NVIDIA driver is on a node, seen through a mount of the node's root."""

import errno
import logging
import os
import platform
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

log = logging.getLogger(__name__)
# The GPU Operator's driver container comes first: a host may keep leftovers of an older install.
DRIVER_ROOTS = ("/run/nvidia/driver", "/")
MULTIARCH_DIR = f"/usr/lib/{platform.machine()}-linux-gnu"
LIBRARY_DIRS = (MULTIARCH_DIR, "/usr/lib64", "/usr/lib", "/lib64")
CONTROL_DEVICES = ("nvidiactl", "nvidia-uvm")
OPTIONAL_DEVICES = ("nvidia-uvm-tools", "nvidia-modeset")
PROGRAM_DIRS = ("/usr/bin", "/usr/sbin", "/bin")
# Without persistence mode, each card takes seconds to start.
PROGRAM_TIMEOUT_S = 120
MAX_LINKS = 40


@dataclass(frozen=True)
class DriverFiles:
    """Every path but `host_root` is as the node sees it."""

    host_root: Path
    root: PurePosixPath
    library_dir: PurePosixPath
    nvml: PurePosixPath

    def here(self, path: PurePosixPath | str) -> Path:
        return self.host_root / str(path).lstrip("/")

    def on_node(self, path: str) -> PurePosixPath | None:
        """Where the node's `path` leads. None if it is not there."""
        return _follow(self.host_root, PurePosixPath("/"), path)

    def find(self, folders: Iterable[str], name: str) -> PurePosixPath | None:
        """The file itself, behind any links. `folders` are below the driver's root."""
        found = (_follow(self.host_root, self.root, f"{folder}/{name}") for folder in folders)
        return next(filter(None, found), None)

    @property
    def library_dirs(self) -> tuple[str, ...]:
        """Below the driver's root. Debian keeps most of the libraries in a folder of their own."""
        return (str("/" / self.library_dir.relative_to(self.root)), *LIBRARY_DIRS)

    @property
    def device_dir(self) -> PurePosixPath:
        own = self.root / "dev"
        return own if self.here(own / "nvidiactl").exists() else PurePosixPath("/dev")

    def missing_devices(self, minors: Iterable[int] = ()) -> list[str]:
        names = (*CONTROL_DEVICES, *(f"nvidia{minor}" for minor in minors))
        return [name for name in names if not self.here(self.device_dir / name).exists()]

    def create_device_nodes(self, minors: Iterable[int] = ()) -> None:
        """After a boot they appear only when a program asks, and only in that program's own /dev.

        Not every driver package has nvidia-modprobe, and not every nvidia-smi loads nvidia-uvm.
        """
        minors = tuple(minors)
        for name, *arguments in (("nvidia-smi", "-L"), ("nvidia-modprobe", "-u", "-c=0")):
            if self.missing_devices(minors) and (program := self.find(PROGRAM_DIRS, name)):
                inside = f"/{program.relative_to(self.root)}"
                command = ["chroot", str(self.here(self.root)), inside, *arguments]
                try:
                    subprocess.run(command, check=True, timeout=PROGRAM_TIMEOUT_S, stdout=subprocess.DEVNULL)
                except (OSError, subprocess.SubprocessError) as error:
                    log.warning("running %s: %s", name, error)

    def link_device_nodes(self) -> None:
        """A container's /dev is a copy from its start, and NVML looks nowhere else."""
        for node in self.here(self.device_dir).glob("nvidia*"):
            if not os.path.lexists(own := Path("/dev", node.name)):
                own.symlink_to(node)


def find_driver(host_root: Path, root: str | None = None) -> DriverFiles | None:
    roots = (_follow(host_root, PurePosixPath("/"), each) for each in ((root,) if root else DRIVER_ROOTS))
    for candidate in filter(None, roots):
        for folder in LIBRARY_DIRS:
            if nvml := _follow(host_root, candidate, f"{folder}/libnvidia-ml.so.1"):
                return DriverFiles(host_root, candidate, nvml.parent, nvml)
    return None


def _follow(host_root: Path, root: PurePosixPath, path: str) -> PurePosixPath | None:
    """As in a chroot: an absolute link (Debian's alternatives, /var/run) would lead out of the mount."""
    done: list[str] = []
    remaining, links = path.split("/")[::-1], 0
    while remaining:
        if (part := remaining.pop()) in ("", ".", ".."):
            done = done[:-1] if part == ".." else done
            continue
        try:
            target = os.readlink("/".join((f"{host_root}{root}", *done, part)))  # noqa: PTH115 (faster)
        except OSError as error:
            if error.errno != errno.EINVAL:  # which says that it is there, and is no link
                return None
            done.append(part)
            continue
        if (links := links + 1) > MAX_LINKS:
            return None
        done = [] if target.startswith("/") else done
        remaining += target.split("/")[::-1]
    return root.joinpath(*done)
