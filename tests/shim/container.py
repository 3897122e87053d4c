"""A container's view of a share: a small image, the agent's mounts, and private mount and PID namespaces."""

import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from gpupool.model.grant import CardShare
from gpupool.shim import Limits, Mount, install_shim, prepare_tenant
from tests.support.downloads import conda_files, debian_files

DRIVER_DIR = "/usr/lib64"
OLD_GLIBC = f"sysroot_linux-{platform.machine().replace('x86_64', '64')}==2.17"
LOADER = {"x86_64": "lib64/ld-linux-x86-64.so.2", "aarch64": "lib/ld-linux-aarch64.so.1"}[platform.machine()]
DRIVER_NEEDS = ("libdl.so.2", "libpthread.so.0", "libm.so.6", "librt.so.1")


def host_glibc():
    return Path(re.search(r"/\S+(?=/libc\.so\.6)", Path("/proc/self/maps").read_text())[0])


def old_glibc():
    """The folder of glibc 2.17's libraries."""
    return next(conda_files(OLD_GLIBC).rglob("libc.so.6")).parent


def musl_libc():
    """musl's libc.so, which is also its loader."""
    return next(debian_files("bookworm", "main", ("musl",)).rglob("libc.so"))


class Container:
    """Each `start` is a new container from the same image and tenant files, as after a restart."""

    def __init__(self, folder, machine, glibc, libraries=DRIVER_NEEDS):
        self.root = folder / "image"
        self.root.mkdir(mode=0o755)
        card = CardShare(uuid=machine.uuids[0], memory_mib=2048)
        limits = Limits((card,), machine.driver_version, ("/usr/lib/elsewhere", DRIVER_DIR))
        self.mounts = prepare_tenant(folder / "tenant", install_shim(folder / "shim"), limits)
        self.mounts += [
            Mount(machine.root / "run", "/run", read_only=False),
            Mount(machine.root / "dev", str(machine.root / "dev"), read_only=False),
        ]
        if glibc:
            self.add(glibc / Path(LOADER).name, LOADER)
            for name in ("libc.so.6", *libraries):
                self.add(glibc / name, f"lib64/{name}")
        for library in machine.library_dir.iterdir():
            self.add(library, f"{DRIVER_DIR}/{library.name}", follow_symlinks=False)
        self.write("etc/ld.so.conf", "/lib64\n/usr/lib64\n")
        self.update_loader_cache()

    def add(self, source, path, follow_symlinks=True):
        target = self.root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target, follow_symlinks=follow_symlinks)
        return target

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def update_loader_cache(self):
        subprocess.run(
            ["/sbin/ldconfig", "-X", "-c", "compat", "-r", self.root], check=True, capture_output=True
        )

    def _mount_commands(self):
        yield ["mount", "--bind", self.root, self.root]
        for mount in self.mounts:
            target = self.root / mount.container_path.lstrip("/")
            if mount.host_path.is_dir():
                target.mkdir(parents=True, exist_ok=True)
            else:
                target.touch()
            yield ["mount", "--bind", "-o", "ro" if mount.read_only else "rw", mount.host_path, target]
        (self.root / "proc").mkdir(exist_ok=True)
        yield ["mount", "-t", "proc", "proc", self.root / "proc"]
        yield ["mount", "-o", "remount,bind,ro", self.root]

    def start(self, *command, uid=0, **variables):
        """The command gets `variables` and no others, and a read-only root."""
        settings = [f"{name}={value}" for name, value in variables.items()]
        chroot = [shutil.which("unshare"), f"--root={self.root}", f"--setuid={uid}", f"--setgid={uid}"]
        commands = [*self._mount_commands(), ["exec", "env", "-i", *settings, *chroot, *command]]
        script = " && ".join(shlex.join(map(str, command)) for command in commands)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            ["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", script], text=True, **pipes
        )

    def run(self, *command, **options):
        """Returns what it printed, having checked that it succeeded in silence."""
        process = self.start(*command, **options)
        output, errors = process.communicate()
        assert (process.returncode, errors) == (0, "")
        return output.strip()
