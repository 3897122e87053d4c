"""Labels, the driver's files and how they reach a container."""

from dataclasses import replace
from pathlib import PurePosixPath

import pytest

from gpupool.agent.containers.processes import Origin, parse_cgroups
from gpupool.agent.devices import delivery
from gpupool.agent.devices.delivery import DriverDelivery, choose_method
from gpupool.agent.hardware.driver_files import MULTIARCH_DIR, find_driver
from gpupool.agent.hardware.labels import node_labels
from gpupool.agent.hardware.nvml import CardFacts
from gpupool.agent.settings import Delivery
from gpupool.errors import GpupoolError

T4 = CardFacts(
    uuid="GPU-1",
    index=0,
    minor=3,
    model="Tesla T4",
    total_mib=15360,
    usable_mib=14972,
    compute_capability=(7, 5),
    pci_address="0000:00:1e.0",
    mig_capable=False,
)
VERSION = "550.107.02"


def test_labels_have_feature_discoverys_format():
    l4 = replace(T4, model="NVIDIA L4", compute_capability=(8, 9))
    labels = node_labels([l4, T4, T4], VERSION, (12, 4), "Standard PC (Q35 + ICH9, 2009)\n", ["0x030200"])
    expected = {
        "gpu.product": "Tesla-T4",
        "gpu.count": "2",
        "gpu.memory": "15360",
        "gpu.family": "turing",
        "gpu.mode": "compute",
        "gpu.machine": "Standard-PC-Q35-ICH9-2009",
        "cuda.driver-version.revision": "02",
        "cuda.runtime-version.full": "12.4",
    }
    assert {name: labels[f"nvidia.com/{name}"] for name in expected} == expected
    assert node_labels([l4], "430.26", (10, 1), "", [None])["nvidia.com/gpu.family"] == "ada-lovelace"


def put(root, path, text=""):
    file = root / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def lay_out(host, root="", folder=MULTIARCH_DIR):
    for library in ("libnvidia-ml", "libcuda"):
        file = put(host, f"{root}{folder}/{library}.so.{VERSION}")
        file.with_name(f"{library}.so.1").symlink_to(file.name)
    put(host, f"{root}/dev/nvidiactl")


def write_cdi_spec(host, version=VERSION):
    mounts = f"containerEdits: {{mounts: [{{hostPath: {MULTIARCH_DIR}/libcuda.so.{version}}}]}}"
    heading = "cdiVersion: 0.5.0\nkind: nvidia.com/gpu"
    put(host, "/run/cdi/nvidia.yaml", f"{heading}\ndevices: [{{name: GPU-1}}]\n{mounts}")


@pytest.fixture(autouse=True)
def no_runtime_in_the_agents_container(monkeypatch):
    monkeypatch.setattr(delivery, "LIBRARY_DIRS", ())


def test_a_driver_container_is_preferred_and_brings_its_own_device_nodes(tmp_path):
    assert find_driver(tmp_path) is None
    lay_out(tmp_path)
    lay_out(tmp_path, "/run/nvidia/driver", "/usr/lib64")
    files = find_driver(tmp_path)
    edits = DriverDelivery(files, VERSION, Delivery.AGENT).edits([T4])
    assert edits.device_nodes["/dev/nvidia3"] == PurePosixPath("/run/nvidia/driver/dev/nvidia3")
    sources = {mount.container_path: str(mount.host_path) for mount in edits.mounts}
    assert sources[f"{MULTIARCH_DIR}/libcuda.so.1"] == f"/run/nvidia/driver/usr/lib64/libcuda.so.{VERSION}"


def test_debians_absolute_links_are_followed_inside_the_node(tmp_path):
    lay_out(tmp_path, folder=f"{MULTIARCH_DIR}/nvidia/current")
    alternative = put(tmp_path, "/etc/alternatives/x").with_name("nvml")
    alternative.symlink_to(f"{MULTIARCH_DIR}/nvidia/current/libnvidia-ml.so.1")
    (tmp_path / MULTIARCH_DIR[1:] / "libnvidia-ml.so.1").symlink_to("/etc/alternatives/nvml")
    assert str(find_driver(tmp_path).library_dir) == f"{MULTIARCH_DIR}/nvidia/current"

    put(tmp_path, f"{MULTIARCH_DIR}/libnvidia-gpucomp.so.{VERSION}")
    put(tmp_path, "/usr/lib/nvidia/current/nvidia-smi")
    put(tmp_path, "/usr/bin/x").with_name("nvidia-smi").symlink_to("/usr/lib/nvidia/current/nvidia-smi")
    mounts = DriverDelivery(find_driver(tmp_path), VERSION, Delivery.AGENT).edits([T4]).mounts
    sources = {mount.container_path: str(mount.host_path) for mount in mounts}
    assert sources["/usr/bin/nvidia-smi"] == "/usr/lib/nvidia/current/nvidia-smi"
    assert f"/usr/lib64/libnvidia-gpucomp.so.{VERSION}" in sources


def test_a_driver_root_that_links_to_the_nodes_root_is_not_the_agents_own(tmp_path):
    lay_out(tmp_path)
    put(tmp_path, "/run/nvidia/x").with_name("driver").symlink_to("/")
    (tmp_path / "loop").symlink_to("/loop")
    assert find_driver(tmp_path, "/run/nvidia/driver").root == PurePosixPath("/")
    assert find_driver(tmp_path, "/loop") is None


@pytest.mark.parametrize(
    ("runtime", "config", "spec_version", "expected"),
    [
        ("containerd://2.1.0", "", VERSION, Delivery.CDI),
        ("cri-o://1.31.0", "", VERSION, Delivery.CDI),
        ("containerd://1.7.24", "  enable_cdi = true", VERSION, Delivery.CDI),
        ("containerd://1.7.1", "enable_cdi = true", VERSION, Delivery.AGENT),
        ("containerd://1.6.33", "enable_cdi = true", VERSION, Delivery.AGENT),
        ("containerd://1.7.24", "# enable_cdi = true", VERSION, Delivery.AGENT),
        ("containerd://2.1.0", "enable_cdi = false", VERSION, Delivery.AGENT),
        ("containerd://1.7.23-k3s2", "enable_cdi = true", VERSION, Delivery.AGENT),
        ("containerd://2.0.4-k3s2", "enable_cdi = false", VERSION, Delivery.CDI),
        ("containerd://2.1.0", "", "535.1", Delivery.AGENT),
    ],
)
def test_cdi_is_used_only_where_it_will_work(tmp_path, runtime, config, spec_version, expected):
    lay_out(tmp_path)
    write_cdi_spec(tmp_path, spec_version)
    put(tmp_path, "/etc/cdi/broken.json", "[1")
    put(tmp_path, "/etc/containerd/config.toml", config)
    assert choose_method(Delivery.AUTO, find_driver(tmp_path), [T4], runtime) is expected


def test_rke2_has_its_own_containerd_config(tmp_path):
    lay_out(tmp_path)
    write_cdi_spec(tmp_path)
    put(tmp_path, "/var/lib/rancher/rke2/agent/etc/containerd/config.toml", "enable_cdi = true")
    assert (
        choose_method(Delivery.AUTO, find_driver(tmp_path), [T4], "containerd://1.7.9-k3s1") is Delivery.CDI
    )


def test_nvidias_runtime_is_used_once_it_has_served_the_agent(tmp_path, monkeypatch):
    lay_out(tmp_path)
    monkeypatch.setattr(delivery, "LIBRARY_DIRS", (str(tmp_path / MULTIARCH_DIR[1:]),))
    assert choose_method(Delivery.AUTO, find_driver(tmp_path), [T4], "containerd://1.7.0") is Delivery.RUNTIME
    put(
        tmp_path,
        delivery.TOOLKIT_CONFIGS[0],
        "accept-nvidia-visible-devices-envvar-when-unprivileged = false",
    )
    assert choose_method(Delivery.AUTO, find_driver(tmp_path), [T4], "containerd://1.7.0") is Delivery.AGENT


def test_demanding_cdi_without_a_spec_names_the_fix(tmp_path):
    lay_out(tmp_path)
    with pytest.raises(GpupoolError, match="nvidia-ctk cdi generate"):
        choose_method(Delivery.CDI, find_driver(tmp_path), [T4], "containerd://2.1.0")


@pytest.mark.parametrize(
    ("method", "visible"), [(Delivery.RUNTIME, "GPU-1"), (Delivery.CDI, "void"), (Delivery.AGENT, "void")]
)
def test_device_nodes_and_the_variable_are_always_set(tmp_path, method, visible):
    lay_out(tmp_path)
    edits = DriverDelivery(find_driver(tmp_path), VERSION, method).edits([T4])
    assert set(edits.device_nodes) == {"/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia3"}
    assert edits.variables["NVIDIA_VISIBLE_DEVICES"] == visible


UID = "0a1b2c3d-0000-4000-8000-0123456789ab"
ID = "f" * 64


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"4:memory:/kubepods/burstable/pod{UID}/{ID}\n0::/", Origin(UID, ID)),
        (
            f"0::/kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/cri-containerd-{ID}.scope",
            Origin(UID, ID),
        ),
        (f"0::/../../kubepods-pod{UID.replace('-', '_')}.slice/crio-{ID}.scope/container", Origin(UID, ID)),
        (f"0::/system.slice/docker-{ID}.scope", Origin(None, ID)),
        (f"3:cpu,cpuacct:/kubepods/besteffort/pod{UID}/crio-{ID}", Origin(UID, ID)),
        (f"0::/kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/docker-{ID}.scope", Origin(UID, ID)),
        (f"0::/system.slice/containerd.service/kubepods-pod{UID}.slice:cri-containerd:{ID}", Origin(UID, ID)),
        (f"0::/docker/{'a' * 64}/kubepods/pod{UID}/{ID}", Origin(UID, ID)),
        (f"0::/kubepods/burstable/pod{'b' * 32}/{ID}", Origin("b" * 32, ID)),
        ("0::/user.slice/user-1000.slice/session-3.scope", Origin()),
    ],
)
def test_a_process_is_traced_to_its_pod(text, expected):
    assert parse_cgroups(text) == expected
