"""What a sandbox could leave behind on its host, seen without the sandbox's own code."""

import os
import socket
from contextlib import suppress
from pathlib import Path

# Those that a kubelet, kube-proxy, containerd or a CNI plugin sets if it can.
SYSCTLS = (
    *("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic*", "kernel/keys/root_max*", "kernel/hostname"),
    *("net/ipv4/ip_forward", "net/ipv4/conf/all/*", "net/bridge/*", "net/netfilter/nf_conntrack_max"),
    *("net/netfilter/nf_conntrack_tcp_*", "net/netfilter/nf_conntrack_buckets", "fs/inotify/*"),
)
NODE_PATHS = (
    *(
        "/var/lib/kubelet",
        "/var/lib/containerd",
        "/var/lib/cni",
        "/var/lib/etcd",
        "/var/log/pods",
        "/etc/cdi",
    ),
    *(
        "/run/containerd",
        "/run/netns",
        "/run/cdi",
        "/run/mount",
        "/run/nvidia-persistenced",
        "/dev/nvidiactl",
    ),
    *("/opt/containerd", "/opt/kubernetes", "/usr/libexec/kubernetes", "/usr/bin/nvidia-smi"),
)


def snapshot():
    return {
        "mounts": Path("/proc/self/mountinfo").read_text().splitlines(),
        "links": socket.if_nameindex(),
        "routes": Path("/proc/net/route").read_text(),
        "sysctls": {path: path.read_text() for glob in SYSCTLS for path in Path("/proc/sys").glob(glob)},
        "paths": [path for path in NODE_PATHS if os.path.lexists(path)],
        "cgroups": _cgroups(),
    }


def _cgroups():
    """Less the sandboxes' own, as other tests may start and stop theirs meanwhile."""
    found = set()
    for folder, children, _ in os.walk("/sys/fs/cgroup"):
        children[:] = [name for name in children if not name.startswith("gpupool-")]
        found.update(
            Path(folder, name) for name in children if name.startswith(("kube", "k8s", "node", "init"))
        )
    return found


def cgroups_named(name):
    return [Path(folder, name) for folder, children, _ in os.walk("/sys/fs/cgroup") if name in children]


def descendants(name):
    """Processes in the named cgroup, and any others in their private PID namespaces."""
    members = {pid for pid in _pids() if name in _read(pid, "cgroup")}
    namespaces = {_namespace(pid) for pid in members} - {_namespace("self"), None}
    return {pid for pid in _pids() if pid in members or _namespace(pid) in namespaces}


def still_running(pids):
    return {pid: _read(pid, "cmdline") for pid in pids if _read(pid, "cmdline")}


def _pids():
    return [path.name for path in Path("/proc").glob("[0-9]*")]


def _read(pid, name):
    with suppress(OSError):
        return Path("/proc", pid, name).read_text(errors="replace")
    return ""


def _namespace(pid):
    with suppress(OSError):
        return Path("/proc", pid, "ns/pid").readlink()
    return None
