#!/usr/bin/env python3
"""Stands in for `nvidia-driver init` of NVIDIA's driver image: the same steps, files and failures.

This file stands alone and needs only the standard library: it is copied into container images.
"""

import fcntl
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

RUN = Path("/run/nvidia")
KERNEL = RUN / ".kernel"
ROOTFS = RUN / "driver"
PID_FILE = RUN / "nvidia-driver.pid"
DIGEST_FILE = RUN / "nvidia-driver.state"
STATUS_FILE = RUN / "validations/.driver-daemons-status"
PERSISTENCED = "run/nvidia-persistenced"
BUILD_FAILS = Path("/drivers/build-fails")
STOP_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
IN_USE = "Could not unload NVIDIA driver kernel modules, driver is in use"
BUILD_LOG = """\
/usr/src/nvidia-{version}/kernel-open/nvidia/nv-mmap.c: In function 'nvidia_mmap_helper':
/usr/src/nvidia-{version}/kernel-open/nvidia/nv-mmap.c:452:23: error: assignment of read-only member 'vm_flags'
make[3]: *** [scripts/Makefile.build:243: /usr/src/nvidia-{version}/kernel-open/nvidia/nv-mmap.o] Error 1
make: *** [Makefile:82: modules] Error 2"""  # noqa: E501


def init(version: str) -> None:
    print("\n========== NVIDIA Software Installer ==========\n")
    release = os.uname().release
    print(f"Starting installation of NVIDIA driver version {version} for Linux kernel version {release}\n")
    lock_pid_file()
    require_node()
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    write(STATUS_FILE, "NotReady")
    digest = os.environ.get("DRIVER_CONFIG_DIGEST", "")
    if is_loaded_with(digest):
        print("The NVIDIA driver is already loaded with the desired configuration")
        unmount_rootfs()
    else:
        if not unload():
            sys.exit(1)
        unmount_rootfs()
        build_and_load(version)
    install_userspace(version)
    write(STATUS_FILE, "Ready")
    mount_rootfs()
    write(DIGEST_FILE, digest)
    print("Done, now waiting for signal")
    signal.sigwait(STOP_SIGNALS)
    print("Caught signal")
    if not unload():  # NVIDIA's would stay until it is killed, and leave the same behind
        sys.exit(1)
    unmount_rootfs()
    PID_FILE.unlink()


def lock_pid_file() -> None:
    if not RUN.is_dir():
        sys.exit(f"nvidia-driver: {PID_FILE}: No such file or directory")
    descriptor = os.open(PID_FILE, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit("An instance of the NVIDIA driver is already running, aborting")
    os.write(descriptor, b"%d\n" % os.getpid())


def require_node() -> None:
    if not KERNEL.is_dir():  # not a bare node, so its own driver is loaded
        sys.exit(IN_USE)
    # A container has the real host's /sys and /proc, which know nothing of the simulated module.
    for folder in ("sys/module", "proc/driver"):
        if subprocess.call(["mount", "--bind", KERNEL / folder, f"/{folder}"], stderr=subprocess.DEVNULL):
            sys.exit("modprobe: ERROR: could not insert 'nvidia': Operation not permitted")


def is_loaded_with(digest: str) -> bool:
    loaded = Path("/sys/module/nvidia/refcnt").exists() and DIGEST_FILE.exists()
    return bool(digest) and loaded and DIGEST_FILE.read_text().strip() == digest


def build_and_load(version: str) -> None:
    kind = os.environ.get("KERNEL_MODULE_TYPE") or "auto"
    if kind not in ("auto", "open", "proprietary"):
        sys.exit(f"invalid value for the KERNEL_MODULE_TYPE variable: {kind}")
    print("Installing Linux kernel headers...\nCompiling NVIDIA driver kernel modules...")
    if BUILD_FAILS.exists():
        print(BUILD_LOG.format(version=version))
        unload()
        unmount_rootfs()
        sys.exit(2)
    print("Installing NVIDIA driver kernel modules...\nLoading NVIDIA driver kernel modules...")
    if (answer := ask_kernel(f"load {version}")) != "ok":
        sys.exit(f"modprobe: ERROR: could not insert 'nvidia': {answer}")


def unload() -> bool:
    print("Unloading NVIDIA driver kernel modules...")
    if not (unloaded := ask_kernel("unload") == "ok"):
        print(IN_USE, file=sys.stderr)
    return unloaded


def ask_kernel(request: str) -> str:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(str(KERNEL / "modules.sock"))
        connection.send(request.encode())
        return connection.recv(256).decode()


def install_userspace(version: str) -> None:
    print("Installing userspace components (libraries and binaries)...")
    libraries = [*KERNEL.glob(f"usr/lib/*/*.so.{version}"), *KERNEL.glob("usr/lib/*/*.so.1")]
    for source in (*libraries, *KERNEL.glob("usr/lib/*/*.so"), KERNEL / "usr/bin/nvidia-smi"):
        shutil.copy(source, "/" / source.relative_to(KERNEL), follow_symlinks=False)
    subprocess.check_call(["ldconfig"])
    for source in filter(Path.is_char_device, KERNEL.glob("dev/**/*")):
        node = "/" / source.relative_to(KERNEL)
        node.parent.mkdir(exist_ok=True)
        node.unlink(missing_ok=True)
        os.mknod(node, stat.S_IFCHR, source.stat().st_rdev)
        node.chmod(0o666)
    print("Starting NVIDIA persistence daemon...")
    Path("/", PERSISTENCED).mkdir(exist_ok=True)
    subprocess.check_call(["mount", "--bind", KERNEL / PERSISTENCED, f"/{PERSISTENCED}"])


def mount_rootfs() -> None:
    """The node sees it only if /run/nvidia is mounted with Bidirectional propagation."""
    print("Mounting NVIDIA driver rootfs...")
    ROOTFS.mkdir(exist_ok=True)
    for folder in ("", "dev", "proc", PERSISTENCED):
        subprocess.check_call(["mount", "--bind", f"/{folder}", ROOTFS / folder])


def unmount_rootfs() -> None:
    print("Unmounting NVIDIA driver rootfs...")
    while ROOTFS.is_mount():
        subprocess.check_call(["umount", "-l", ROOTFS])


def write(path: Path, line: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{line}\n")


if __name__ == "__main__":
    if sys.argv[1:2] != ["init"]:
        sys.exit("Usage: nvidia-driver init")
    init(os.environ.get("DRIVER_VERSION") or sys.exit("DRIVER_VERSION: Missing DRIVER_VERSION env"))
