"""The two device nodes that open an instance, beside its card's."""

import os
import re
import stat
from functools import cache
from pathlib import Path, PurePosixPath

from gpupool.agent.hardware.driver_files import DriverFiles
from gpupool.agent.hardware.nvml import InstanceFacts
from gpupool.errors import GpupoolError

FOLDER = "nvidia-caps"
MINORS = "/proc/driver/nvidia-caps/mig-minors"


def capability_nodes(files: DriverFiles, state_dir: Path, mig: InstanceFacts) -> dict[str, PurePosixPath]:
    """By their path in a container.

    NVML makes an instance's nodes only in its caller's /dev, and the agent cannot write to the node's. A
    runtime takes just the numbers from a node, so one that is missing there is made in `state_dir`.
    """
    level = f"gpu{mig.parent.minor}/gi{mig.gpu_instance_id}"
    nodes = {}
    try:
        for capability in (f"{level}/access", f"{level}/ci{mig.compute_instance_id}/access"):
            minor = int(_minors(files.here(MINORS))[capability])
            source = files.device_dir / FOLDER / f"nvidia-cap{minor}"
            if not files.here(source).exists():
                source = _make(state_dir / FOLDER / source.name, os.makedev(_major(files), minor))
            nodes[f"/dev/{FOLDER}/{source.name}"] = source
    except KeyError as error:
        raise GpupoolError(f"{MINORS} does not list {error}") from error
    except OSError as error:
        raise GpupoolError(f"its device nodes cannot be found or made: {error}") from error
    return nodes


@cache
def _minors(table: Path) -> dict[str, str]:
    """It lists every instance that there could be, so it never changes."""
    return dict(re.findall(r"^(\S+) ([0-9]+)$", table.read_text(), re.MULTILINE))


def _major(files: DriverFiles) -> int:
    for node in files.here(files.device_dir / FOLDER).glob("nvidia-cap*"):
        if node.is_char_device():
            return os.major(node.stat().st_rdev)
    if listed := re.search(rf"^ *([0-9]+) {FOLDER}$", files.here("/proc/devices").read_text(), re.MULTILINE):
        return int(listed[1])
    raise FileNotFoundError(f"/proc/devices does not list {FOLDER}")


def _make(path: Path, number: int) -> PurePosixPath:
    """The major number may be another after a reboot."""
    if not path.exists() or path.stat().st_rdev != number:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        os.mknod(path, stat.S_IFCHR, number)
        path.chmod(0o444)
    return PurePosixPath(path)
