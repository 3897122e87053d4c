"""What each way of allocating costs, as NVML sees it."""

import ctypes
import random
import resource
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_float, c_int

from tests.simulated_driver.gpu import (
    GIB,
    MIB,
    T4_CONTEXT_MIB,
    T4_USABLE_MIB,
    allocated_mib,
    cu,
    download,
    kernel,
    launch,
    map_handles,
    ok,
    outcome,
    physical_properties,
    pool_properties,
    process_mib,
    start,
    upload,
    used_mib,
)
from tests.simulated_driver.programs import as_program

POOL = cu.CUmemPool_attribute


@as_program
def test_contexts_cost_memory_until_their_last_user_goes():
    ok(cu.cuInit(0))
    assert (outcome(cu.cuMemAlloc(1)), process_mib()) == ("INVALID_CONTEXT", {})
    start()
    start()
    library, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    for version, between in {"": (), "_v2": (), "_v3": (None, 0), "_v4": (None,)}.items():
        assert library[f"cuCtxCreate{version}"](ctypes.byref(context), *between, 0, 0) == 0
        ok(cu.cuMemAlloc(10 * MIB))
        assert allocated_mib() == T4_CONTEXT_MIB + 10
        ok(cu.cuCtxDestroy(context.value))
    ok(cu.cuDevicePrimaryCtxRelease(0))
    assert allocated_mib() == 0
    ok(cu.cuDevicePrimaryCtxRelease(0))
    assert (outcome(cu.cuMemAlloc(1)), process_mib(), used_mib()) == ("CONTEXT_IS_DESTROYED", {}, 0)


@as_program
def test_a_green_context_brings_the_primary_one_with_it():
    ok(cu.cuInit(0))
    whole = ok(cu.cuDeviceGetDevResource(0, cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
    groups, count, remainder = ok(cu.cuDevSmResourceSplitByCount(9, whole, 0, 11))
    assert (count, groups[0].sm.smCount, remainder.sm.smCount) == (3, 12, 4)
    green = ok(cu.cuGreenCtxCreate(ok(cu.cuDevResourceGenerateDesc(groups[:1], 1)), 0, 1))
    ok(cu.cuCtxSetCurrent(ok(cu.cuCtxFromGreenCtx(green))))
    ok(cu.cuMemAlloc(10 * MIB))
    assert (allocated_mib(), ok(cu.cuDevicePrimaryCtxGetState(0))[1]) == (4 + 10, 1)
    ok(cu.cuGreenCtxDestroy(green))
    assert (used_mib(), outcome(cu.cuMemAlloc(1))) == (0, "INVALID_CONTEXT")


@as_program
def test_allocations_round_up_and_small_ones_share_pages():
    start()
    large = ok(cu.cuMemAlloc(2 * MIB + 1))
    assert allocated_mib() == 4
    ok(cu.cuMemFree(large))
    assert outcome(cu.cuMemFree(large)) == "INVALID_VALUE"
    small = [ok(cu.cuMemAlloc(1)) for _ in range(4097)]
    assert allocated_mib() == 4
    for pointer in small[1:-1]:
        ok(cu.cuMemFree(pointer))
    assert allocated_mib() == 4
    ok(cu.cuMemFree(small[0]))
    assert allocated_mib() == 2
    _, pitch = ok(cu.cuMemAllocPitch(513, 4096, 4))
    assert (pitch, allocated_mib()) == (1024, 6)


@as_program
def test_the_card_fills_exactly_at_no_cost_to_the_host():
    start()
    free, total = ok(cu.cuMemGetInfo())
    assert (total, free) == (T4_USABLE_MIB * MIB, total - T4_CONTEXT_MIB * MIB)
    for size in (free + 1, 2**64 - 1):
        assert outcome(cu.cuMemAlloc(size)) == "OUT_OF_MEMORY"
    pointer = ok(cu.cuMemAlloc(free))
    ok(cu.cuMemsetD8(pointer, 0, free))
    ok(cu.cuMemsetD16(int(pointer) + free - 4, 0x0102, 2))
    assert download(int(pointer) + free - 6, bytearray(6)) == b"\0\0\2\1\2\1"
    assert outcome(cu.cuMemAlloc(1)) == outcome(cu.cuCtxCreate(None, 0, 0)) == "OUT_OF_MEMORY"
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 < 2 * GIB


@as_program
def test_device_pointers_are_not_host_pointers_and_copies_are_bounded():
    start()
    pointer = upload(b"abcd")
    assert ctypes.CDLL(None).mincore(ctypes.c_void_p(int(pointer)), 1, ctypes.create_string_buffer(1)) == -1
    assert outcome(cu.cuMemcpyDtoH(bytearray(5), pointer, 5)) == "INVALID_VALUE"
    assert outcome(cu.cuMemsetD8(pointer, 1, 5)) == "INVALID_VALUE"


@as_program
def test_threads_allocating_at_random_never_overlap_and_leave_nothing():
    context = start()

    def churn(seed):
        ok(cu.cuCtxSetCurrent(context))
        chance, live = random.Random(seed), []
        for step in range(600):
            size = int(2 ** chance.uniform(0, 23))
            pointer = int(ok(cu.cuMemAlloc(size) if step % 2 else cu.cuMemAllocAsync(size, 0)))
            live.append((pointer, size))
            if chance.random() < 0.7:
                ok(cu.cuMemFree(live.pop(chance.randrange(len(live)))[0]))
            ok(cu.cuStreamSynchronize(cu.CU_STREAM_PER_THREAD))
        return live

    with ThreadPoolExecutor(4) as threads:
        ranges = sorted(each for live in threads.map(churn, range(4)) for each in live)
    end = 0
    for pointer, size in ranges:
        assert pointer >= end
        end = pointer + size
        ok(cu.cuMemFree(pointer))
    ok(cu.cuCtxSynchronize())
    assert allocated_mib() == 0


@as_program
def test_pinned_memory_is_free_and_managed_memory_is_nobodys():
    start()
    saxpy = kernel("saxpy")
    pinned = ok(cu.cuMemAllocHost(64 * MIB))
    managed = int(ok(cu.cuMemAllocManaged(64 * MIB, 1)))
    assert used_mib() == T4_CONTEXT_MIB + 2
    c_float.from_address(pinned).value, c_float.from_address(managed).value = 3, 1
    ok(launch(saxpy, c_int(1), c_float(2), pinned, managed))
    ok(cu.cuCtxSynchronize())
    assert c_float.from_address(managed).value == 7
    assert (allocated_mib(), used_mib()) == (2, T4_CONTEXT_MIB + 66)
    ok(cu.cuMemAlloc((T4_USABLE_MIB - T4_CONTEXT_MIB - 2) * MIB))


def reserved_mib(pool):
    return int(ok(cu.cuMemPoolGetAttribute(pool, POOL.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT))) / MIB


@as_program
def test_a_pool_is_charged_what_it_reserves_until_a_wait_or_a_trim():
    start()
    pool = ok(cu.cuDeviceGetDefaultMemPool(0))
    ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(33 * MIB, 0)), 0))
    assert allocated_mib() == reserved_mib(pool) == 64
    ok(cu.cuStreamSynchronize(0))
    assert allocated_mib() == 0

    ok(cu.cuMemPoolSetAttribute(pool, POOL.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, cu.cuuint64_t(2**64 - 1)))
    for pointer in [ok(cu.cuMemAllocAsync(32 * MIB, 0)) for _ in range(4)]:
        ok(cu.cuMemFreeAsync(pointer, 0))
    ok(cu.cuStreamSynchronize(0))
    assert allocated_mib() == 128
    ok(cu.cuMemPoolTrimTo(pool, 50 * MIB))
    assert allocated_mib() == 64
    ok(cu.cuMemAlloc((T4_USABLE_MIB - T4_CONTEXT_MIB) * MIB))
    assert (reserved_mib(pool), outcome(cu.cuMemAllocAsync(1, 0))) == (0, "OUT_OF_MEMORY")


@as_program
def test_pool_memory_outlives_its_pool_and_its_context():
    start()
    properties = pool_properties()
    properties.maxSize = 64 * MIB
    pool = ok(cu.cuMemPoolCreate(properties))
    pointer = ok(cu.cuMemAllocFromPoolAsync(40 * MIB, pool, 0))
    assert outcome(cu.cuMemAllocFromPoolAsync(40 * MIB, pool, 0)) == "OUT_OF_MEMORY"
    ok(cu.cuMemPoolDestroy(pool))
    ok(cu.cuMemAlloc(100 * MIB))
    ok(cu.cuDevicePrimaryCtxReset(0))
    assert used_mib() == 64
    ok(cu.cuMemFree(pointer))
    assert used_mib() == 0


@as_program
def test_virtual_memory_needs_no_context_and_goes_where_its_properties_say():
    ok(cu.cuInit(0))
    ok(cu.cuMemCreate(4 * MIB, physical_properties(1), 0))
    on_host = physical_properties()
    on_host.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA
    ok(cu.cuMemCreate(100 * GIB, on_host, 0))
    assert (used_mib(0), used_mib(1)) == (0, 4)
    assert outcome(cu.cuMemCreate(MIB, physical_properties(), 0)) == "INVALID_VALUE"
    assert outcome(cu.cuMemCreate(16 * GIB, physical_properties(), 0)) == "OUT_OF_MEMORY"
    assert outcome(cu.cuMemCreate(2 * MIB, physical_properties(9), 0)) == "INVALID_DEVICE"


@as_program
def test_virtual_memory_lives_until_the_last_release_and_the_last_unmap():
    start()
    handles = [ok(cu.cuMemCreate(2 * MIB, physical_properties(), 0)) for _ in range(2)]
    pointer = map_handles(handles, 2 * MIB)
    ok(cu.cuMemcpyHtoD(pointer + 2 * MIB - 3, b"across", 6))
    retained = ok(cu.cuMemRetainAllocationHandle(pointer + 3 * MIB))
    for handle in handles:
        ok(cu.cuMemRelease(handle))
    assert (allocated_mib(), outcome(cu.cuMemUnmap(pointer, 3 * MIB))) == (4, "INVALID_VALUE")
    ok(cu.cuMemUnmap(pointer, 4 * MIB))
    assert allocated_mib() == 2
    ok(cu.cuMemMap(pointer, 2 * MIB, 0, retained, 0))
    assert outcome(cu.cuMemcpyDtoH(bytearray(3), pointer, 3)) == "INVALID_VALUE"  # no access has been set
    ok(cu.cuMemUnmap(pointer, 2 * MIB))
    again = map_handles([retained], 2 * MIB)
    assert download(again, bytearray(3)) == b"oss"
    ok(cu.cuMemUnmap(again, 2 * MIB))
    ok(cu.cuMemRelease(retained))
    assert allocated_mib() == 0


def array_shape(width, height, depth=0):
    shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Width, shape.Height, shape.Depth, shape.NumChannels = width, height, depth, 4
    shape.Format = cu.CUarray_format.CU_AD_FORMAT_FLOAT
    return shape


@as_program
def test_arrays_and_mipmaps():
    start()
    array = ok(cu.cuArray3DCreate(array_shape(1024, 1024, 4)))
    assert allocated_mib() == 64
    ok(cu.cuArrayDestroy(array))
    assert outcome(cu.cuArray3DCreate(array_shape(4096, 4096, 64))) == "OUT_OF_MEMORY"
    mipmap = ok(cu.cuMipmappedArrayCreate(array_shape(2048, 2048), 99))
    assert allocated_mib() == 86  # 64 + 16 + 4 + 1 + ..., rounded up
    level, source, target = ok(cu.cuMipmappedArrayGetLevel(mipmap, 10)), bytearray(range(64)), bytearray(64)
    there, back, kind = cu.CUDA_MEMCPY2D(), cu.CUDA_MEMCPY2D(), cu.CUmemorytype
    there.srcMemoryType = back.dstMemoryType = kind.CU_MEMORYTYPE_HOST
    there.dstMemoryType = back.srcMemoryType = kind.CU_MEMORYTYPE_ARRAY
    there.srcHost, back.dstHost, there.dstArray, back.srcArray = source, target, level, level
    there.WidthInBytes = back.WidthInBytes = there.srcPitch = back.dstPitch = 32
    there.Height = back.Height = 2
    ok(cu.cuMemcpy2D(there))
    ok(cu.cuMemcpy2D(back))
    assert target == source
    ok(cu.cuMipmappedArrayDestroy(mipmap))
    assert allocated_mib() == 0


@as_program
def test_limits_and_local_memory_grow_the_context():
    start()
    heap, stack = cu.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE, cu.CUlimit.CU_LIMIT_STACK_SIZE
    ok(cu.cuCtxSetLimit(heap, 108 * MIB))
    assert allocated_mib() == 100
    assert outcome(cu.cuCtxSetLimit(heap, 16 * GIB)) == "OUT_OF_MEMORY"
    ok(cu.cuCtxSetLimit(heap, 8 * MIB))
    values = upload(b"\5\0\0\0\0\0\0\0")
    ok(launch(kernel("big_frame"), values, c_int(2047)))
    assert (download(values, bytearray(8))[4], ok(cu.cuCtxGetLimit(stack))) == (6, 8192)
    assert allocated_mib() == 2 + (8192 - 1024) * 40 * 1024 / MIB
