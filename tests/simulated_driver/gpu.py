"""Short forms of cuda-bindings and nvidia-ml-py calls, for the programs that tests run."""

import ctypes
import os
from pathlib import Path

import pynvml
from cuda.bindings import driver as cu

MIB = 1 << 20
GIB = 1 << 30
T4_CONTEXT_MIB = 256
T4_USABLE_MIB = 15360 - 388
KERNELS = Path(__file__).parent / "kernels"
PTX_HEADER = ".version 7.0\n.target sm_70\n.address_size 64\n"


def ok(answer):
    result, *values = answer
    assert result == cu.CUresult.CUDA_SUCCESS, result.name
    return values[0] if len(values) == 1 else tuple(values)


def outcome(answer):
    return answer[0].name.removeprefix("CUDA_").removeprefix("ERROR_")


def start(device=0):
    ok(cu.cuInit(0))
    context = ok(cu.cuDevicePrimaryCtxRetain(device))
    ok(cu.cuCtxSetCurrent(context))
    return context


def card(index=0):
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByIndex(index)


def used_mib(index=0):
    return pynvml.nvmlDeviceGetMemoryInfo(card(index), pynvml.nvmlMemory_v2).used / MIB


def process_mib(index=0):
    return {
        each.pid: each.usedGpuMemory / MIB
        for each in pynvml.nvmlDeviceGetComputeRunningProcesses(card(index))
    }


def allocated_mib(index=0):
    """What NVML charges this process on a T4, beyond one context."""
    return process_mib(index)[os.getpid()] - T4_CONTEXT_MIB


def load(ptx=None):
    return ok(cu.cuModuleLoadData((ptx or (KERNELS / "kernels.generated.ptx").read_text()).encode() + b"\0"))


def kernel(name, module=None):
    return ok(cu.cuModuleGetFunction(module or load(), name.encode()))


def pack(arguments):
    """A launch's parameters: ctypes values as they are, anything else as a 64-bit integer."""
    values = [each if hasattr(each, "_type_") else ctypes.c_uint64(int(each)) for each in arguments]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    pointers.keep_alive = values
    return pointers


def launch(function, *arguments, grid=(1, 1), block=(1, 1), shared=0, stream=0):
    parameters = pack(arguments)
    return cu.cuLaunchKernel(function, *grid, 1, *block, 1, shared, stream, ctypes.addressof(parameters), 0)


def upload(values):
    view = memoryview(values)
    pointer = ok(cu.cuMemAlloc(view.nbytes))
    ok(cu.cuMemcpyHtoD(pointer, values, view.nbytes))
    return pointer


def download(pointer, like):
    ok(cu.cuMemcpyDtoH(like, pointer, memoryview(like).nbytes))
    return like


def on_device(properties, device=0):
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device
    return properties


def physical_properties(device=0):
    properties = on_device(cu.CUmemAllocationProp(), device)
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    return properties


def pool_properties():
    properties = on_device(cu.CUmemPoolProps())
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    return properties


def map_handles(handles, size):
    """Maps handles of one size side by side, readable and writable."""
    pointer = int(ok(cu.cuMemAddressReserve(size * len(handles), 0, 0, 0)))
    for index, handle in enumerate(handles):
        ok(cu.cuMemMap(pointer + index * size, size, 0, handle, 0))
    access = on_device(cu.CUmemAccessDesc())
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    ok(cu.cuMemSetAccess(pointer, size * len(handles), [access], 1))
    return pointer
