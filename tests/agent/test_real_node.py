"""What a real driver asks of the agent, which has none of its files on the loader's path."""

import re
import subprocess
from types import SimpleNamespace

import pynvml
import pytest

from gpupool.agent.devices.delivery import DriverDelivery
from gpupool.agent.hardware.driver_files import MULTIARCH_DIR, find_driver
from gpupool.agent.hardware.mig_calls import read_instances
from gpupool.agent.hardware.nvml import Driver
from gpupool.agent.hardware.sensors import Sensors, read_instance_sensors
from gpupool.agent.settings import Delivery
from gpupool.simulated_driver import SimulatedMachine
from tests.agent.test_node_facts import T4, VERSION, lay_out, put
from tests.simulated_driver.programs import Program, run
from tests.support.nvidia_files import real_drivers


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with SimulatedMachine(tmp_path_factory.mktemp("machine"), "T4") as running:
        yield running


def cuda_version(library):
    return Driver(library).cuda_version


def test_nvml_starts_where_the_loader_finds_no_libcuda(machine):
    files = find_driver(machine.root)
    assert run(cuda_version, files.here(files.nvml), environment={"LD_LIBRARY_PATH": ""}) == (13, 2)


def faults_by_recovery_action():
    driver, faults = Driver(), []
    for action in range(8):
        field = SimpleNamespace(nvmlReturn=0, value=SimpleNamespace(uiVal=action))
        pynvml.nvmlDeviceGetFieldValues = lambda *_, field=field: [field]
        faults.append(driver.read(driver.cards()[0].uuid).fault)
    return faults


def test_a_broken_imex_domain_leaves_the_card_in_service(machine):
    faults = run(faults_by_recovery_action, environment=machine.environment)
    assert [action for action, fault in enumerate(faults) if fault is None] == [0, 5]


def faults_after_a_loss():
    driver = Driver()
    cards = driver.cards()
    uuids = [each.uuid for each in (*cards, *read_instances(cards[2]))]
    yield
    yield [driver.read(uuid).fault for uuid in uuids[:3]], read_instance_sensors(uuids[3], Sensors()).free_mib


def test_a_lost_card_does_not_take_the_others_with_it(tmp_path):
    with (
        SimulatedMachine(tmp_path, "2xT4,1xH100:7g.80gb") as machine,
        Program(faults_after_a_loss, environment=machine.environment) as agent,
    ):
        agent.step()
        machine.inject_fault(0, "lost")
        faults, instance_free_mib = agent.step()
    assert faults == ["NVML: GPU is lost", None, None]
    assert instance_free_mib > 70_000


def test_the_agent_mounts_each_driver_library_that_nvidias_libcuda_loads(tmp_path):
    for driver in real_drivers():
        names = set(
            map(bytes.decode, re.findall(rb"libnvidia-[\w-]+\.so[.\d]+", driver.libcuda.read_bytes()))
        )
        assert "libnvidia-ptxjitcompiler.so.1" in names
        lay_out(host := tmp_path / driver.version)
        for name in names:
            versioned = re.sub(r"(?<!nvvm70)\.so\..*", f".so.{driver.version}", name)
            put(host, f"{MULTIARCH_DIR}/{versioned}")
        mounts = DriverDelivery(find_driver(host), driver.version, Delivery.AGENT).edits([T4]).mounts
        assert {f"{MULTIARCH_DIR}/{name}" for name in names} <= {each.container_path for each in mounts}


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        ((), ["nvidia-smi", "nvidia-modprobe"]),
        (("nvidiactl", "nvidia-uvm"), ["nvidia-smi"]),
        (("nvidiactl", "nvidia-uvm", "nvidia3"), []),
    ],
)
def test_the_device_nodes_that_a_boot_leaves_out_are_made(tmp_path, monkeypatch, present, expected):
    """`nvidia-modprobe -u` makes neither nvidiactl nor a card's node."""
    makes, ran = {"nvidia-smi": ("nvidiactl", "nvidia3"), "nvidia-modprobe": ("nvidia-uvm",)}, []

    def in_chroot(command, **_):
        ran.append(command[2].rpartition("/")[2])
        for node in makes[ran[-1]]:
            put(tmp_path, f"/dev/{node}")

    monkeypatch.setattr(subprocess, "run", in_chroot)
    for path in (f"{MULTIARCH_DIR}/libnvidia-ml.so.1", "/usr/sbin/nvidia-smi", "/usr/bin/nvidia-modprobe"):
        put(tmp_path, path, VERSION)
    for node in present:
        put(tmp_path, f"/dev/{node}")
    files = find_driver(tmp_path)
    files.create_device_nodes([3])
    assert (ran, files.missing_devices([3])) == (expected, [])
