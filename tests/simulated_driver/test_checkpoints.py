"""cuCheckpointProcess*: states, what moves, who may ask, and failures."""

import array
import ctypes
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from ctypes import c_float, c_int
from pathlib import Path
from tempfile import TemporaryDirectory

import pynvml
import pytest

from gpupool.errors import GpupoolError
from gpupool.simulated_driver import OLD_DRIVER_VERSION, SimulatedMachine, client
from tests.simulated_driver.gpu import (
    GIB,
    MIB,
    T4_CONTEXT_MIB,
    T4_USABLE_MIB,
    card,
    cu,
    download,
    kernel,
    launch,
    load,
    map_handles,
    ok,
    outcome,
    physical_properties,
    process_mib,
    start,
    upload,
    used_mib,
)
from tests.simulated_driver.programs import Program, as_program, run
from tests.simulated_driver.test_graphs import allocating_graph, begin_capture
from tests.simulated_driver.test_memory import array_shape
from tests.support.nvidia_files import real_drivers

PARK, WAKE = ("Lock", "Checkpoint"), ("Restore", "Unlock")


def step(name, pid=None, arguments=None):
    return outcome(getattr(cu, f"cuCheckpointProcess{name}")(pid or os.getpid(), arguments))


def steps(names, pid=None):
    assert [step(name, pid) for name in names] == ["SUCCESS"] * len(names)


def state(pid=None):
    answer = cu.cuCheckpointProcessGetState(pid or os.getpid())
    return outcome(answer) if answer[0] else answer[1].name.removeprefix("CU_PROCESS_STATE_")


def anonymous_mib(pid="self"):
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def holder(mib):
    """Another process with that much on the card."""
    process = subprocess.Popen(
        [sys.executable, client.__file__, "alloc", str(mib), "--hold", "60"], stdout=subprocess.PIPE
    )
    assert process.stdout.readline() == b"CUDA_SUCCESS\n"
    return process


def array_copy(handle, host, to_array):
    copy, kind = cu.CUDA_MEMCPY2D(), cu.CUmemorytype
    on_card, on_host = ("dst", "src") if to_array else ("src", "dst")
    setattr(copy, f"{on_card}MemoryType", kind.CU_MEMORYTYPE_ARRAY)
    setattr(copy, f"{on_card}Array", handle)
    setattr(copy, f"{on_host}MemoryType", kind.CU_MEMORYTYPE_HOST)
    setattr(copy, f"{on_host}Host", host)
    copy.WidthInBytes, copy.Height = len(host), 1
    ok(cu.cuMemcpy2D(copy))
    return host


def tenant_with_every_kind_of_memory():
    start()
    module, (graph, in_graph) = load(), allocating_graph(MIB)
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(graph, 0)), 0))
    unmapped = ok(cu.cuMemCreate(2 * MIB, physical_properties(), 0))
    sizes = {
        ok(cu.cuMemAlloc(100)): 100,
        ok(cu.cuMemAlloc(64 * MIB)): 5 * MIB + 1,
        ok(cu.cuMemAllocPitch(1000, 100, 4))[0]: 100_000,
        ok(cu.cuMemAllocAsync(3 * MIB, 0)): 3 * MIB,
        ok(cu.cuMemHostAlloc(MIB, 0)): MIB,
        ok(cu.cuModuleGetGlobal(module, b"launches"))[0]: 4,
        map_handles([ok(cu.cuMemCreate(2 * MIB, physical_properties(), 0)) for _ in "ab"], 2 * MIB): 4 * MIB,
        in_graph: MIB,
    }
    written = {pointer: os.urandom(size) for pointer, size in sizes.items()}
    for pointer, content in written.items():
        ok(cu.cuMemcpyHtoD(pointer, content, len(content)))
    ok(cu.cuMemcpyHtoD(window := map_handles([unmapped], 2 * MIB), b"unmapped", 8))
    ok(cu.cuMemUnmap(window, 2 * MIB))
    texels = array_copy(handle := ok(cu.cuArray3DCreate(array_shape(64, 64))), os.urandom(1024), True)
    saxpy, x, y = kernel("saxpy"), upload(array.array("f", [3])), upload(array.array("f", [0]))
    ok(launch(saxpy, c_int(1), c_float(1), x, y, stream=(stream := begin_capture())))
    executable = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
    yield
    assert [at for at, content in written.items() if download(at, bytearray(len(content))) != content] == []
    assert download(map_handles([unmapped], 2 * MIB), bytearray(9)) == b"unmapped\0"
    assert array_copy(handle, bytearray(1024), False) == texels
    ok(cu.cuGraphLaunch(executable, stream))
    yield download(y, array.array("f", [0]))[0]


@as_program
def test_everything_moves_to_the_targets_host_memory_and_back():
    with Program(tenant_with_every_kind_of_memory) as tenant:
        tenant.step()
        pid = tenant.process.pid
        on_card_mib, on_host_mib = process_mib()[pid], anonymous_mib(pid)
        for _ in range(2):
            steps(PARK, pid)
            assert (state(pid), process_mib(), used_mib()) == ("CHECKPOINTED", {}, 0)
            assert anonymous_mib(pid) - on_host_mib > on_card_mib - 20  # what was written counted already
            steps(WAKE, pid)
            assert (state(pid), process_mib()) == ("RUNNING", {pid: on_card_mib})
            assert anonymous_mib(pid) - on_host_mib < 64
        assert tenant.step() == 3


@as_program
def test_each_step_needs_its_state_and_calls_block_until_unlock():
    context, order = start(), PARK + WAKE
    with ThreadPoolExecutor() as threads:
        for name, reached in zip(order, ("LOCKED", "CHECKPOINTED", "LOCKED", "RUNNING"), strict=True):
            allowed = {"RUNNING": ["Lock"], "LOCKED": ["Checkpoint", "Unlock"], "CHECKPOINTED": ["Restore"]}
            assert {step(other) for other in order if other not in allowed[state()]} == {"ILLEGAL_STATE"}
            assert (step(name), state()) == ("SUCCESS", reached)
            if name == "Lock":
                call = threads.submit(cu.cuCtxSetCurrent, context)
            assert bool(wait([call], 30 if reached == "RUNNING" else 0.05).done) == (reached == "RUNNING")
    ok(call.result())
    thread = ok(cu.cuCheckpointProcessGetRestoreThreadId(os.getpid()))
    assert Path(f"/proc/self/task/{thread}/comm").read_text().startswith("cuda")


@as_program
def test_lock_waits_for_queued_work_and_calls_under_way_or_times_out():
    context, brief = start(), cu.CUcheckpointLockArgs()
    brief.timeoutMs = 20
    host_function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: (entered.append(1), os.read(gate, 1)))
    (gate, opener), entered = os.pipe(), []

    def call_host():
        ok(cu.cuCtxSetCurrent(context))
        return ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(None, host_function, None)

    with ThreadPoolExecutor() as threads:
        call = threads.submit(call_host)
        until(lambda: entered)
        refused = step("Lock", arguments=brief), state()
        os.write(opener, b"x")
    assert (refused, call.result()) == (("NOT_READY", "RUNNING"), 0)
    ok(launch(kernel("spin"), 300_000_000))
    steps(["Lock", "Unlock"])
    assert outcome(cu.cuStreamQuery(0)) == "SUCCESS"
    ok(launch(kernel("spin"), 100_000_000_000))
    assert (step("Lock", arguments=brief), outcome(cu.cuStreamQuery(0))) == ("NOT_READY", "NOT_READY")


@as_program
def test_a_restore_onto_a_full_card_takes_nothing_and_cannot_be_tried_again():
    start()
    steps(PARK)
    with holder(T4_USABLE_MIB - T4_CONTEXT_MIB - 100) as other:
        answers = step("Restore"), state(), list(process_mib())
        other.kill()
    assert answers == ("OUT_OF_MEMORY", "CHECKPOINTED", [other.pid])
    assert (step("Restore"), step("Unlock"), used_mib()) == ("OPERATING_SYSTEM", "ILLEGAL_STATE", 0)


@pytest.mark.parametrize("kind", ["managed", "exported"])
@as_program
def test_managed_or_shared_memory_ruins_the_process_unless_it_is_freed_first(kind):
    def allocate():
        if kind == "managed":
            return ok(cu.cuMemAllocManaged(MIB, 1))
        ok(cu.cuIpcGetMemHandle(pointer := ok(cu.cuMemAlloc(MIB))))
        return pointer

    start()
    ok(cu.cuMemFree(allocate()))
    steps(PARK + WAKE)
    allocate()
    assert [step(name) for name in PARK + WAKE] == ["SUCCESS", "NOT_SUPPORTED", *["ILLEGAL_STATE"] * 2]
    assert (state(), list(process_mib())) == ("FAILED", [os.getpid()])


def ask_in_a_child(name, pid):
    script = f"import ctypes; ctypes.CDLL('libcuda.so.1').cuCheckpointProcess{name}({pid}, None)"
    return subprocess.Popen([sys.executable, "-S", "-c", script])


def kill_the_caller_then_the_target():
    with holder(64) as target:
        try:
            steps(["Lock"], target.pid)
            with ask_in_a_child("Checkpoint", target.pid) as caller:
                until(lambda: anonymous_mib(target.pid) > T4_CONTEXT_MIB)
                caller.kill()
            assert (state(target.pid), used_mib()) == ("CHECKPOINTED", 0)
            assert step("Unlock", target.pid) == "ILLEGAL_STATE"
            yield
            with ThreadPoolExecutor() as threads:
                restore = threads.submit(step, "Restore", target.pid)
                until(used_mib)
                target.kill()
        finally:
            target.kill()
    yield restore.result(), used_mib(), state(target.pid)


def test_a_step_outlives_its_caller_but_not_its_target(own_machine):
    own_machine.inject_fault(0, "checkpoint:500")
    with Program(kill_the_caller_then_the_target, environment=own_machine.environment) as program:
        program.step()
        own_machine.inject_fault(0, "checkpoint:1")
        assert program.step() == ("OPERATING_SYSTEM", 0, "OPERATING_SYSTEM")


@as_program
def test_a_stopped_target_keeps_its_caller_waiting():
    with holder(1) as target, ThreadPoolExecutor() as threads:
        target.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, target.pid, os.WSTOPPED)
        asked = threads.submit(state, target.pid)
        answered_early = wait([asked], 0.1).done
        target.send_signal(signal.SIGCONT)
        answer = asked.result()
        target.kill()
    assert (answered_early, answer) == (set(), "RUNNING")


def park_a_large_allocation():
    start()
    last = int(ok(cu.cuMemAlloc(12 * GIB))) + 12 * GIB - 4
    ok(cu.cuMemcpyHtoD(last, b"last", 4))
    steps(PARK)
    parked_mib = anonymous_mib()
    steps(WAKE)
    yield parked_mib < 1024, download(last, bytearray(4))
    yield [step(name) for name in PARK], state()


def test_checkpoints_can_be_made_cheap_or_made_to_fail(own_machine):
    own_machine.inject_fault(0, "checkpoint:sparse")
    own_machine.inject_fault(0, "checkpoint:1000000")
    with Program(park_a_large_allocation, environment=own_machine.environment) as program:
        assert program.step() == (True, b"last")
        own_machine.inject_fault(0, "checkpoint:fails")
        assert program.step() == (["SUCCESS", "UNKNOWN"], "FAILED")


def answers_with_no_target(path):
    library, number, nonzero = ctypes.CDLL(str(path)), ctypes.byref(c_int()), b"\1" * 64
    with subprocess.Popen(["true"]) as gone:
        pass
    calls = [(name, each) for name in ("GetState", "GetRestoreThreadId") for each in (number, None)]
    calls += [(name, each) for name in PARK + WAKE for each in (None, bytes(64), nonzero)]
    return [
        (name, library[f"cuCheckpointProcess{name}"](pid, argument))
        for pid in (os.getpid(), gone.pid)
        for name, argument in calls
    ]


def test_bad_arguments_and_pids_get_the_real_drivers_answers(machine):
    (real,) = (driver.libcuda for driver in real_drivers() if driver.version == machine.driver_version)
    ours = machine.library_dir / "libcuda.so.1"
    assert run(answers_with_no_target, ours) == run(answers_with_no_target, real)


def contained_tenant():
    start()
    pointer = upload(b"kept")
    os.setresuid(1234, 1234, 1234)
    yield os.getpid()
    yield download(pointer, bytearray(4))


def reach_into_a_container():
    with Program(contained_tenant, prefix=["unshare", "--pid", "--mount-proc", "--kill-child"]) as tenant:
        assert tenant.step() == 1
        (pid,) = process_mib()
        assert state(pid) == "RUNNING"
        os.seteuid(4321)
        as_stranger = step("Lock", pid)
        os.seteuid(0)
        steps(PARK + WAKE, pid)
        return as_stranger, tenant.step()


@pytest.mark.usefixtures("as_root")
def test_root_reaches_any_user_in_any_namespace_and_a_stranger_does_not(built):
    with TemporaryDirectory() as folder, SimulatedMachine(Path(folder), "T4", built=built) as machine:
        machine.root.chmod(0o755)  # a restore opens the card again, as the tenant's user
        assert run(reach_into_a_container, environment=machine.environment) == ("OPERATING_SYSTEM", b"kept")


def describe_driver():
    cuda, version, function = client.Cuda(), c_int(), ctypes.c_void_p()
    cuda.use_card(0)
    client.VectorAdd(cuda, 8).run()
    cuda.call("cuDriverGetVersion", ctypes.byref(version))
    cuda.call("cuGetProcAddress_v2", b"cuCheckpointProcessLock", ctypes.byref(function), version, None, None)
    card()
    exported = hasattr(ctypes.CDLL("libcuda.so.1"), "cuCheckpointProcessLock")
    return pynvml.nvmlSystemGetDriverVersion(), version.value, exported, bool(function.value)


def test_an_old_driver_has_no_checkpoint_calls(machine, tmp_path, built):
    assert run(describe_driver, environment=machine.environment) == ("595.45.04", 13020, True, True)
    with SimulatedMachine(tmp_path, "T4", driver_version=OLD_DRIVER_VERSION, built=built) as old:
        assert run(describe_driver, environment=old.environment) == ("550.163.01", 12040, False, False)
    with pytest.raises(GpupoolError, match=r"Use 595\.45\.04 or 550"):
        SimulatedMachine(tmp_path, "T4", driver_version="1.2").__enter__()
