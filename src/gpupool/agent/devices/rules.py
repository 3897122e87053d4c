"""The rules by which a container's cgroups allow devices: a list under v1, BPF programs under v2."""

import ctypes
import os
import platform
import struct
import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from gpupool.agent.containers.processes import parse_cgroups
from gpupool.agent.devices import probe as device_probe
from gpupool.errors import GpupoolError

PROBE_TIMEOUT_S = 5
BPF_SYSCALL = {"x86_64": 321, "aarch64": 280}.get(platform.machine(), -1)
BPF_PROG_QUERY, BPF_CGROUP_DEVICE, BPF_F_QUERY_EFFECTIVE = 16, 6, 1
MAX_PROGRAMS = 64
# Of `union bpf_attr`: the cgroup, the kind of program, flags in and out, the array of IDs and its length.
_QUERY = struct.Struct("=IIIIQI100x")
_libc = ctypes.CDLL(None)


class ProbeError(GpupoolError):
    """It is not known what a container may open."""


def find_cgroups(mounts: Path, pod_uids: Collection[str]) -> dict[str, list[Path]]:
    """By container ID, the folders that hold those pods' containers, in each hierarchy that rules devices."""
    is_v2 = (mounts / "cgroup.controllers").exists()
    found: dict[str, list[Path]] = {}
    for hierarchy in [mounts] if is_v2 else [mounts / "devices", mounts / "unified"]:
        for folder, children, _ in os.walk(hierarchy):
            origin = parse_cgroups(folder.removeprefix(str(hierarchy)))
            # CRI-O's monitor has a cgroup with the container's ID too.
            if (origin.pod_uid and origin.pod_uid not in pod_uids) or "crio-conmon-" in folder:
                children.clear()
            # crun, or systemd in the container, keeps the processes further down.
            elif origin.pod_uid and origin.container_id and _has_processes(Path(folder)):
                found.setdefault(origin.container_id, []).append(Path(folder))
                children.clear()
    return found


def rules_of(cgroups: Sequence[Path]) -> tuple[bytes, ...] | None:
    """Changes whenever the rules do. None if they cannot be read."""
    try:
        return tuple(map(_rules_of, cgroups))
    except OSError:
        return None


def denied_nodes(cgroups: Sequence[Path], nodes: Sequence[Path]) -> list[str]:
    """The names of the device nodes that a process in those cgroups cannot open. The kernel is the judge."""
    command = [sys.executable, "-I", "-S", device_probe.__file__, *map(str, cgroups), "--", *map(str, nodes)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=PROBE_TIMEOUT_S, check=False)
    except subprocess.TimeoutExpired as error:
        raise ProbeError("its cgroup is frozen, or has no CPU to spare") from error
    except OSError as error:
        raise ProbeError(f"cannot start a process: {error.strerror}") from error
    if result.returncode:
        raise ProbeError(result.stderr.strip() or "the check was killed")
    return [Path(line).name for line in result.stdout.splitlines()]


def _has_processes(cgroup: Path) -> bool:
    try:
        return bool((cgroup / "cgroup.procs").read_bytes())
    except OSError:
        return False


def _rules_of(cgroup: Path) -> bytes:
    try:
        return (cgroup / "devices.list").read_bytes()
    except FileNotFoundError:
        return _program_ids(cgroup)


def _program_ids(cgroup: Path) -> bytes:
    """A program cannot be edited, only replaced."""
    ids = (ctypes.c_uint32 * MAX_PROGRAMS)()
    folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fields = (folder, BPF_CGROUP_DEVICE, BPF_F_QUERY_EFFECTIVE, 0, ctypes.addressof(ids), MAX_PROGRAMS)
        query = ctypes.create_string_buffer(_QUERY.pack(*fields))
        if _libc.syscall(BPF_SYSCALL, BPF_PROG_QUERY, query, _QUERY.size):
            raise OSError("the kernel does not list the cgroup's device programs")
    finally:
        os.close(folder)
    return bytes(ids)
