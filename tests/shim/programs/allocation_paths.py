"""Drives each way of taking GPU memory to the limit. Run it inside a share, of 2 GiB or so.

    python allocation_paths.py [--chunk-mib 128] [--looked-up] [PATH...]

For each path it allocates until refused, frees all, and prints a line of JSON. "ok" means that the refusal
was CUDA_ERROR_OUT_OF_MEMORY, that it came at the limit, and that the memory came back. Exits 1 otherwise.
"""

import argparse
import json
import sys
from ctypes import byref, c_size_t, c_uint64
from functools import partial

from cuda_api import (
    LOCATION_DEVICE,
    MIB,
    OUT_OF_MEMORY,
    AllocationNode,
    AllocationProperties,
    Array2D,
    Array3D,
    Cuda,
    CudaError,
    InstantiateParameters,
    LookedUpCuda,
    PoolProperties,
)

PINNED, FLOAT, UPLOAD = 1, 0x20, 2
SLACK_MIB = 64  # pools grow by chunks of 32 MiB, and the driver keeps a few pages for itself


# Each path takes `size` bytes, and returns the function that frees them.


def plain(cuda, size):
    return partial(cuda.cuMemFree_v2, cuda.get("cuMemAlloc_v2", size))


def small(cuda, size):
    """Many allocations that the driver packs into shared pages."""
    frees = []
    try:
        frees.extend(plain(cuda, MIB // 2) for _ in range(size // (MIB // 2)))
    except CudaError:
        free_all(frees)
        raise
    return partial(free_all, frees)


def pitched(cuda, size):
    """Rows are one byte too wide for a pitch of 512, so half of what is taken is padding."""
    return partial(cuda.cuMemFree_v2, cuda.get("cuMemAllocPitch_v2", byref(c_size_t()), 513, size // 1024, 4))


def managed(cuda, size):
    return partial(cuda.cuMemFree_v2, cuda.get("cuMemAllocManaged", size, 1))


def stream_ordered(cuda, size, suffix=""):
    pointer = cuda.get(f"cuMemAllocAsync{suffix}", size, 0)
    return partial(getattr(cuda, f"cuMemFreeAsync{suffix}"), pointer, 0)


def own_pool(cuda, size, suffix=""):
    pool = cuda.get("cuMemPoolCreate", byref(PoolProperties(PINNED, 0, LOCATION_DEVICE, 0)))
    try:
        pointer = cuda.get(f"cuMemAllocFromPoolAsync{suffix}", size, pool, 0)
    except CudaError:
        cuda.cuMemPoolDestroy(pool)
        raise
    free = partial(getattr(cuda, f"cuMemFreeAsync{suffix}"), pointer, 0)
    return partial(free_all, [free, cuda.cuCtxSynchronize, partial(cuda.cuMemPoolDestroy, pool)])


def virtual(cuda, size):
    """The handle is released at once, so only the mapping keeps the memory."""
    handle = cuda.get("cuMemCreate", size, byref(AllocationProperties(PINNED, 0, LOCATION_DEVICE, 0)), 0)
    address = cuda.get("cuMemAddressReserve", size, 0, 0, 0)
    cuda.cuMemMap(address, size, 0, handle, 0)
    cuda.cuMemRelease(handle)
    return partial(
        free_all, [partial(call, address, size) for call in (cuda.cuMemUnmap, cuda.cuMemAddressFree)]
    )


def array(cuda, size):
    shape = Array2D(4096, size // (4096 * 4), FLOAT, 1)
    return partial(cuda.cuArrayDestroy, cuda.get("cuArrayCreate_v2", byref(shape)))


def array_3d(cuda, size):
    shape = Array3D(512, 512, size // MIB, FLOAT, 1, 0)
    return partial(cuda.cuArrayDestroy, cuda.get("cuArray3DCreate_v2", byref(shape)))


def mipmapped(cuda, size):
    """Two levels, the second a quarter of the first."""
    shape = Array3D(4096, size * 4 // 5 // (4096 * 4), 0, FLOAT, 1, 0)
    return partial(cuda.cuMipmappedArrayDestroy, cuda.get("cuMipmappedArrayCreate", byref(shape), 2))


def graph_node(cuda, size, suffix="", upload=False):
    graph = cuda.get("cuGraphCreate", 0)
    node = AllocationNode(PoolProperties(PINNED, 0, LOCATION_DEVICE, 0), None, 0, size)
    cuda.get("cuGraphAddMemAllocNode", graph, None, 0, byref(node))
    return launch_graph(cuda, graph, node.f4, suffix, upload)


def captured(cuda, size):
    stream, pointer = cuda.get("cuStreamCreate", 1), c_uint64()
    graph = cuda.capture(stream, lambda: cuda.cuMemAllocAsync(byref(pointer), size, stream))
    return launch_graph(cuda, graph, pointer.value)


def launch_graph(cuda, graph, pointer, suffix="", upload=False):
    parameters = InstantiateParameters(UPLOAD if upload else 0)
    executable = cuda.get(f"cuGraphInstantiateWithParams{suffix}", graph, byref(parameters))
    getattr(cuda, f"cuGraphLaunch{suffix}")(executable, 0)
    cuda.cuCtxSynchronize()
    destroy = [partial(cuda.cuGraphExecDestroy, executable), partial(cuda.cuGraphDestroy, graph)]
    return partial(free_all, [partial(cuda.cuMemFree_v2, pointer), *destroy])


PATHS = {
    path.__name__: path
    for path in (
        plain,
        small,
        pitched,
        managed,
        stream_ordered,
        own_pool,
        virtual,
        array,
        array_3d,
        mipmapped,
        graph_node,
        captured,
    )
}
PATHS |= {
    f"{path.__name__}_ptsz": partial(path, suffix="_ptsz") for path in (stream_ordered, own_pool, graph_node)
}
PATHS["graph_uploaded"] = partial(graph_node, upload=True)


def free_all(frees):
    for free in frees:
        free()


def drive(cuda, name, chunk_mib):
    free_before_mib, total_mib = cuda.memory_mib()
    frees, refusal = [], None
    try:
        while len(frees) * chunk_mib <= total_mib:  # never far past the limit, should it not hold
            frees.append(PATHS[name](cuda, chunk_mib * MIB))
    except CudaError as error:
        refusal = error
    free_all(frees)
    cuda.cuCtxSynchronize()
    cuda.cuDeviceGraphMemTrim(0)
    granted_mib, free_after_mib = len(frees) * chunk_mib, cuda.memory_mib()[0]
    return {
        "path": name,
        "ok": getattr(refusal, "code", None) == OUT_OF_MEMORY
        and free_before_mib - chunk_mib - SLACK_MIB < granted_mib <= free_before_mib
        and free_after_mib >= free_before_mib - SLACK_MIB,
        "refusal": refusal and str(refusal),
        "granted_mib": granted_mib,
        "free_before_mib": free_before_mib,
        "free_after_mib": free_after_mib,
        "total_mib": total_mib,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", metavar="PATH", help=f"default: {' '.join(PATHS)}")
    parser.add_argument("--chunk-mib", type=int, default=128, help="a multiple of 32")
    parser.add_argument("--looked-up", action="store_true", help="find calls through cuGetProcAddress")
    arguments = parser.parse_args()
    if unknown := set(arguments.paths) - set(PATHS):
        parser.error(f"no such path: {', '.join(unknown)}")
    cuda = (LookedUpCuda() if arguments.looked_up else Cuda()).start()
    all_ok = True
    for name in arguments.paths or PATHS:
        result = drive(cuda, name, arguments.chunk_mib)
        print(json.dumps(result), flush=True)
        all_ok &= result["ok"]
    sys.exit(0 if all_ok else 1)


if __name__ == "__main__":
    main()
