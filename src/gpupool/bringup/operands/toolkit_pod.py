"""The pod that runs NVIDIA's container toolkit image, for each container runtime."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from gpupool.bringup.operands.pod_parts import (
    DRIVER_READY_FILE,
    DRIVER_ROOT,
    FROM_HOST,
    MADE,
    VALIDATIONS_DIR,
    CannotRenderError,
    Revision,
    Volumes,
    container,
    image_of,
    revision_of,
    startup_probe,
)
from gpupool.bringup.state.objects import TOOLKIT, Manifest, NodeInfo
from gpupool.bringup.state.snapshot import Snapshot

STARTUP_S = 300
_DROP_IN = "/etc/containerd/conf.d/99-nvidia.toml"


class Runtime(NamedTuple):
    """Paths are the node's."""

    name: str
    config: str
    drop_in: str = ""
    socket: str = ""


RUNTIMES = {
    "containerd": Runtime(
        "containerd", "/etc/containerd/config.toml", _DROP_IN, "/run/containerd/containerd.sock"
    ),
    "cri-o": Runtime("crio", "/etc/crio/config.toml", "/etc/crio/crio.conf.d/99-nvidia.conf"),
    "docker": Runtime("docker", "/etc/docker/daemon.json", socket="/var/run/docker.sock"),
} | {
    name: Runtime(
        "containerd",
        f"/var/lib/rancher/{name}/agent/etc/containerd/config.toml",
        _DROP_IN,
        "/run/k3s/containerd/containerd.sock",
    )
    for name in ("k3s", "rke2")
}
# The variables in which the GPU Operator's users give the node's paths.
OVERRIDES = {
    "config": ("CONTAINERD_CONFIG", "CRIO_CONFIG", "DOCKER_CONFIG", "RUNTIME_CONFIG"),
    "drop_in": ("RUNTIME_DROP_IN_CONFIG",),
    "socket": ("CONTAINERD_SOCKET", "DOCKER_SOCKET", "RUNTIME_SOCKET"),
}

WAIT_FOR_DRIVER = f"""
while [ ! -f {DRIVER_READY_FILE} ]; do sleep 1; done
"""
# Some containerd releases kill a container that has them restart in its first seconds.
INSTALL = """
if [ -z "$NVIDIA_DEV_ROOT" ]; then
  export NVIDIA_DEV_ROOT=/ DEV_ROOT_CTR_PATH=/host
  if [ -d "$DRIVER_ROOT_CTR_PATH/dev" ]; then
    NVIDIA_DEV_ROOT=$NVIDIA_DRIVER_ROOT DEV_ROOT_CTR_PATH=$DRIVER_ROOT_CTR_PATH
  fi
fi
rm -f "$TOOLKIT_PID_FILE"
sleep 5
exec nvidia-toolkit
"""
IS_INSTALLED = 'test -s "$TOOLKIT_PID_FILE"; test -e "$ROOT/toolkit/nvidia-ctk"'


def runtime_of(info: NodeInfo, platform: str) -> Runtime:
    """Raises CannotRenderError."""
    name, _, version = info.container_runtime_version.partition("://")
    # Either can be run on a containerd of the host's, whose version then lacks this mark.
    if name == "containerd" and "k3s" in version:
        name = "rke2" if "rke2" in info.kubelet_version or platform == "rke2" else "k3s"
    if name not in RUNTIMES:
        raise CannotRenderError(
            f"NVIDIA's toolkit cannot configure the runtime {name!r}. Set spec.toolkit.enabled to false."
        )
    return RUNTIMES[name]


def toolkit_revision(snapshot: Snapshot, runtime: Runtime, driver_root: str, own_driver: bool) -> Revision:
    spec, volumes = snapshot.spec.toolkit, Volumes()
    given = {each.name: each.value for each in spec.env}
    for part, keys in OVERRIDES.items():
        if paths := [path for key in keys if (path := given.pop(key, ""))]:
            runtime = runtime._replace(**{part: paths[0]})
    variables = {
        "ROOT": spec.install_dir,
        "TOOLKIT_PID_FILE": "/run/nvidia/toolkit/toolkit.pid",
        "NVIDIA_DRIVER_ROOT": driver_root,
        "DRIVER_ROOT_CTR_PATH": "/driver-root"
        if driver_root == DRIVER_ROOT
        else f"/host{driver_root}".rstrip("/"),
        "RUNTIME": runtime.name,
        "CDI_ENABLED": "true",
        "CRIO_CONFIG_MODE": "config",
        # As the default runtime, it would hand cards to any pod whose image asks for them.
        "NVIDIA_RUNTIME_SET_AS_DEFAULT": "false",
    }
    mounts = [
        volumes.host("/run/nvidia/toolkit", kind=MADE),
        volumes.host(VALIDATIONS_DIR, kind=MADE),
        volumes.host(spec.install_dir, kind=MADE),
        volumes.host(DRIVER_ROOT, "/driver-root", MADE, mountPropagation=FROM_HOST),
        volumes.host("/var/run/cdi", kind=MADE),
        volumes.host_root(),
        *_runtime_mounts(runtime, snapshot.site.platform, volumes, variables),
    ]
    if sources := given.get("RUNTIME_CONFIG_SOURCE"):
        given["RUNTIME_CONFIG_SOURCE"] = sources.replace("file=/", "file=/host/")
    waiting_s = snapshot.spec.driver.startup_timeout_seconds if own_driver else 0
    toolkit = container(TOOLKIT, image_of(spec, snapshot), spec, variables | given) | {
        "command": ["/bin/sh", "-c", (WAIT_FOR_DRIVER if own_driver else "") + INSTALL],
        "volumeMounts": mounts,
        "startupProbe": startup_probe(IS_INSTALLED, STARTUP_S + waiting_s),
    }
    return revision_of(TOOLKIT, spec, snapshot, {"containers": [toolkit], "volumes": volumes.listed()})


def _runtime_mounts(
    runtime: Runtime, platform: str, volumes: Volumes, variables: dict[str, str]
) -> Iterator[Manifest]:
    """Folders, since the files are replaced. Adds the variables that name the files as the pod sees them."""
    for path, variable, folder, kind in (
        (runtime.config, "RUNTIME_CONFIG", "/runtime/config-dir", MADE),
        (runtime.drop_in, "RUNTIME_DROP_IN_CONFIG", "/runtime/config-dir.d", MADE),
        (runtime.socket, "RUNTIME_SOCKET", "/runtime/sock-dir", "Directory"),
    ):
        if path:
            variables[variable] = f"{folder}/{PurePosixPath(path).name}"
            yield volumes.host(str(PurePosixPath(path).parent), folder, kind)
    if runtime.drop_in:
        variables["RUNTIME_DROP_IN_CONFIG_HOST_PATH"] = runtime.drop_in
    if runtime.name == "crio":
        hooks = "/usr/share/containers/oci/hooks.d"
        yield volumes.host("/run/containers/oci/hooks.d" if platform == "openshift" else hooks, hooks, MADE)
