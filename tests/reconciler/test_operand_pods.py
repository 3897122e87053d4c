"""The pods of the driver and the toolkit, on each OS and container runtime."""

import subprocess

import msgspec
import pytest

from gpupool.bringup.operands.driver_pod import driver_revision
from gpupool.bringup.operands.pod_parts import DRIVER_ROOT, CannotRenderError
from gpupool.bringup.operands.toolkit_pod import runtime_of, toolkit_revision
from gpupool.bringup.state.objects import NodeInfo
from gpupool.bringup.state.record import HostFacts
from gpupool.bringup.state.snapshot import Site, Snapshot
from gpupool.model.pool import PoolSpec

UBUNTU = HostFacts(os_id="ubuntu", os_version="22.04")
COREOS = HostFacts(os_id="rhcos", os_version="4.17", ostree_version="417.94.1-0", openshift_version="4.17")
OPENSHIFT = Site(platform="openshift")
DIGEST = "sha256:" + "a" * 64


def snapshot(spec=None, **fields):
    return Snapshot(0, msgspec.convert(spec or {}, PoolSpec), [], **fields)


def driver(host=UBUNTU, spec=None, **fields):
    return driver_revision(snapshot({"driver": spec or {}}, **fields), host, "6.8.0-1-generic")


def toolkit(runtime, kubelet="v1.34.3", spec=None, root=DRIVER_ROOT):
    found = runtime_of(NodeInfo(container_runtime_version=runtime, kubelet_version=kubelet), "kubernetes")
    return toolkit_revision(snapshot({"toolkit": spec or {}}), found, root, root == DRIVER_ROOT)


def pod_of(revision):
    return revision.manifest["spec"]["template"]["spec"]


def mounts(revision, index=0):
    pod = pod_of(revision)
    volumes = {each["name"]: each for each in pod["volumes"]}
    listed = pod["containers"][index]["volumeMounts"]
    found = {each["mountPath"]: volumes[each["name"]] for each in listed}
    assert len(found) == len(listed)
    return {at: each["hostPath"]["path"] if "hostPath" in each else each for at, each in found.items()}


def variables(revision, index=0):
    return {each["name"]: each.get("value") for each in pod_of(revision)["containers"][index]["env"]}


@pytest.mark.parametrize(
    ("host", "spec", "reference"),
    [
        (UBUNTU, {}, ":595.91.07-ubuntu22.04"),
        (HostFacts(os_id="rocky", os_version="9.5"), {}, ":595.91.07-rocky9"),
        (HostFacts(os_id="sles", os_version="15.6"), {}, ":595.91.07-sles15.6"),
        (COREOS, {}, ":595.91.07-rhcos4.17"),
        (UBUNTU, {"usePrecompiled": True, "version": "580"}, ":580-6.8.0-1-generic-ubuntu22.04"),
        (HostFacts(), {"version": DIGEST}, f"@{DIGEST}"),
    ],
)
def test_the_drivers_tag_names_the_nodes_os(host, spec, reference):
    assert driver(host, spec).image == f"nvcr.io/nvidia/driver{reference}"


def test_a_mirror_and_pull_secrets_reach_the_pod():
    site = Site(registry="mirror.example", image_pull_secrets=("chart",))
    pod = pod_of(driver(spec={"imagePullSecrets": ["ngc", "chart"]}, site=site))
    assert {each["image"].split("/")[0] for each in pod["containers"] + pod["initContainers"]} == {
        "mirror.example"
    }
    assert pod["imagePullSecrets"] == [{"name": "chart"}, {"name": "ngc"}]


def test_configuration_is_mounted_file_by_file_where_the_image_reads_it():
    maps = {"repos": {"a.list": ""}, "certs": {"ca.crt": ""}, "module": {"nvidia.conf": "A=1"}}
    spec = {
        "repoConfig": "repos",
        "certConfig": "certs",
        "kernelModuleConfig": "module",
        "licensing": {"secretName": "nls"},
    }
    revision = driver(spec=spec, config_maps=maps)
    assert {at for at, source in mounts(revision).items() if not isinstance(source, str)} == {
        "/etc/apt/sources.list.d/a.list",
        "/usr/local/share/ca-certificates/ca.crt",
        "/drivers/nvidia.conf",
        "/drivers/gridd.conf",
        "/drivers/ClientConfigToken/client_configuration_token.tok",
    }
    edited = driver(spec=spec, config_maps=maps | {"module": {"nvidia.conf": "A=2"}})
    assert variables(edited)["DRIVER_CONFIG_DIGEST"] != variables(revision)["DRIVER_CONFIG_DIGEST"]


def test_rhel_builds_with_the_hosts_subscription_unless_it_has_a_repository():
    rhel = HostFacts(os_id="rhel", os_version="9.6")
    assert mounts(driver(rhel))["/run/secrets/rhsm"] == "/etc/rhsm"
    assert "/run/secrets/rhsm" not in mounts(driver(rhel, {"repoConfig": "r"}, config_maps={"r": {}}))


def test_openshift_builds_in_the_driver_toolkit_of_the_nodes_release():
    revision = driver(COREOS, site=OPENSHIFT, driver_toolkits={"417.94.1-0": "quay.example/dtk@" + DIGEST})
    main, builder = pod_of(revision)["containers"]
    assert main["command"] + main["args"] == ["ocp_dtk_entrypoint", "nv-ctr-run-with-dtk"]
    assert (builder["image"], variables(revision, 1)["RHCOS_VERSION"]) == (
        "quay.example/dtk@" + DIGEST,
        "417.94.1-0",
    )
    shared = "/mnt/shared-nvidia-driver-toolkit"
    assert mounts(revision)[shared] == mounts(revision, 1)[shared]
    with pytest.raises(CannotRenderError, match=r"no tag 417\.94\.1-0"):
        driver(COREOS, site=OPENSHIFT)


@pytest.mark.parametrize(
    ("runtime", "kubelet", "name", "config", "socket"),
    [
        ("containerd://2.1.4", "v1.34.3", "containerd", "/etc/containerd", "/run/containerd"),
        ("containerd://2.1.4", "v1.34.3+k3s1", "containerd", "/etc/containerd", "/run/containerd"),
        (
            "containerd://2.1.4-k3s2",
            "v1.34.3+k3s1",
            "containerd",
            "/var/lib/rancher/k3s/agent/etc/containerd",
            "/run/k3s/containerd",
        ),
        (
            "containerd://2.1.4-k3s2",
            "v1.34.3+rke2r1",
            "containerd",
            "/var/lib/rancher/rke2/agent/etc/containerd",
            "/run/k3s/containerd",
        ),
        ("cri-o://1.33.1", "v1.34.3", "crio", "/etc/crio", None),
    ],
)
def test_the_toolkit_gets_its_runtimes_files(runtime, kubelet, name, config, socket):
    revision = toolkit(runtime, kubelet)
    assert variables(revision)["RUNTIME"] == name
    assert (mounts(revision)["/runtime/config-dir"], mounts(revision).get("/runtime/sock-dir")) == (
        config,
        socket,
    )


def test_paths_given_as_to_the_gpu_operator_are_the_nodes():
    env = [{"name": "CONTAINERD_CONFIG", "value": "/var/snap/k8s/containerd.toml"}]
    revision = toolkit("containerd://2.1.4", spec={"env": env}, root="/")
    assert mounts(revision)["/runtime/config-dir"] == "/var/snap/k8s"
    found = variables(revision)
    assert (found["RUNTIME_CONFIG"], found["DRIVER_ROOT_CTR_PATH"]) == (
        "/runtime/config-dir/containerd.toml",
        "/host",
    )
    assert "CONTAINERD_CONFIG" not in found


def test_the_scripts_are_valid_shell():
    with_builder = driver(COREOS, {"driverToolkitImage": "dtk"}, site=OPENSHIFT)
    pods = [pod_of(with_builder), pod_of(toolkit("cri-o://1.33.1"))]
    containers = [each for pod in pods for each in pod["containers"] + pod.get("initContainers", [])]
    commands = [each["command"] for each in containers]
    commands += [each["startupProbe"]["exec"]["command"] for each in containers if "startupProbe" in each]
    scripts = [command[2] for command in commands if command[0].endswith("sh")]
    assert [subprocess.run(["sh", "-n", "-c", script]).returncode for script in scripts] == [0] * 5


def test_the_default_revisions_change_only_on_purpose():
    """A change here upgrades, and so drains, every node whose driver gpupool installed."""
    assert (driver().id, toolkit("containerd://2.1.4").id) == ("b050503a74", "58474af2e5")
