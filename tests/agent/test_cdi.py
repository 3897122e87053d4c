"""CDI is used only where the container runtime would resolve a card's UUID to that card."""

import os
import stat

import pytest
import yaml

from gpupool.agent.devices.delivery import DriverDelivery, choose_method
from gpupool.agent.hardware.driver_files import MULTIARCH_DIR, find_driver
from gpupool.agent.settings import Delivery
from tests.agent.test_node_facts import T4, VERSION, lay_out, put

RUNTIME = "containerd://2.1.0"


@pytest.fixture
def host(tmp_path):
    lay_out(tmp_path)
    for path in ("/dev/nvidia2", "/dev/nvidia3", "/dev/nvidia-uvm", "/usr/bin/nvidia-cdi-hook"):
        put(tmp_path, path)
    put(tmp_path, "/etc/containerd/config.toml", "enable_cdi = true")
    return tmp_path


def write(host, path="/run/cdi/nvidia.yaml", version="0.5.0", nodes=("/dev/nvidia3",), **common):
    own = {"deviceNodes": [{"path": node} for node in nodes]}
    usual = {
        "deviceNodes": [{"path": "/dev/nvidia-uvm"}],
        "hooks": [{"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook"}],
        "mounts": [{"hostPath": f"{MULTIARCH_DIR}/libcuda.so.{VERSION}"}],
    }
    devices = [{"name": name, "containerEdits": own} for name in ("0", T4.uuid)]
    spec = {"cdiVersion": version, "kind": "nvidia.com/gpu", "devices": devices}
    put(host, path, yaml.dump(spec | {"containerEdits": usual | common}))


def uses_cdi(host, runtime=RUNTIME):
    """A spec can go stale after the choice, so each container's edits must agree with it."""
    files = find_driver(host)
    edits = DriverDelivery(files, VERSION, Delivery.CDI, runtime=runtime).edits([T4])
    chosen = choose_method(Delivery.AUTO, files, [T4], runtime) is Delivery.CDI
    assert (bool(edits.cdi_devices), bool(edits.mounts)) == (chosen, not chosen)
    return chosen


@pytest.mark.parametrize(
    "stale",
    [
        {"nodes": ["/dev/nvidia2"]},
        {"nodes": ["/dev/nvidia3", "/dev/dri/card1"]},
        {"deviceNodes": [{"path": "/dev/nvidia-modeset"}]},
        {"hooks": [{"path": "/usr/bin/nvidia-ctk"}]},
        {"mounts": [{"hostPath": "/run/nvidia-persistenced/socket"}]},
    ],
    ids=["another-card", "own-node", "common-node", "hook", "socket"],
)
def test_a_spec_from_before_a_reboot_is_not_used(host, stale):
    write(host)
    assert uses_cdi(host)
    write(host, **stale)
    assert not uses_cdi(host)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root makes device nodes")
@pytest.mark.parametrize(("major", "expected"), [(121, True), (122, False)])
def test_the_numbers_in_a_spec_must_be_those_of_the_node(host, major, expected):
    (host / "dev/nvidia-uvm").unlink()
    os.mknod(host / "dev/nvidia-uvm", stat.S_IFCHR, os.makedev(121, 0))
    write(host, deviceNodes=[{"path": "/dev/nvidia-uvm", "major": major}])
    assert uses_cdi(host) is expected


def test_a_path_behind_an_absolute_link_is_found(host):
    put(host, "/run/nvidia-persistenced/socket")
    put(host, "/var/x").with_name("run").symlink_to("/run")
    write(host, mounts=[{"hostPath": "/var/run/nvidia-persistenced/socket"}])
    assert uses_cdi(host)


@pytest.mark.parametrize(("stale", "expected"), [("/etc/cdi", True), ("/run/cdi", False)])
def test_the_later_folder_hides_the_earlier(host, stale, expected):
    for folder in ("/etc/cdi", "/run/cdi"):
        write(host, f"{folder}/nvidia.yaml")
    write(host, f"{stale}/nvidia.yaml", mounts=[{"hostPath": "/usr/lib64/libcuda.so.535.1"}])
    assert uses_cdi(host) is expected


def test_two_specs_in_one_folder_cancel_each_other(host):
    write(host, "/etc/cdi/nvidia.yaml")
    write(host, "/etc/cdi/nvidia-old.yaml")
    assert not uses_cdi(host)


@pytest.mark.parametrize(
    ("runtime", "version", "expected"),
    [
        ("containerd://1.7.15", "0.7.0", False),
        ("containerd://1.7.16", "0.7.0", True),
        ("containerd://2.0.4-k3s2", "1.0.0", False),
        ("cri-o://1.30.4-2.rhaos4.17.git1.el9", "0.8.0", False),
        ("cri-o://1.33.1", "1.0.0", True),
    ],
)
def test_a_runtime_loads_no_spec_newer_than_itself(host, runtime, version, expected):
    write(host, version=version)
    assert uses_cdi(host, runtime) is expected
