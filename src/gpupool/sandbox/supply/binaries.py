"""What a sandbox runs, and the versions."""

import functools
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpupool.sandbox.host import architecture
from gpupool.sandbox.supply import conda, debian
from gpupool.sandbox.supply.cache import cached_folder

KUBERNETES_VERSION = os.environ.get("GPUPOOL_KUBERNETES_VERSION") or "1.34.3"
KUBERNETES_SPECS = (
    *(f"kubernetes-{part}=={KUBERNETES_VERSION}" for part in ("server", "node", "client")),
    "kubernetes-helm==4.2.0",
    "runc==1.4.1",
    "coredns==1.8.4",
)
KUBERNETES_PREFIX = Path("/opt/kubernetes")  # on the machines
PYTHON_PREFIX = Path("/opt/python")  # in the images
BASE_PACKAGES = ("libc-bin", "libstdc++6", "busybox", "dash", "bash")
# conda-forge has none of these but etcd, and its etcd is too old for this Kubernetes.
MACHINE_PACKAGES = (
    *("containerd", "containernetworking-plugins", "catatonit", "etcd-server"),
    *("iproute2", "iptables", "mount"),
)
BASE_FILES = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/os-release": f'ID=debian\nPRETTY_NAME="gpupool sandbox (Debian {debian.SUITE})"\n',
}


@dataclass(frozen=True)
class Binaries:
    base: Path  # a root file system: glibc, shells and busybox. The images start from it too.
    machine: Path  # what machines have on top of that
    kubernetes: Path  # a conda prefix
    python: Path  # a conda prefix of this interpreter's version, so that its extension modules load


def fetch_binaries(progress: Callable[[str], None]) -> Binaries:
    def from_debian(folder: Path) -> None:
        progress("Downloading containerd, etcd and the nodes' system (first run only)")
        _build_roots(folder / "base", folder / "machine")

    roots = cached_folder(
        "debian", (debian.SUITE, BASE_PACKAGES, MACHINE_PACKAGES, architecture()), from_debian
    )
    return Binaries(
        base=roots / "base",
        machine=roots / "machine",
        kubernetes=_kubernetes(progress),
        python=_from_conda("Python for the images", (_python_spec(),), PYTHON_PREFIX, progress),
    )


def helm_binary() -> Path:
    """The pinned Helm, fetched if need be. This needs neither root nor a cluster."""
    return _kubernetes(lambda _: None) / "bin/helm"


def _kubernetes(progress: Callable[[str], None]) -> Path:
    return _from_conda(
        f"Kubernetes {KUBERNETES_VERSION} and Helm", KUBERNETES_SPECS, KUBERNETES_PREFIX, progress
    )


def _from_conda(title: str, specs: tuple[str, ...], runs_from: Path, progress: Callable[[str], None]) -> Path:
    def build(folder: Path) -> None:
        progress(f"Downloading {title} (first run only)")
        conda.install_environment(specs, folder, runs_from)

    return cached_folder(runs_from.name, (specs, runs_from, architecture()), build)


def _python_spec() -> str:
    major, minor = sys.version_info[:2]
    build = f"*_cp{major}{minor}{sys.abiflags}" if minor >= 13 else "*_cpython"
    return f"python {major}.{minor}.* {build}"


def _build_roots(base: Path, machine: Path) -> None:
    archive = debian.Archive.open(architecture().debian)
    base_packages = archive.with_libraries(BASE_PACKAGES)
    archive.unpack(base_packages, base)
    _finish_base(base)
    archive.unpack(archive.with_libraries(MACHINE_PACKAGES) - base_packages, machine)
    for family in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            (machine / "usr/sbin" / f"{family}{suffix}").symlink_to("xtables-nft-multi")


def _finish_base(root: Path) -> None:
    """Does what base-files and the packages' install scripts would."""
    for folder in ("dev", "proc", "sys", "run", "mnt", "root", "tmp", "var/tmp", "usr/local/bin"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for folder in ("tmp", "var/tmp"):
        (root / folder).chmod(0o1777)
    for name in ("bin", "sbin", "lib", "lib64"):
        if (root / "usr" / name).is_dir():
            (root / name).symlink_to(f"usr/{name}")
    (root / "var/run").symlink_to("../run")
    for name, text in BASE_FILES.items():
        (root / name).write_text(text)
    run = functools.partial(subprocess.run, check=True, capture_output=True, text=True, env={})
    libraries = root / "usr/lib" / architecture().triplet
    loader = [f"./{architecture().loader}", "--library-path", "."]
    for applet in run([*loader, "../../bin/busybox", "--list"], cwd=libraries).stdout.split():
        if not os.path.lexists(root / "usr/bin" / applet):
            (root / "usr/bin" / applet).symlink_to("busybox")
    run([root / "usr/sbin/ldconfig", "-r", root])
