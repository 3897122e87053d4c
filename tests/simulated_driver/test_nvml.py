"""Unmodified nvidia-ml-py and both nvidia-smis: inventory and faults."""

import os
import subprocess

import pynvml
import pytest

from gpupool.errors import GpupoolError
from gpupool.simulated_driver import SimulatedMachine, inject_fault
from tests.simulated_driver.gpu import MIB, card, cu, ok, outcome, start
from tests.simulated_driver.programs import Program, as_program, run
from tests.support.nvidia_files import real_nvidia_smi

XID, DOUBLE_BIT = pynvml.nvmlEventTypeXidCriticalError, pynvml.nvmlEventTypeDoubleBitEccError


def answer(function, *arguments):
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        return type(error).__name__.removeprefix("NVMLError_")


def inventory():
    ok(cu.cuInit(0))
    multiprocessors, cards = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, []
    for index in range(ok(cu.cuDeviceGetCount())):
        handle = card(index)
        first, second = (
            pynvml.nvmlDeviceGetMemoryInfo(handle, version) for version in (None, pynvml.nvmlMemory_v2)
        )
        assert (first.used, second.used, first.free) == (second.reserved, 0, second.free)
        assert ok(cu.cuDeviceTotalMem(index)) == second.total - second.reserved
        assert ok(cu.cuDeviceGetUuid(index)).bytes.hex() == pynvml.nvmlDeviceGetUUID(handle)[4:].replace(
            "-", ""
        )
        by_bus = pynvml.nvmlDeviceGetHandleByPciBusId(pynvml.nvmlDeviceGetPciInfo(handle).busId)
        assert pynvml.nvmlDeviceGetIndex(by_bus) == index
        cards.append(
            (
                pynvml.nvmlDeviceGetName(handle),
                second.total // MIB,
                pynvml.nvmlDeviceGetCudaComputeCapability(handle),
                ok(cu.cuDeviceGetAttribute(multiprocessors, index)),
                pynvml.nvmlDeviceGetMinorNumber(handle),
                answer(pynvml.nvmlDeviceGetMigMode, handle),
            )
        )
    return cards


def test_every_model_reads_the_same_through_nvml_and_cuda(tmp_path):
    with SimulatedMachine(tmp_path, "T4,V100,P40,A10,A100,H100") as machine:
        assert run(inventory, environment=machine.environment) == [
            ("Tesla T4", 15360, (7, 5), 40, 1, "NotSupported"),
            ("Tesla V100-SXM2-16GB", 16384, (7, 0), 80, 2, "NotSupported"),
            ("Tesla P40", 23040, (6, 1), 30, 3, "NotSupported"),
            ("NVIDIA A10", 23028, (8, 6), 72, 4, "NotSupported"),
            ("NVIDIA A100-SXM4-80GB", 81920, (8, 0), 108, 5, [0, 0]),
            ("NVIDIA H100 80GB HBM3", 81559, (9, 0), 132, 0, [0, 0]),
        ]


@as_program
def test_initialisation_is_counted_and_arguments_are_checked():
    handle = card()
    pynvml.nvmlInit()
    pynvml.nvmlShutdown()
    assert (pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion_v2()) == (
        "595.45.04",
        ok(cu.cuDriverGetVersion()),
    )
    assert list(pynvml.nvmlDeviceGetMemoryAffinity(handle, 2, 0)) == [1, 0]
    assert pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle) == []
    assert (
        answer(pynvml.nvmlDeviceGetHandleByIndex, 3)
        == answer(pynvml.nvmlDeviceGetName, None)
        == "InvalidArgument"
    )
    assert (
        answer(pynvml.nvmlDeviceGetHandleByUUID, "GPU-0")
        == answer(pynvml.nvmlDeviceGetProcessUtilization, handle, 0)
        == "NotFound"
    )
    assert answer(pynvml.nvmlDeviceGetFanSpeed, handle) == "NotSupported"
    pynvml.nvmlShutdown()
    assert answer(pynvml.nvmlDeviceGetCount) == "Uninitialized"


def watch(index):
    """Each step gives the events since the last, the card's health, and what an old context can still do."""
    start(index)
    handle = card(index)
    events = pynvml.nvmlEventSetCreate()
    pynvml.nvmlDeviceRegisterEvents(handle, XID | DOUBLE_BIT, events)
    while True:
        seen = []
        while (event := answer(pynvml.nvmlEventSetWait_v2, events, 1)) != "Timeout":
            seen.append(event if isinstance(event, str) else (event.eventType, event.eventData))
        yield {
            "events": seen,
            "ecc": [answer(pynvml.nvmlDeviceGetTotalEccErrors, handle, 1, counter) for counter in (0, 1)],
            "retiring": answer(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle),
            "rows": answer(pynvml.nvmlDeviceGetRemappedRows, handle),
            "cuda": outcome(cu.cuMemAlloc(1)),
        }


def test_an_xid_reaches_only_those_registered_for_that_card_at_the_time(own_machine):
    own_machine.inject_fault(0, "xid:13")
    with Program(watch, 0, environment=own_machine.environment) as watcher:
        healthy = watcher.step()
        assert healthy == {
            "events": [],
            "ecc": [0, 0],
            "retiring": 0,
            "rows": "NotSupported",
            "cuda": "SUCCESS",
        }
        own_machine.inject_fault(1, "xid:31")
        own_machine.inject_fault(0, "xid:74")
        assert watcher.step() == healthy | {"events": [(XID, 74)]}


@pytest.mark.parametrize(
    ("index", "pending", "repaired"),
    [(0, {"retiring": 1}, {"retiring": 0}), (1, {"rows": (0, 1, 1, 0)}, {"rows": (0, 1, 0, 0)})],
)
def test_a_double_bit_error_and_the_reset_after_it(own_machine, index, pending, repaired):
    with Program(watch, index, environment=own_machine.environment) as watcher:
        dead_context = watcher.step() | {"cuda": "ECC_UNCORRECTABLE"}
        own_machine.inject_fault(index, "ecc")
        assert watcher.step() == dead_context | pending | {
            "events": [(DOUBLE_BIT, 0), (XID, 48)],
            "ecc": [1, 1],
        }
        own_machine.inject_fault(index, "clear")
        assert watcher.step() == dead_context | repaired | {"ecc": [0, 1]}
    assert run(watch, index, environment=own_machine.environment)["cuda"] == "SUCCESS"


def test_a_lost_card(own_machine):
    with Program(watch, 0, environment=own_machine.environment) as watcher:
        healthy = watcher.step()
        own_machine.inject_fault(0, "lost")
        lost = watcher.step()
        assert (lost["events"], lost["retiring"], lost["cuda"]) == (
            [(XID, 79), "GpuIsLost"],
            "GpuIsLost",
            "UNKNOWN",
        )
        listed = smi(own_machine, "-L")
        assert (listed.returncode, listed.stdout.count("GPU is lost"), listed.stdout.count("A100")) == (
            15,
            1,
            1,
        )
        own_machine.inject_fault(0, "clear")
        assert watcher.step() == healthy | {"cuda": "UNKNOWN"}


def test_bad_faults_are_refused_with_the_fix(machine, tmp_path):
    for root, index, fault, message in [
        (machine.root, 0, "fire", "Use xid:NUMBER"),
        (machine.root, 0, "xid:", "Use xid:NUMBER"),
        (machine.root, 3, "ecc", "no card 3: the machine has 3"),
        (machine.root, -1, "ecc", "no card -1"),
        (tmp_path, 0, "ecc", "Start it with"),
    ]:
        with pytest.raises(GpupoolError, match=message):
            inject_fault(root, index, fault)


def smi(machine, *arguments, program="nvidia-smi"):
    return subprocess.run(
        [program, *arguments], env=os.environ | machine.environment, capture_output=True, text=True
    )


FIELDS = (
    "--query-gpu=index,count,name,uuid,pci.bus_id,driver_version,compute_cap,mig.mode.current,memory.total,"
    "memory.reserved,memory.used,memory.free,utilization.gpu,temperature.gpu,power.limit,clocks.sm,fan.speed,"
    "ecc.errors.uncorrected.volatile.total"
)


@pytest.mark.parametrize(
    "arguments",
    [
        ["-L"],
        [FIELDS, "--format=csv"],
        [FIELDS, "--format=csv,nounits"],
        ["-i", "2", FIELDS, "--format=csv,noheader,nounits"],
    ],
)
def test_nvidias_nvidia_smi_and_ours_print_the_same(idle_machine, arguments):
    real, ours = smi(idle_machine, *arguments, program=real_nvidia_smi()), smi(idle_machine, *arguments)
    assert (real.returncode, ours.returncode) == (0, 0)
    assert idle_machine.uuids[2] in real.stdout
    assert ours.stdout == real.stdout


@pytest.fixture(scope="module")
def idle_machine(tmp_path_factory, built):
    """One that no other test has loaded, so that two readings agree."""
    with SimulatedMachine(tmp_path_factory.mktemp("idle"), "2xT4,1xA100", built=built) as machine:
        yield machine


def test_both_tables_show_the_memory_in_use(machine):
    with Program(watch, 0, environment=machine.environment) as holder:
        holder.step()
        real, ours = smi(machine, program=real_nvidia_smi()).stdout, smi(machine).stdout
    for table in (real, ours):
        assert "258MiB / 15360MiB" in " ".join(table.split())
        assert "ERR!" not in table
    assert "simulated" in ours
    assert f" {holder.process.pid} " in ours


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--query-gpu=colour", "--format=csv"], 2), (["--query-gpu=name"], 2), (["topo"], 2), (["-i", "7"], 6)],
)
def test_our_nvidia_smi_refuses_what_it_cannot_answer(machine, arguments, status):
    assert smi(machine, *arguments).returncode == status
