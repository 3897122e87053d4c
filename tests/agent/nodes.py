"""A node's pods and processes, as the census sees them."""

import msgspec

from gpupool.agent.containers.pods import LocalPod
from gpupool.agent.containers.tenants import Tenant
from tests.support.builders import pod_json

UID = "0a1b2c3d-0000-4000-8000-0123456789ab"
IDS = {"main": "a" * 64, "side": "b" * 64}


def local_pod(containers=({"name": "main"},), *, uid=UID, started=tuple(IDS), **fields):
    manifest = pod_json("p", uid=uid, **fields)
    manifest["spec"]["containers"] = containers
    manifest["status"]["containerStatuses"] = [
        {"name": name, "containerID": f"containerd://{IDS[name]}", "state": {"running": {}}}
        for name in started
    ]
    return msgspec.convert(manifest, LocalPod)


def tenant(grant, uid=UID):
    return Tenant(uid=uid, namespace="team", pod="p", grant=grant)


def in_container(name, uid=UID):
    return f"/kubepods/pod{uid}/{IDS[name]}"


def add_process(proc, pid, cgroup, *, name="python", variable=None, pids=1, ending=False):
    folder = proc / str(pid)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cgroup").write_text(f"1:cpu:/\n0::{cgroup}\n")
    (folder / "comm").write_text(f"{name}\n")
    (folder / "stat").write_text(f"{pid} ({name}) S 1 7 7 0 -1 {0x400100 | 4 * ending} 0\n")
    (folder / "status").write_text("Name:\tx\nNSpid:" + "\t7" * pids + "\n")
    (folder / "environ").write_text("A=1\0" + (f"NVIDIA_VISIBLE_DEVICES={variable}\0" if variable else ""))
