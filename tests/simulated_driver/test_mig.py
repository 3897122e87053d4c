"""MIG through unmodified nvidia-ml-py and cuda-bindings."""

import ctypes
import subprocess
import sys

import pynvml
import pytest
import yaml

from gpupool.errors import GpupoolError
from gpupool.simulated_driver import OLD_DRIVER_VERSION, SimulatedMachine, client, parse_cards
from tests.simulated_driver.gpu import GIB, MIB, card, cu, ok, outcome, start
from tests.simulated_driver.programs import Program, run
from tests.simulated_driver.test_nvml import answer

ONE_SLICE, THREE_SLICES, FOUR_SLICES, WITH_MEDIA = 19, 9, 5, 20


@pytest.fixture
def machine_with(tmp_path, built):
    return lambda cards, **options: SimulatedMachine(tmp_path, cards, built=built, **options)


def instances(index=0):
    found = (answer(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card(index), each) for each in range(4))
    return [each for each in found if not isinstance(each, str)]


def seen_by_cuda():
    if outcome(cu.cuInit(0)) != "SUCCESS":
        return []
    devices = range(ok(cu.cuDeviceGetCount()))
    return [
        (ok(cu.cuDeviceGetName(96, each)).split(b"\0")[0].decode(), ok(cu.cuDeviceTotalMem(each)) // MIB)
        for each in devices
    ]


def smi_list(machine):
    smi = machine.root / "usr/bin/nvidia-smi"
    return subprocess.check_output([smi, "-L"], env=machine.environment, text=True).splitlines()


def test_existing_instances_are_listed_and_have_cdi_entries(machine_with):
    with machine_with("H100:3g.40gb/2x1g.10gb,T4") as machine:
        lines = smi_list(machine)
        spec = yaml.safe_load((machine.root / "etc/cdi/nvidia.yaml").read_text())
        minors = (machine.root / "proc/driver/nvidia-caps/mig-minors").read_text().splitlines()
    assert [line.partition(" (UUID")[0] for line in lines] == [
        "GPU 0: NVIDIA H100 80GB HBM3",
        "  MIG 3g.40gb     Device  0:",
        "  MIG 1g.10gb     Device  1:",
        "  MIG 1g.10gb     Device  2:",
        "GPU 1: Tesla T4",
    ]
    nodes = {
        each["name"]: [node["path"] for node in each["containerEdits"]["deviceNodes"]]
        for each in spec["devices"]
    }
    uuid = lines[1].split()[-1].rstrip(")")
    assert (
        nodes[uuid]
        == nodes["0:0"]
        == ["/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap147", "/dev/nvidia-caps/nvidia-cap148"]
    )
    assert {"gpu1/gi1/access 147", "gpu1/gi1/ci0/access 148"} <= set(minors)
    assert machine.uuids[0] not in nodes


def test_cuda_sees_one_instance_and_only_through_its_own_nodes(machine_with):
    with machine_with("H100:3g.40gb/1g.10gb,T4") as machine:
        caps, name = machine.root / "dev/nvidia-caps", "NVIDIA H100 80GB HBM3 MIG "
        small = {"CUDA_VISIBLE_DEVICES": smi_list(machine)[2].split()[-1].rstrip(")")}
        assert run(seen_by_cuda, environment=machine.environment) == [(name + "3g.40gb", 40448)]
        assert run(seen_by_cuda, environment=machine.environment | small) == [(name + "1g.10gb", 9984)]
        added = subprocess.check_output(
            [sys.executable, client.__file__, "vector-add"], env=machine.environment
        )
        assert b"Test PASSED" in added
        (caps / "nvidia-cap148").unlink()
        assert run(seen_by_cuda, environment=machine.environment) == [(name + "1g.10gb", 9984)]
        for node in caps.iterdir():
            node.unlink()
        assert run(seen_by_cuda, environment=machine.environment) == [("Tesla T4", 14972)]


def fill_an_instance():
    start()
    assert outcome(cu.cuMemAlloc(10 * GIB)) == "OUT_OF_MEMORY"
    ok(cu.cuMemAlloc(8 * GIB))
    own, other = instances()
    assert [pynvml.nvmlDeviceGetMemoryInfo(each).used // MIB for each in (own, other)] == [8192 + 520, 0]
    assert not pynvml.nvmlDeviceGetComputeRunningProcesses(other)
    for handle in (own, card()):
        (process,) = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        assert (process.gpuInstanceId, process.computeInstanceId) == (
            pynvml.nvmlDeviceGetGpuInstanceId(own),
            0,
        )
    attributes = pynvml.nvmlDeviceGetAttributes(own)
    assert (attributes.multiprocessorCount, attributes.memorySizeMB) == (16, 9984)
    assert pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(own)).startswith(
        "GPU-"
    )
    assert answer(pynvml.nvmlDeviceGetUtilizationRates, card()) == "NotSupported"
    assert answer(pynvml.nvmlDeviceGetProcessUtilization, card(), 0) == "NotSupported"
    assert answer(pynvml.nvmlDeviceGetPowerUsage, own) == "InvalidArgument"


def test_an_instance_has_its_own_memory_and_no_utilisation(machine_with):
    with machine_with("H100:2x1g.10gb") as machine:
        run(fill_an_instance, environment=machine.environment)


def create_until_full():
    def create(profile):
        return answer(pynvml.nvmlDeviceCreateGpuInstance, card(), profile)

    assert create(ONE_SLICE) == "NotSupported"
    assert pynvml.nvmlDeviceSetMigMode(card(), 1) == pynvml.NVML_SUCCESS
    info = pynvml.nvmlDeviceGetGpuInstanceProfileInfo(card(), pynvml.NVML_GPU_INSTANCE_PROFILE_3_SLICE)
    assert (info.id, info.name, info.instanceCount, info.memorySizeMB) == (9, "MIG 3g.40gb", 2, 40448)
    places, count = (pynvml.c_nvmlGpuInstancePlacement_t * 8)(), ctypes.c_uint()
    pynvml.nvmlDeviceGetGpuInstancePossiblePlacements(card(), info.id, places, ctypes.byref(count))
    assert [(each.start, each.size) for each in places[: count.value]] == [(0, 4), (4, 4)]
    three = create(THREE_SLICES)
    assert create(FOUR_SLICES) == "InsufficientResources"
    assert pynvml.nvmlGpuInstanceGetInfo(create(WITH_MEDIA)).placement.start == 4
    assert create(WITH_MEDIA) == "InsufficientResources"
    assert pynvml.nvmlDeviceGetGpuInstanceRemainingCapacity(card(), ONE_SLICE) == 2
    assert not instances()
    parts = [answer(pynvml.nvmlGpuInstanceCreateComputeInstance, three, kind) for kind in (1, 1, 0)]
    assert parts[1] == "InsufficientResources"
    names = [pynvml.nvmlDeviceGetName(each).rpartition(" ")[2] for each in instances()]
    assert names == ["2c.3g.40gb", "1c.3g.40gb"]
    start()
    assert [pynvml.nvmlDeviceGetMemoryInfo(each).used // MIB for each in instances()] == [520, 520]
    assert answer(pynvml.nvmlGpuInstanceDestroy, three) == "InUse"
    assert pynvml.nvmlDeviceSetMigMode(card(), 0) == pynvml.NVML_ERROR_IN_USE


def test_instances_are_made_only_where_they_fit(machine_with):
    with machine_with("H100") as machine:
        run(create_until_full, environment=machine.environment)


def destroy_the_first():
    instance = answer(pynvml.nvmlDeviceGetGpuInstanceById, card(), 3)
    if isinstance(instance, str):
        return instance, answer(pynvml.nvmlDeviceSetMigMode, card(), 0)
    return answer(
        pynvml.nvmlComputeInstanceDestroy, pynvml.nvmlGpuInstanceGetComputeInstanceById(instance, 0)
    )


def what_a_tenant_sees():
    return len(instances()), answer(pynvml.nvmlDeviceGetMemoryInfo, card())


def test_destroying_needs_privilege_and_an_instance_that_nobody_has_open(machine_with):
    with machine_with("A30:2x1g.6gb") as machine:
        with Program(seen_by_cuda, environment=machine.environment) as holder:
            holder.step()
            assert run(destroy_the_first, environment=machine.environment) == "InUse"
        assert run(destroy_the_first, environment=machine.environment) == pynvml.NVML_SUCCESS
        for minor in (1, 2):
            (machine.root / f"dev/nvidia-caps/nvidia-cap{minor}").unlink()
        assert run(destroy_the_first, environment=machine.environment) == ("NoPermission", "NoPermission")
        assert run(what_a_tenant_sees, environment=machine.environment) == (1, "NoPermission")


def enable(index):
    status = pynvml.nvmlDeviceSetMigMode(card(index), 1)
    return status, pynvml.nvmlDeviceGetMigMode(card(index))


def monitor():
    pynvml.nvmlInit()


def test_ampere_changes_its_mode_only_by_a_reset(machine_with):
    with machine_with("A100,H100") as machine:
        with Program(monitor, environment=machine.environment) as other:
            other.step()
            assert run(enable, 0, environment=machine.environment) == (pynvml.NVML_ERROR_IN_USE, [0, 1])
            assert run(enable, 1, environment=machine.environment) == (pynvml.NVML_SUCCESS, [1, 1])
        machine.inject_fault(0, "passthrough")
        assert run(enable, 0, environment=machine.environment) == (pynvml.NVML_ERROR_RESET_REQUIRED, [0, 1])
        machine.inject_fault(0, "reset")
        assert run(enable, 0, environment=machine.environment) == (pynvml.NVML_SUCCESS, [1, 1])


def first_profile():
    return answer(pynvml.nvmlDeviceGetGpuInstanceProfileInfo, card(), 0)


def test_an_old_driver_tells_no_profiles_while_mig_is_off(machine_with):
    with machine_with("A100", driver_version=OLD_DRIVER_VERSION) as machine:
        assert run(first_profile, environment=machine.environment) == "NotSupported"


def test_a_fault_needs_an_instance_that_exists(machine_with):
    with machine_with("H100:1g.10gb") as machine, pytest.raises(GpupoolError, match="no GPU instance 8"):
        machine.inject_fault(0, "xid:95@8")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("T4:1g.10gb", "the T4 has no MIG"),
        ("H100:1g.5gb", "is no MIG profile of the H100. It has 1g.10gb"),
        ("H100:", "is no MIG profile"),
        ("H100:8x1g.10gb", "does not fit"),
        ("A100:2x3g.40gb/1g.10gb", "does not fit"),
        ("A30:1g.6gb+me/2g.12gb+me", "does not fit"),
        ("9xH100:7x1g.10gb", "at most 64 cards and instances"),
    ],
)
def test_impossible_layouts_are_refused(spec, message):
    with pytest.raises(GpupoolError, match=message):
        parse_cards(spec)
