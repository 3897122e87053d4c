"""The smaller calls that ordinary programs make, and the answers of those that are not simulated."""

import ctypes
import re

import numpy as np
from cuda.bindings import driver as cu

from tests.simulated_driver.gpu import (
    KERNELS,
    MIB,
    PTX_HEADER,
    T4_CONTEXT_MIB,
    download,
    kernel,
    launch,
    load,
    ok,
    outcome,
    start,
    upload,
    used_mib,
)
from tests.simulated_driver.programs import REPOSITORY, as_program

T4_MULTIPROCESSORS = 40
CPU, NOWHERE = -1, -2
TILED = f"{PTX_HEADER}.visible .entry tiled() {{ .shared .align 4 .b8 tile[8192]; ret; }}"
MAX_DYNAMIC_SHARED = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
PTX = cu.CUjitInputType.CU_JIT_INPUT_PTX


def raw():
    return ctypes.CDLL("libcuda.so.1")


def listed(name):
    text = (REPOSITORY / "native/simulated_driver/cuda" / name).read_text()
    return re.findall(r"^SYMBOL\((\w+),", text, flags=re.M)


@as_program
def test_calls_that_are_not_simulated_answer_with_an_error():
    library = raw()
    assert library.cuTexObjectCreate() == cu.CUresult.CUDA_ERROR_NOT_INITIALIZED
    start()
    assert {library[name]() for name in listed("unsupported.def")} == {cu.CUresult.CUDA_ERROR_NOT_SUPPORTED}
    assert outcome(cu.cuUserObjectRetain(0, 1)) == "NOT_SUPPORTED"
    for create in (library.cuCtxCreate_v2, library.cuCtxCreate):
        assert create(ctypes.byref(ctypes.c_void_p()), 0, 0) == 0
        answers = {library[name]() for name in listed("thirty_two_bit.def")}
        assert answers == {cu.CUresult.CUDA_ERROR_INVALID_CONTEXT}


@as_program
def test_old_device_queries():
    ok(cu.cuInit(0))
    properties = ok(cu.cuDeviceGetProperties(0))
    clock_khz = ok(cu.cuDeviceGetAttribute(cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 0))
    assert (properties.maxThreadsDim, properties.SIMDWidth) == ([1024, 1024, 64], 32)
    assert (properties.clockRate, properties.textureAlign) == (clock_khz, 512)
    assert outcome(cu.cuDeviceGetProperties(9)) == "INVALID_DEVICE"
    words = (ctypes.c_uint * 2)(0, 7)
    assert (raw().cuDeviceTotalMem(words, 0), list(words)) == (0, [2**32 - 1, 7])


@as_program
def test_the_last_detach_destroys_a_context():
    ok(cu.cuInit(0))
    context = ok(cu.cuCtxCreate(None, 0, 0))
    assert int(ok(cu.cuCtxAttach(0))) == int(context)
    ok(cu.cuCtxDetach(context))
    assert used_mib() == T4_CONTEXT_MIB
    ok(cu.cuCtxDetach(context))
    assert (used_mib(), outcome(cu.cuCtxDetach(context))) == (0, "INVALID_CONTEXT")


@as_program
def test_hints_are_checked_and_read_back():
    ok(cu.cuInit(0))
    assert outcome(cu.cuProfilerStart()) == "INVALID_CONTEXT"
    assert ok(cu.cuModuleGetLoadingMode()).name == "CU_MODULE_LAZY_LOADING"
    start()
    ok(cu.cuProfilerStart())
    ok(cu.cuProfilerStop())
    prefer_l1 = cu.CUfunc_cache.CU_FUNC_CACHE_PREFER_L1
    ok(cu.cuCtxSetCacheConfig(prefer_l1))
    ok(cu.cuFuncSetCacheConfig(kernel("saxpy"), prefer_l1))
    assert raw().cuCtxSetCacheConfig(4) == cu.CUresult.CUDA_ERROR_INVALID_VALUE
    assert ok(cu.cuCtxGetCacheConfig()) == prefer_l1
    ok(cu.cuCtxSetSharedMemConfig(cu.CUsharedconfig.CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE))
    assert "FOUR_BYTE" in ok(cu.cuCtxGetSharedMemConfig()).name
    ok(cu.cuCtxSetFlags(4))
    assert ok(cu.cuCtxGetFlags()) == 4
    ok(cu.cuDevicePrimaryCtxReset(0))
    start()
    assert ok(cu.cuCtxGetCacheConfig()) == cu.CUfunc_cache.CU_FUNC_CACHE_PREFER_NONE


@as_program
def test_occupancy_is_bounded_by_warps_and_shared_memory():
    start()
    plain, tiled = kernel("saxpy"), kernel("tiled", load(TILED))
    cases = [
        (plain, 256, 0),
        (plain, 65, 0),
        (plain, 2048, 0),
        (tiled, 32, 0),
        (tiled, 32, 16384),
        (tiled, 32, 49152),
    ]
    assert [ok(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(*case)) for case in cases] == [
        4,
        10,
        0,
        6,
        2,
        0,
    ]
    assert ok(cu.cuOccupancyAvailableDynamicSMemPerBlock(tiled, 2, 32)) == 16384
    assert ok(cu.cuOccupancyMaxPotentialBlockSize(plain, 0, 0, 0)) == (T4_MULTIPROCESSORS, 1024)
    assert ok(cu.cuOccupancyMaxPotentialBlockSize(plain, 0, 0, 300)) == (4 * T4_MULTIPROCESSORS, 256)

    @ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int)
    def shared_bytes(threads):
        ok(cu.cuCtxGetDevice())  # the driver's lock is free meanwhile
        return 96 * threads

    address = ctypes.cast(shared_bytes, ctypes.c_void_p).value
    assert ok(cu.cuOccupancyMaxPotentialBlockSize(plain, address, 0, 0)) == (T4_MULTIPROCESSORS, 512)


@as_program
def test_a_limit_on_dynamic_shared_memory_holds_at_launch():
    start()
    module = load(TILED)
    (function,) = ok(cu.cuModuleEnumerateFunctions(ok(cu.cuModuleGetFunctionCount(module)), module))
    assert int(ok(cu.cuFuncGetModule(function))) == int(module)
    assert ok(cu.cuFuncGetAttribute(MAX_DYNAMIC_SHARED, function)) == 40960
    assert outcome(cu.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED, 40961)) == "INVALID_VALUE"
    ok(cu.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED, 100))
    assert [outcome(launch(function, shared=size)) for size in (100, 101)] == ["SUCCESS", "INVALID_VALUE"]

    library = ok(cu.cuLibraryLoadData(TILED.encode() + b"\0", [], [], 0, [], [], 0))
    (shared,) = ok(cu.cuLibraryEnumerateKernels(ok(cu.cuLibraryGetKernelCount(library)), library))
    assert ok(cu.cuKernelGetName(shared)) == b"tiled"
    for limit in (100, 200):  # before the library is loaded in the context, and after
        ok(cu.cuKernelSetAttribute(MAX_DYNAMIC_SHARED, limit, shared, 0))
        assert [outcome(launch(shared, shared=limit + extra)) for extra in (0, 1)] == [
            "SUCCESS",
            "INVALID_VALUE",
        ]
    assert [ok(cu.cuKernelGetAttribute(MAX_DYNAMIC_SHARED, shared, device)) for device in (0, 1)] == [
        200,
        40960,
    ]


@as_program
def test_linked_ptx_runs():
    start()
    path = KERNELS / "kernels.generated.ptx"
    text = path.read_bytes()
    from_data, from_file = ok(cu.cuLinkCreate(0, [], [])), ok(cu.cuLinkCreate(0, [], []))
    ok(cu.cuLinkAddData(from_data, PTX, text + b"beyond the size", len(text), b"kernels", 0, [], []))
    ok(cu.cuLinkAddFile(from_file, PTX, bytes(path), 0, [], []))
    for link in (from_data, from_file):
        module = ok(cu.cuModuleLoadData(ctypes.string_at(*ok(cu.cuLinkComplete(link)))))
        ok(cu.cuLinkDestroy(link))
        values = np.arange(8, dtype=np.float32)
        sums = upload(values)
        ok(launch(kernel("vector_add", module), sums, sums, sums, ctypes.c_int(8), block=(8, 1)))
        assert list(download(sums, np.empty_like(values))) == list(2 * values)


@as_program
def test_the_linker_says_why_it_refuses():
    start()
    log, option = bytearray(300), cu.CUjit_option
    names = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    link = ok(cu.cuLinkCreate(2, names, [log, len(log)]))

    def add(data):
        return outcome(cu.cuLinkAddData(link, PTX, data, len(data), b"input", 0, [], []))

    assert outcome(cu.cuLinkComplete(link)) == "INVALID_VALUE"
    assert add(b"\x50\xed\x55\xba\1\0\x10\0\xff\xff") == "INVALID_IMAGE"  # a fatbin, cut short
    assert (add(b"nonsense"), b"line 1" in log) == ("INVALID_PTX", True)
    assert [add(TILED.encode()), add(TILED.encode())] == ["SUCCESS", "NOT_SUPPORTED"]
    assert b"one input" in log


@as_program
def test_advice_and_prefetches_are_read_back():
    start()
    pointer = ok(cu.cuMemAllocManaged(4 * MIB, 1))
    location = cu.CUmemLocation()
    location.type, location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, 1

    def advise(kind, where=pointer, size=4 * MIB):
        return outcome(
            cu.cuMemAdvise(where, size, getattr(cu.CUmem_advise, f"CU_MEM_ADVISE_{kind}"), location)
        )

    def state():
        sizes = {"READ_MOSTLY": 4, "PREFERRED_LOCATION": 4, "ACCESSED_BY": 8, "LAST_PREFETCH_LOCATION": 4}
        names = [getattr(cu.CUmem_range_attribute, f"CU_MEM_RANGE_ATTRIBUTE_{name}") for name in sizes]
        return ok(cu.cuMemRangeGetAttributes(list(sizes.values()), names, len(names), pointer, MIB))

    kinds = ["READ_MOSTLY", "PREFERRED_LOCATION", "ACCESSED_BY"]
    assert state() == [0, NOWHERE, [NOWHERE, NOWHERE], NOWHERE]
    assert {advise(f"SET_{kind}") for kind in kinds} == {"SUCCESS"}
    ok(cu.cuMemPrefetchAsync(pointer, 4 * MIB, location, 0, 0))
    assert state() == [1, 1, [1, NOWHERE], 1]
    assert {advise(f"UNSET_{kind}") for kind in kinds} == {"SUCCESS"}
    assert raw().cuMemAdvise(ctypes.c_uint64(int(pointer)), ctypes.c_size_t(4 * MIB), 3, CPU) == 0
    assert state() == [0, CPU, [NOWHERE, NOWHERE], 1]
    assert advise("SET_READ_MOSTLY", size=4 * MIB + 1) == "INVALID_VALUE"
    assert advise("SET_READ_MOSTLY", ok(cu.cuMemAlloc(4 * MIB))) == "INVALID_VALUE"
    attachments = [outcome(cu.cuStreamAttachMemAsync(0, pointer, size, 1)) for size in (0, MIB)]
    assert attachments == ["SUCCESS", "INVALID_VALUE"]


@as_program
def test_pointer_attributes():
    start(1)
    pointer, pinned = int(ok(cu.cuMemAlloc(1000))), ok(cu.cuMemHostAlloc(64, 1))

    def ask(address, *names):
        attributes = [getattr(cu.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}") for name in names]
        return [int(each) for each in ok(cu.cuPointerGetAttributes(len(names), attributes, address))]

    names = ["MEMORY_TYPE", "HOST_POINTER", "RANGE_SIZE", "IS_LEGACY_CUDA_IPC_CAPABLE", "DEVICE_ORDINAL"]
    assert ask(pointer + 8, *names) == [2, 0, 1000, 1, 1]
    assert ask(pinned, *names) == [1, pinned, 64, 0, 1]
    assert ask(4096, *names) == [0, 0, 0, 0, NOWHERE]
    assert ask(pointer, "BUFFER_ID") == ask(pointer + 8, "BUFFER_ID") != ask(pinned, "BUFFER_ID")
    ok(cu.cuPointerSetAttribute(True, cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, pointer))
    assert (ask(pointer, "SYNC_MEMOPS"), ask(pinned, "SYNC_MEMOPS")) == ([1], [0])
    assert ok(cu.cuMemHostGetFlags(pinned)) == cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP


@as_program
def test_cards_copy_to_each_other_without_peer_access():
    values = np.arange(16, dtype=np.int32)
    first, source = start(0), upload(values)
    second, target = start(1), ok(cu.cuMemAlloc(values.nbytes))
    access = cu.CUdevice_P2PAttribute.CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED
    assert ok(cu.cuDeviceGetP2PAttribute(access, 0, 1)) == 0
    assert outcome(cu.cuDeviceGetP2PAttribute(access, 0, 0)) == "INVALID_DEVICE"
    assert outcome(cu.cuCtxDisablePeerAccess(first)) == "PEER_ACCESS_NOT_ENABLED"
    ok(cu.cuMemcpyPeer(target, second, source, first, values.nbytes))
    assert list(download(target, np.empty_like(values))) == list(values)


@as_program
def test_a_stream_callback_follows_the_streams_work():
    start()
    stream, calls = ok(cu.cuStreamCreate(0)), []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    def callback(*arguments):
        calls.append(arguments)

    def add():
        return raw().cuStreamAddCallback(ctypes.c_void_p(int(stream)), callback, ctypes.c_void_p(7), 0)

    ok(launch(kernel("spin"), 20_000_000, stream=stream))
    assert (add(), calls, outcome(cu.cuStreamQuery(stream))) == (0, [(int(stream), 0, 7)], "SUCCESS")
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    assert (add(), len(calls)) == (cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 1)
