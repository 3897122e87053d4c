"""State that processes share: memory, deaths, forks and imports."""

import ctypes
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from gpupool.simulated_driver import SimulatedMachine, client
from tests.simulated_driver.gpu import (
    GIB,
    MIB,
    T4_CONTEXT_MIB,
    T4_USABLE_MIB,
    allocated_mib,
    cu,
    download,
    map_handles,
    ok,
    outcome,
    physical_properties,
    pool_properties,
    process_mib,
    start,
    used_mib,
)
from tests.simulated_driver.programs import Program, as_program, run

DESCRIPTOR = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


def hold(size):
    start()
    ok(cu.cuMemAlloc(size))
    yield


@as_program
def test_a_killed_process_frees_its_memory_for_the_next_allocation():
    start()
    with Program(hold, 10 * GIB) as neighbour:
        neighbour.step()
        assert process_mib() == {os.getpid(): T4_CONTEXT_MIB, neighbour.process.pid: T4_CONTEXT_MIB + 10240}
        assert outcome(cu.cuMemAlloc(10 * GIB)) == "OUT_OF_MEMORY"
        neighbour.kill()
        ok(cu.cuMemAlloc(10 * GIB))


def churn_in_forks(count):
    """Children are killed at random points of a tight loop, some of them inside the machine's lock."""
    library = ctypes.CDLL("libcuda.so.1")
    for _ in range(count):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            cuda = client.Cuda()
            cuda.use_card(0)
            os.write(writer, b".")
            while True:
                library.cuMemGetInfo_v2(None, None)
                library.cuMemFree_v2(cuda.allocate(GIB))
        os.close(writer)
        assert os.read(reader, 1)
        os.close(reader)
        os.kill(child, 9)
        os.waitpid(child, 0)


@as_program
def test_processes_killed_in_mid_call_leave_the_books_right():
    churn_in_forks(50)
    start()
    assert used_mib() == T4_CONTEXT_MIB


def test_processes_starting_at_once_never_overfill_the_card(machine):
    command = [sys.executable, "-S", client.__file__, "alloc", "744", "--hold", "600"]
    with ExitStack() as stack:
        processes = []
        for _ in range(20):
            process = subprocess.Popen(
                command, env=os.environ | machine.environment, stdout=subprocess.PIPE, text=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        results = [process.stdout.readline().strip() for process in processes]
    assert set(results) == {"CUDA_SUCCESS", "CUDA_ERROR_OUT_OF_MEMORY"}
    assert results.count("CUDA_SUCCESS") <= T4_USABLE_MIB // (744 + T4_CONTEXT_MIB)


@as_program
def test_a_child_forked_after_init_cannot_use_cuda():
    start()
    pointer = ok(cu.cuMemAlloc(2 * MIB))
    if not (child := os.fork()):
        os._exit({outcome(cu.cuInit(0)), outcome(cu.cuMemFree(pointer))} != {"NOT_INITIALIZED"})
    assert os.waitpid(child, 0)[1] == 0
    assert allocated_mib() == 2


@as_program
def test_a_forked_child_keeps_its_dead_parents_memory():
    lifeline, end_child = os.pipe()
    if not (parent := os.fork()):
        os.close(end_child)
        start()
        if not os.fork():
            os.read(lifeline, 1)
        os._exit(0)
    os.waitpid(parent, 0)
    assert process_mib() == {parent: T4_CONTEXT_MIB}
    os.close(end_child)
    deadline = time.monotonic() + 30
    while process_mib() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert used_mib() == 0


def open_ipc_handle(content):
    start()
    handle = cu.CUipcMemHandle()
    ctypes.memmove(handle.getPtr(), content, 64)
    pointer = ok(cu.cuIpcOpenMemHandle(handle, 1))
    seen = download(pointer, bytearray(5))
    ok(cu.cuMemcpyHtoD(pointer, b"reply", 5))
    yield seen, allocated_mib()
    ok(cu.cuIpcCloseMemHandle(pointer))
    yield outcome(cu.cuIpcOpenMemHandle(handle, 1))


@as_program
def test_ipc_memory_is_shared_and_charged_once():
    start()
    pointer = ok(cu.cuMemAlloc(100 * MIB))
    ok(cu.cuMemcpyHtoD(pointer, b"hello", 5))
    handle = ok(cu.cuIpcGetMemHandle(pointer))
    assert outcome(cu.cuIpcOpenMemHandle(handle, 1)) == "INVALID_CONTEXT"
    with Program(open_ipc_handle, ctypes.string_at(handle.getPtr(), 64)) as importer:
        assert importer.step() == (b"hello", 0)
        assert download(pointer, bytearray(5)) == b"reply"
        ok(cu.cuMemFree(pointer))
        assert (allocated_mib(), used_mib()) == (0, 2 * T4_CONTEXT_MIB + 100)
        assert importer.step() == "INVALID_HANDLE"
        assert used_mib() == 2 * T4_CONTEXT_MIB


def export_memory(path, kind):
    start()
    if kind == "handle":
        handle, data = ok(cu.cuMemCreate(64 * MIB, physical_properties(), 0)), b"."
        pointer = map_handles([handle], 64 * MIB)
        descriptor = ok(cu.cuMemExportToShareableHandle(handle, DESCRIPTOR, 0))
    else:
        properties = pool_properties()
        properties.handleTypes = DESCRIPTOR
        pool = ok(cu.cuMemPoolCreate(properties))
        pointer = ok(cu.cuMemAllocFromPoolAsync(64 * MIB, pool, 0))
        descriptor = ok(cu.cuMemPoolExportToShareableHandle(pool, DESCRIPTOR, 0))
        exported = ok(cu.cuMemPoolExportPointer(pointer))
        data = ctypes.string_at(exported.getPtr(), 64)
    ok(cu.cuMemcpyHtoD(pointer, b"hello", 5))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.connect(path)
        socket.send_fds(sender, [data], [int(descriptor)])
    yield


@pytest.fixture
def address():
    return f"\0gpupool-test-{os.getpid()}"


def receive_export(address, kind, stack):
    receiver = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    receiver.bind(address)
    exporter = stack.enter_context(Program(export_memory, address, kind))
    exporter.step()
    data, (descriptor,), *_ = socket.recv_fds(receiver, 64, 1)
    return data, descriptor


@as_program
def test_an_exported_descriptor_keeps_memory_alive_after_its_exporter_dies(address):
    start()
    with ExitStack() as stack:
        _, descriptor = receive_export(address, "handle", stack)
    assert used_mib() == T4_CONTEXT_MIB + 64
    handle = ok(cu.cuMemImportFromShareableHandle(descriptor, DESCRIPTOR))
    os.close(descriptor)
    pointer = map_handles([handle], 64 * MIB)
    assert (download(pointer, bytearray(5)), allocated_mib(), used_mib()) == (
        b"hello",
        0,
        T4_CONTEXT_MIB + 64,
    )
    ok(cu.cuMemUnmap(pointer, 64 * MIB))
    ok(cu.cuMemRelease(handle))
    assert used_mib() == T4_CONTEXT_MIB
    assert outcome(cu.cuMemImportFromShareableHandle(0, DESCRIPTOR)) == "INVALID_VALUE"


@as_program
def test_a_pools_pointer_can_be_imported(address):
    start()
    with ExitStack() as stack:
        data, descriptor = receive_export(address, "pool", stack)
        pool, exported = (
            ok(cu.cuMemPoolImportFromShareableHandle(descriptor, DESCRIPTOR, 0)),
            cu.CUmemPoolPtrExportData(),
        )
        ctypes.memmove(exported.getPtr(), data, 64)
        pointer = ok(cu.cuMemPoolImportPointer(pool, exported))
        assert (download(pointer, bytearray(5)), allocated_mib()) == (b"hello", 0)
        ok(cu.cuMemFree(pointer))


def open_card():
    ok(cu.cuInit(0))
    return outcome(cu.cuDevicePrimaryCtxRetain(0))


def test_a_compute_mode_keeps_out_a_second_process_or_any(tmp_path):
    with SimulatedMachine(tmp_path, "T4") as machine:
        machine.inject_fault(0, "exclusive")
        with Program(hold, MIB, environment=machine.environment) as first:
            first.step()
            assert run(open_card, environment=machine.environment) == "DEVICE_UNAVAILABLE"
        assert run(open_card, environment=machine.environment) == "SUCCESS"
        machine.inject_fault(0, "prohibited")
        assert run(open_card, environment=machine.environment) == "DEVICE_UNAVAILABLE"
