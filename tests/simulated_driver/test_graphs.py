"""Graphs, their memory, and the rules of stream capture."""

import array
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_float, c_int

from tests.simulated_driver.gpu import (
    GIB,
    MIB,
    allocated_mib,
    cu,
    download,
    kernel,
    launch,
    ok,
    outcome,
    pool_properties,
    start,
    upload,
)
from tests.simulated_driver.programs import as_program

MODE = cu.CUstreamCaptureMode


def begin_capture(mode=MODE.CU_STREAM_CAPTURE_MODE_GLOBAL):
    stream = ok(cu.cuStreamCreate(0))
    ok(cu.cuStreamBeginCapture(stream, mode))
    return stream


def allocating_graph(size):
    graph, request = ok(cu.cuGraphCreate(0)), cu.CUDA_MEM_ALLOC_NODE_PARAMS()
    request.poolProps, request.bytesize = pool_properties(), size
    node = ok(cu.cuGraphAddMemAllocNode(graph, None, 0, request))
    return graph, ok(cu.cuGraphMemAllocNodeGetParams(node)).dptr


@as_program
def test_captured_work_runs_only_when_the_graph_is_launched():
    start()
    saxpy, x, y = kernel("saxpy"), upload(array.array("f", [1])), upload(array.array("f", [0]))
    fork, join, side = ok(cu.cuEventCreate(0)), ok(cu.cuEventCreate(0)), ok(cu.cuStreamCreate(0))
    stream = begin_capture()
    ok(launch(saxpy, c_int(1), c_float(1), x, y, stream=stream))
    ok(cu.cuEventRecord(fork, stream))
    ok(cu.cuStreamWaitEvent(side, fork, 0))
    ok(launch(saxpy, c_int(1), c_float(10), x, y, stream=side))
    ok(cu.cuEventRecord(join, side))
    ok(cu.cuStreamWaitEvent(stream, join, 0))
    assert len({int(ok(cu.cuStreamGetCaptureInfo(each))[1]) for each in (stream, side)}) == 1
    graph, parent = ok(cu.cuStreamEndCapture(stream)), ok(cu.cuGraphCreate(0))
    assert download(y, array.array("f", [9]))[0] == 0
    ok(cu.cuGraphAddChildGraphNode(parent, None, 0, graph))
    for each in (graph, parent):
        executable = ok(cu.cuGraphInstantiate(each, 0))
        ok(cu.cuGraphDestroy(each))
        ok(cu.cuGraphLaunch(executable, stream))
    assert download(y, array.array("f", [9]))[0] == 22


@as_program
def test_graph_memory_is_charged_from_upload_until_trim():
    start()
    stream = begin_capture()
    for _ in range(2):
        pointer = ok(cu.cuMemAllocAsync(100 * MIB, stream))
        ok(cu.cuMemsetD8Async(pointer, 1, 16, stream))
        ok(cu.cuMemFreeAsync(pointer, stream))
    executable = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
    assert allocated_mib() == 0
    ok(cu.cuGraphUpload(executable, stream))
    assert allocated_mib() == 128
    for _ in range(2):
        ok(cu.cuGraphLaunch(executable, stream))
    ok(cu.cuGraphExecDestroy(executable))
    ok(cu.cuCtxSynchronize())
    reserved = cu.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
    assert allocated_mib() == int(ok(cu.cuDeviceGetGraphMemAttribute(0, reserved))) / MIB == 128
    ok(cu.cuDeviceGraphMemTrim(0))
    assert allocated_mib() == 0


@as_program
def test_an_allocation_that_a_graph_leaves_must_be_freed_before_the_next_launch():
    start()
    graph, pointer = allocating_graph(64 * MIB)
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    ok(cu.cuGraphLaunch(executable, 0))
    assert outcome(cu.cuGraphLaunch(executable, 0)) == "INVALID_VALUE"
    ok(cu.cuDeviceGraphMemTrim(0))
    assert allocated_mib() == 64
    ok(cu.cuMemFree(pointer))
    ok(cu.cuGraphExecDestroy(executable))
    freeing = ok(
        cu.cuGraphInstantiate(
            graph, cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
        )
    )
    for _ in range(2):
        ok(cu.cuGraphLaunch(freeing, 0))
    assert allocated_mib() == 64
    too_large = ok(cu.cuGraphInstantiate(allocating_graph(16 * GIB)[0], 0))
    assert outcome(cu.cuGraphLaunch(too_large, 0)) == "OUT_OF_MEMORY"


@as_program
def test_a_stray_call_spoils_a_capture():
    start()
    event = ok(cu.cuEventCreate(0))
    for stray, result in [
        (cu.cuStreamSynchronize, "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda _: cu.cuCtxSynchronize(), "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda _: cu.cuMemAlloc(1), "STREAM_CAPTURE_UNSUPPORTED"),
        (lambda _: cu.cuEventRecord(event, 0), "STREAM_CAPTURE_IMPLICIT"),
    ]:
        stream = begin_capture()
        assert outcome(stray(stream)) == result
        assert outcome(cu.cuStreamEndCapture(stream)) == "STREAM_CAPTURE_INVALIDATED"


@as_program
def test_another_thread_spoils_a_global_capture_unless_it_is_relaxed():
    start()
    event = ok(cu.cuEventCreate(0))

    def query(mode):
        ok(cu.cuThreadExchangeStreamCaptureMode(mode))
        return outcome(cu.cuEventQuery(event))

    for capture_mode, thread_mode, spoilt in [
        (MODE.CU_STREAM_CAPTURE_MODE_GLOBAL, MODE.CU_STREAM_CAPTURE_MODE_GLOBAL, True),
        (MODE.CU_STREAM_CAPTURE_MODE_GLOBAL, MODE.CU_STREAM_CAPTURE_MODE_RELAXED, False),
        (MODE.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, MODE.CU_STREAM_CAPTURE_MODE_GLOBAL, False),
    ]:
        stream = begin_capture(capture_mode)
        with ThreadPoolExecutor(1) as thread:
            assert (thread.submit(query, thread_mode).result() != "SUCCESS") == spoilt
        assert (outcome(cu.cuStreamEndCapture(stream)) != "SUCCESS") == spoilt
