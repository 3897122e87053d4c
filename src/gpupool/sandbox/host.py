"""Whether this host can run a sandbox, found out before anything is downloaded."""

import os
import platform
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from gpupool.errors import GpupoolError

WITHOUT_ROOT = "To try a share with no cluster and no root, run `gpupool run --simulate T4 -- CMD`."
CAPABILITY_BITS = {
    "CAP_KILL": 5,
    "CAP_NET_ADMIN": 12,
    "CAP_SYS_PTRACE": 19,
    "CAP_SYS_ADMIN": 21,
    "CAP_MKNOD": 27,
}
EVERY_UID = ["0", "0", "4294967295"]  # the uid_map outside any user namespace
OLDEST_KERNEL = (5, 4)


@dataclass(frozen=True)
class Architecture:
    debian: str  # also its name in container images
    triplet: str
    loader: str


ARCHITECTURES = {
    "x86_64": Architecture("amd64", "x86_64-linux-gnu", "ld-linux-x86-64.so.2"),
    "aarch64": Architecture("arm64", "aarch64-linux-gnu", "ld-linux-aarch64.so.1"),
}


def architecture() -> Architecture:
    return ARCHITECTURES[platform.machine()]


def require_root() -> None:
    if platform.system() != "Linux":
        raise GpupoolError(
            f"the sandbox needs Linux, and this is {platform.system()}. "
            "Run gpupool in a Linux VM (Lima, Multipass or WSL 2, for example)."
        )
    if os.geteuid() != 0:
        again = shlex.join([*_this_program(), *sys.argv[1:]])
        raise GpupoolError(
            f"the sandbox needs root, to make namespaces and cgroups. Run `sudo {again}`.\n{WITHOUT_ROOT}"
        )


def as_typed(arguments: str) -> str:
    """A command of this program, as its user would have to type it."""
    sudo = ["sudo"] if "SUDO_USER" in os.environ else []
    return f"{shlex.join([*sudo, *_this_program()])} {arguments}"


def _this_program() -> list[str]:
    """By its path, since sudo's PATH has no virtual environment."""
    started_by = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    is_script = started_by == sys.argv[:1] and os.access(sys.argv[0], os.X_OK)
    return started_by if is_script else [sys.executable, *started_by]


def require_suitable_host() -> None:
    require_root()
    if obstacle := _platform_obstacle() or _privilege_obstacle():
        raise GpupoolError(f"the sandbox cannot run here: {obstacle}\n{WITHOUT_ROOT}")


def _platform_obstacle() -> str | None:
    if platform.machine() not in ARCHITECTURES:
        return f"it has binaries for x86_64 and aarch64, not {platform.machine()}."
    kernel = tuple(int(number) for number in re.findall(r"\d+", platform.release())[:2])
    if kernel < OLDEST_KERNEL:
        return f"it needs Linux 5.4 or newer, and this is {platform.release()}. Use a Linux VM."
    if platform.libc_ver()[0] != "glibc":
        return "it needs a distribution with glibc. Use a Debian VM."
    return None


def _privilege_obstacle() -> str | None:
    advice = "In a container, start it with --privileged; otherwise use a Linux VM."
    if missing := missing_capabilities(Path("/proc/self/status").read_text()):
        return f"this process lacks {', '.join(missing)}. {advice}"
    if Path("/proc/self/uid_map").read_text().split() != EVERY_UID:
        return "this is a user namespace, whose root cannot make device nodes. Use real root or a Linux VM."
    probe = subprocess.run(python_module("isolation.probe"), capture_output=True, text=True, check=False)
    return f"{probe.stderr.strip()}. {advice}" if probe.returncode else None


def missing_capabilities(process_status: str) -> list[str]:
    effective = int(process_status.split("CapEff:")[1].split()[0], 16)
    return [name for name, bit in CAPABILITY_BITS.items() if not effective >> bit & 1]


def python_module(name: str) -> list[str]:
    """The argv that runs one of this package's modules. -P keeps the working directory off sys.path."""
    return [sys.executable, "-P", "-m", f"gpupool.sandbox.{name}"]
