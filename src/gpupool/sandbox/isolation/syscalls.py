"""The Linux calls that Python 3.11 lacks. With these the host needs no mount, unshare or nsenter."""

import ctypes
import os
import signal
from pathlib import Path

NAMESPACES = {
    "mnt": 0x00020000,
    "cgroup": 0x02000000,
    "uts": 0x04000000,
    "ipc": 0x08000000,
    "pid": 0x20000000,
    "net": 0x40000000,
}
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 0x1, 0x20, 0x1000, 0x4000
MS_PRIVATE, MS_SLAVE, MS_SHARED = 0x40000, 0x80000, 0x100000
_MNT_DETACH = 2
_PR_SET_PDEATHSIG = 1
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 0x1, 0x4
_SYS_OPEN_TREE, _SYS_MOVE_MOUNT = 428, 429
_SYS_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, action: str, *arguments: int | str | Path) -> int:
    values = [ctypes.c_long(value) if isinstance(value, int) else os.fsencode(value) for value in arguments]
    result: int = getattr(_libc, function)(*values)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"could not {action}: {os.strerror(number)}")
    return result


def unshare(*kinds: str) -> None:
    _call("unshare", f"make namespaces ({', '.join(kinds)})", sum(NAMESPACES[kind] for kind in kinds))


def open_namespace(pid: int, kind: str) -> int:
    return os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)


def join_namespace(descriptor: int) -> None:
    """Moves the calling thread, and closes the descriptor."""
    try:
        _call("setns", "join a namespace", descriptor, 0)
    finally:
        os.close(descriptor)


def mount(kind: str, target: Path, options: str = "", flags: int = 0) -> None:
    target.mkdir(parents=True, exist_ok=True)
    _call("mount", f"mount {kind} on {target}", kind, target, kind, flags, options)


def bind(source: Path, target: Path, *, read_only: bool = False) -> None:
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    _call("mount", f"mount {source} on {target}", source, target, 0, MS_BIND, 0)
    if read_only:
        set_mount_flags(target, MS_REMOUNT | MS_BIND | MS_RDONLY)


def set_mount_flags(target: Path, flags: int) -> None:
    _call("mount", f"change the mount at {target}", 0, target, 0, flags, 0)


def switch_root(root: Path) -> None:
    """Makes `root` this mount namespace's /, and drops the old one."""
    os.chdir(root)
    _call("syscall", "change the root", _SYS_PIVOT_ROOT[os.uname().machine], ".", ".")
    _call("umount2", "drop the old root", ".", _MNT_DETACH)
    os.chdir("/")


def copy_tree(source: Path) -> int:
    """A bind mount that is attached nowhere yet, so that it can be taken to another namespace."""
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
    return _call("syscall", f"take {source} along", _SYS_OPEN_TREE, _AT_FDCWD, source, flags)


def attach_tree(tree: int, target: Path) -> None:
    _call(
        "syscall",
        f"mount on {target}",
        _SYS_MOVE_MOUNT,
        tree,
        "",
        _AT_FDCWD,
        target,
        _MOVE_MOUNT_F_EMPTY_PATH,
    )


def die_with_parent() -> None:
    _call("prctl", "follow the parent", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
