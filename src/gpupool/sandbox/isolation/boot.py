"""Program: STATE MACHINE. Makes the machine's namespaces and root, and returns once its PID 1 runs.

Every mount is made after the mount namespace has gone private, so none shows on the host.
"""

import os
import socket
import stat
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from gpupool.sandbox.isolation import cgroups, syscalls
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.isolation.syscalls import bind, mount
from gpupool.sandbox.state import State

INIT = ["/usr/bin/catatonit", "-P"]  # reaps orphans, and nothing else
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0)}
DEVICE_LINKS = {
    "ptmx": "pts/ptmx",
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
}
# The kubelet sets these host-wide unless they hold these values already, so it is shown plain files that do.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
REAL_DRIVER_FOLDERS = (
    "proc/driver/nvidia",
    "proc/driver/nvidia-caps",
    "proc/driver/nvidia-uvm",
    "sys/module/nvidia",
)


def main() -> None:
    machine = Machine(State(Path(sys.argv[1])), sys.argv[2])
    _, _, folders = machine.layout()
    cgroups.join(folders.values())
    syscalls.unshare(*syscalls.NAMESPACES.keys() - {"mnt"})
    cgroups.join(folder / cgroups.LEAF for folder in folders.values())
    if "." in folders:
        cgroups.delegate_controllers(folders["."])
    failures, report = os.pipe()  # closed by a successful exec
    if (pid := os.fork()) == 0:
        try:
            _become_init(machine)
        except Exception as error:
            os.write(report, str(error).encode())
            os._exit(1)
    os.close(report)
    if failure := os.read(failures, 4096):
        os.waitpid(pid, 0)
        sys.exit(failure.decode())
    machine.record_init(pid)


def _become_init(machine: Machine) -> NoReturn:
    layers, mounts, cgroup_folders = machine.layout()
    os.umask(0o022)
    socket.sethostname(machine.name)
    syscalls.unshare("mnt")
    syscalls.set_mount_flags(Path("/"), syscalls.MS_REC | syscalls.MS_PRIVATE)
    os.chdir(machine.folder)  # overlay's options cannot hold just any path
    root = _mount_root(layers)
    for private in ("run", "mnt"):
        mount("tmpfs", root / private, "mode=755")
    _mount_dev(root / "dev", machine.files / "dev")
    _mount_proc(root / "proc")
    _mount_sys(root / "sys", cgroup_folders)
    for folder in REAL_DRIVER_FOLDERS:
        if (root / folder).is_dir():
            mount("tmpfs", root / folder, flags=syscalls.MS_RDONLY)
    for target, source in mounts.items():
        # What lies outside the state folder is the shared cache.
        bind(source, root / target.lstrip("/"), read_only=not source.is_relative_to(machine.state.folder))
    syscalls.switch_root(root)
    # New peer groups, as systemd makes them: mounts propagate to containers, and still not to the host.
    syscalls.set_mount_flags(Path("/"), syscalls.MS_REC | syscalls.MS_SHARED)
    os.execve(INIT[0], INIT, {})


def _mount_root(layers: Sequence[Path]) -> Path:
    for number, layer in enumerate(layers):
        bind(layer, Path(f"layers/{number}"))
    lower = ":".join(f"layers/{number}" for number in range(len(layers)))
    root, disk = Path("root"), Path("disk")

    def mount_overlay() -> None:
        for name in ("changes", "work", "var-lib"):
            (disk / name).mkdir(parents=True)
        mount("overlay", root, f"lowerdir={lower},upperdir={disk}/changes,workdir={disk}/work")

    try:
        mount_overlay()
    except OSError:  # the state folder is on overlayfs or NFS, which cannot hold an overlay's changes
        mount("tmpfs", disk, "mode=755")
        mount_overlay()
    bind(disk / "var-lib", root / "var/lib")
    return root


def _mount_dev(dev: Path, extra_devices: Path) -> None:
    mount("tmpfs", dev, "mode=755")
    nodes = {dev / name: (0o666, os.makedev(*number)) for name, number in DEVICES.items()}
    for path in filter(Path.is_char_device, extra_devices.rglob("*")):
        nodes[dev / path.relative_to(extra_devices)] = stat.S_IMODE(path.stat().st_mode), path.stat().st_rdev
    for node, (mode, number) in nodes.items():
        node.parent.mkdir(exist_ok=True)
        os.mknod(node, stat.S_IFCHR, number)
        node.chmod(mode)
    os.mknod(dev / "kmsg", stat.S_IFCHR | 0o400, os.makedev(1, 11))  # the kubelet reads OOM kills from it
    for name, target in DEVICE_LINKS.items():
        (dev / name).symlink_to(target)
    mount("devpts", dev / "pts", "newinstance,ptmxmode=666,mode=620")
    mount("tmpfs", dev / "shm", "mode=1777")
    mount("mqueue", dev / "mqueue")


def _mount_proc(proc: Path) -> None:
    mount("proc", proc)
    for group in (proc / "sys").iterdir():
        if group.name != "net":  # the only group that belongs to a namespace
            bind(group, group, read_only=True)
    for name, value in KUBELET_SYSCTLS.items():
        stand_in = Path(name.replace("/", "."))
        stand_in.write_text(f"{value}\n")
        if (proc / "sys" / name).exists():
            bind(stand_in, proc / "sys" / name)


def _mount_sys(sys_folder: Path, cgroup_folders: Mapping[str, Path]) -> None:
    mount("sysfs", sys_folder, flags=syscalls.MS_RDONLY)
    top = sys_folder / "fs/cgroup"
    if "." not in cgroup_folders:
        mount("tmpfs", top, "mode=755")
    for name, folder in cgroup_folders.items():
        bind(folder, top / name)
        for controller in name.split(",") if "," in name else ():
            (top / controller).symlink_to(name)


if __name__ == "__main__":
    main()
