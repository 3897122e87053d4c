"""The pod that runs NVIDIA's driver image, with the mounts and variables that its scripts use."""

from collections.abc import Iterator, Mapping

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
    digest,
    image_of,
    revision_of,
    startup_probe,
)
from gpupool.bringup.probe import DRIVER_PROGRAMS, OWN_DIGEST
from gpupool.bringup.state.objects import DRIVER, Manifest
from gpupool.bringup.state.record import HostFacts
from gpupool.bringup.state.snapshot import Snapshot
from gpupool.model.pool import DriverSpec

DAEMONS_FILE = f"{VALIDATIONS_DIR}/.driver-daemons-status"
SHARED_DIR = "/mnt/shared-nvidia-driver-toolkit"
TAGGED_BY_MAJOR = ("rhel", "rocky", "ol")
SUSE = ("sles", "sl-micro")
# Where each family's image reads package repositories, and certificates.
_APT = ("/etc/apt/sources.list.d", "/usr/local/share/ca-certificates")
_YUM = ("/etc/yum.repos.d", "/etc/pki/ca-trust/extracted/pem")
_ZYPPER = ("/etc/zypp/repos.d", "/etc/pki/trust/anchors")
PACKAGE_DIRS = {"ubuntu": _APT, "debian": _APT} | dict.fromkeys(SUSE, _ZYPPER)

# After a reboot this pod starts before the node is probed again, so it checks for itself.
PREPARE = f"""
for program in {" ".join(DRIVER_PROGRAMS)}; do
  if [ -e /host/$program ]; then
    echo "The host now has a driver of its own (/$program). Reboot the node to use it, or remove it."
    exit 1
  fi
done
if [ -d /sys/module/nouveau ]; then rmmod nouveau; fi
rm -f {DRIVER_READY_FILE} {DAEMONS_FILE}
if grep -q ' {DRIVER_ROOT} ' /proc/mounts; then umount -l {DRIVER_ROOT}; fi
"""
IS_LOADED = f"""
test -f /sys/module/nvidia/refcnt
if [ -f {DAEMONS_FILE} ]; then grep -qx Ready {DAEMONS_FILE}; fi
grep -q ' {DRIVER_ROOT} ' /proc/mounts
nvidia-smi
mkdir -p {VALIDATIONS_DIR}
touch {DRIVER_READY_FILE}
"""
BUILD = f"""
while [ ! -f {SHARED_DIR}/dir_prepared ]; do sleep 2; done
exec {SHARED_DIR}/ocp_dtk_entrypoint dtk-build-driver
"""


def driver_revision(snapshot: Snapshot, host: HostFacts, kernel: str) -> Revision:
    """Raises CannotRenderError."""
    spec, volumes = snapshot.spec.driver, Volumes()
    image = image_of(spec, snapshot, _tag_suffix(spec, host, kernel))
    run_dir = volumes.host("/run/nvidia", kind=MADE, mountPropagation="Bidirectional")
    prepare = container("prepare", image, spec, {}) | {
        "command": ["sh", "-ec", PREPARE],
        "volumeMounts": [run_dir, volumes.host_root()],
    }
    for_building = [
        volumes.host("/var/log"),
        volumes.host("/etc/os-release", "/host-etc/os-release", readOnly=True),
        volumes.host("/run/mellanox/drivers/usr/src", kind=MADE, mountPropagation=FROM_HOST),
    ]
    mounts = [run_dir, *for_building, *_for_loading(volumes), *_configuration(snapshot, host, volumes)]
    driver = container(DRIVER, image, spec, _variables(snapshot, host, image)) | {
        "command": ["nvidia-driver"],
        "args": list(spec.args or ["init"]),
        "envFrom": [{"secretRef": {"name": spec.secret_env}}] if spec.secret_env else [],
        "volumeMounts": mounts,
        "startupProbe": startup_probe(IS_LOADED, spec.startup_timeout_seconds),
        "lifecycle": {"preStop": {"exec": {"command": ["rm", "-f", DRIVER_READY_FILE, DAEMONS_FILE]}}},
    }
    containers = [driver]
    if builder_image := _driver_toolkit(snapshot, host):
        shared = volumes.mount({"emptyDir": {}}, SHARED_DIR)
        mounts.append(shared)
        driver |= {"command": ["ocp_dtk_entrypoint"], "args": ["nv-ctr-run-with-dtk"]}
        builder = container("driver-toolkit", builder_image, spec, {"RHCOS_VERSION": host.ostree_version})
        containers.append(
            builder | {"command": ["bash", "-c", BUILD], "volumeMounts": [shared, *for_building]}
        )
    pod = {"initContainers": [prepare], "containers": containers, "volumes": volumes.listed()}
    return revision_of(DRIVER, spec, snapshot, pod)


def _tag_suffix(spec: DriverSpec, host: HostFacts, kernel: str) -> str:
    if not (host.os_id and host.os_version) and not spec.version.startswith("sha256:"):
        raise CannotRenderError(
            "the node's /etc/os-release gives no ID and VERSION_ID to choose a driver image by. "
            "Install a driver on the host, or give a digest as spec.driver.version."
        )
    version = host.os_version.partition(".")[0] if host.os_id in TAGGED_BY_MAJOR else host.os_version
    return f"{'-' + kernel if spec.use_precompiled else ''}-{host.os_id}{version}"


def _variables(snapshot: Snapshot, host: HostFacts, image: str) -> dict[str, str | Manifest]:
    spec = snapshot.spec.driver
    variables = {"KERNEL_MODULE_TYPE": spec.kernel_module_type}
    if spec.kernel_module_type == "open":
        variables["OPEN_KERNEL_MODULES_ENABLED"] = "true"  # for older images
    if host.openshift_version:
        variables["OPENSHIFT_VERSION"] = host.openshift_version
    variables |= {each.name: each.value for each in spec.env}
    parameters = _files(snapshot, "kernelModuleConfig", spec.kernel_module_config)
    return {
        "NODE_NAME": {"fieldRef": {"fieldPath": "spec.nodeName"}},
        "NODE_IP": {"fieldRef": {"fieldPath": "status.hostIP"}},
        # While this is unchanged, a restarted container leaves the loaded modules, and their users, alone.
        "DRIVER_CONFIG_DIGEST": OWN_DIGEST + digest([image, spec.args, variables, dict(parameters)]),
        **variables,
    }


def _for_loading(volumes: Volumes) -> list[Manifest]:
    return [
        volumes.host("/run/nvidia-fabricmanager", kind=MADE),
        volumes.host("/run/nvidia-topologyd", kind=MADE),
        volumes.host("/run/mellanox/drivers", kind=MADE, mountPropagation=FROM_HOST),
        volumes.host("/dev/log"),
        volumes.host("/sys/devices/system", kind="Directory"),
        volumes.host("/sys/module/firmware_class/parameters/path"),
        volumes.host(f"{DRIVER_ROOT}/lib/firmware", "/lib/firmware", MADE),
    ]


def _configuration(snapshot: Snapshot, host: HostFacts, volumes: Volumes) -> Iterator[Manifest]:
    """File by file, since the image has files of its own in these folders."""
    spec = snapshot.spec.driver
    maps = [
        ("kernelModuleConfig", spec.kernel_module_config, "/drivers"),
        ("virtualTopologyConfig", spec.virtual_topology_config, "/etc/nvidia"),
    ]
    if not spec.use_precompiled:
        repositories, certificates = PACKAGE_DIRS.get(host.os_id, _YUM)
        maps += [
            ("repoConfig", spec.repo_config, repositories),
            ("certConfig", spec.cert_config, certificates),
        ]
        yield from _subscriptions(spec, host, volumes)
    elif host.os_id in SUSE:
        yield volumes.host("/lib/modules", "/run/host/lib/modules", "Directory", readOnly=True)
    for field, name, folder in maps:
        for key in sorted(_files(snapshot, field, name)):
            yield volumes.mount({"configMap": {"name": name}}, f"{folder}/{key}", subPath=key, readOnly=True)
    yield from _licence(spec, volumes)


def _subscriptions(spec: DriverSpec, host: HostFacts, volumes: Volumes) -> Iterator[Manifest]:
    """The build fetches kernel headers with the host's own entitlement."""
    if host.os_id in SUSE:
        yield volumes.host("/etc/zypp/credentials.d", kind="Directory", readOnly=True)
        yield volumes.host("/etc/SUSEConnect", kind="FileOrCreate", readOnly=True)
    elif host.os_id == "rhel" and not host.openshift_version and not spec.repo_config:
        for path, name, kind in (
            ("/etc/pki/entitlement", "etc-pki-entitlement", "Directory"),
            ("/etc/yum.repos.d/redhat.repo", "redhat.repo", "File"),
            ("/etc/rhsm", "rhsm", "Directory"),
        ):
            yield volumes.host(path, f"/run/secrets/{name}", kind, readOnly=True)


def _licence(spec: DriverSpec, volumes: Volumes) -> Iterator[Manifest]:
    secret, config_map = spec.licensing.secret_name, spec.licensing.config_map_name
    if secret or config_map:
        source = {"secret": {"secretName": secret}} if secret else {"configMap": {"name": config_map}}
        yield volumes.mount(source, "/drivers/gridd.conf", subPath="gridd.conf", readOnly=True)
        if spec.licensing.nls_enabled:
            token = "client_configuration_token.tok"
            yield volumes.mount(source, f"/drivers/ClientConfigToken/{token}", subPath=token, readOnly=True)


def _files(snapshot: Snapshot, field: str, name: str) -> Mapping[str, str]:
    if name and name not in snapshot.config_maps:
        raise CannotRenderError(
            f"spec.driver.{field} names the ConfigMap {name}, which is not in gpupool's namespace. Create it."
        )
    return snapshot.config_maps.get(name, {})


def _driver_toolkit(snapshot: Snapshot, host: HostFacts) -> str | None:
    spec = snapshot.spec.driver
    is_coreos = snapshot.site.platform == "openshift" and host.ostree_version
    if not is_coreos or not spec.use_driver_toolkit or spec.use_precompiled:
        return None
    if image := spec.driver_toolkit_image or snapshot.driver_toolkits.get(host.ostree_version):
        return image
    raise CannotRenderError(
        f"the image stream openshift/driver-toolkit has no tag {host.ostree_version}. Set "
        "spec.driver.driverToolkitImage to what `oc adm release info --image-for=driver-toolkit` prints."
    )
