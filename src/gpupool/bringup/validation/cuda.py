"""As much of CUDA's driver API as the probe needs."""

import array
import ctypes
import uuid
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

THREADS_PER_BLOCK = 256
# The driver compiles this for whichever card it has: any from Maxwell on, with any driver from 384 on.
ADD_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry add(.param .u64 left, .param .u64 right)
{
    .reg .b32 %block, %width, %thread, %index, %x, %y;
    .reg .b64 %offset, %left, %right;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %width, %thread;
    mul.wide.u32 %offset, %index, 4;
    ld.param.u64 %left, [left];
    ld.param.u64 %right, [right];
    add.u64 %left, %left, %offset;
    add.u64 %right, %right, %offset;
    ld.u32 %x, [%left];
    ld.u32 %y, [%right];
    add.u32 %x, %x, %y;
    st.u32 [%left], %x;
    ret;
}
"""


class CudaError(Exception):
    def __init__(self, function: str, result: str) -> None:
        super().__init__(f"{function} returned {result}")
        self.out_of_memory = result == "CUDA_ERROR_OUT_OF_MEMORY"


class Cuda:
    def __init__(self) -> None:
        """Raises OSError if there is no libcuda."""
        self._library = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)

    def devices(self) -> dict[str, c_int]:
        """By UUID, without its GPU- or MIG-."""
        count, found = c_int(), {}
        self._call("cuDeviceGetCount", byref(count))
        for ordinal in range(count.value):
            device, identity = c_int(), ctypes.create_string_buffer(16)
            self._call("cuDeviceGet", byref(device), ordinal)
            self._call("cuDeviceGetUuid_v2", identity, device)
            found[str(uuid.UUID(bytes=identity.raw))] = device
        return found

    def use(self, device: c_int) -> None:
        context = c_void_p()
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._call("cuCtxSetCurrent", context)

    def free_and_total_bytes(self) -> tuple[int, int]:
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value, total.value

    def allocate(self, size_bytes: int) -> c_uint64:
        pointer = c_uint64()
        self._call("cuMemAlloc_v2", byref(pointer), c_size_t(size_bytes))
        return pointer

    def free(self, pointer: c_uint64) -> None:
        self._call("cuMemFree_v2", pointer)

    def add(self, left: "array.array[int]", right: "array.array[int]") -> "array.array[int]":
        """Of 32-bit numbers, in whole blocks."""
        module, kernel, size_bytes = c_void_p(), c_void_p(), len(left) * left.itemsize
        self._call("cuModuleLoadData", byref(module), ADD_PTX)
        self._call("cuModuleGetFunction", byref(kernel), module, b"add")
        vectors = [self.allocate(size_bytes) for _ in (left, right)]
        for vector, values in zip(vectors, (left, right), strict=True):
            self._call("cuMemcpyHtoD_v2", vector, values.tobytes(), c_size_t(size_bytes))
        shape = len(left) // THREADS_PER_BLOCK, 1, 1, THREADS_PER_BLOCK, 1, 1
        parameters = (c_void_p * 2)(*map(ctypes.addressof, vectors))
        self._call("cuLaunchKernel", kernel, *shape, 0, None, parameters, None)
        self._call("cuCtxSynchronize")
        sums = ctypes.create_string_buffer(size_bytes)
        self._call("cuMemcpyDtoH_v2", sums, vectors[0], c_size_t(size_bytes))
        return array.array(left.typecode, sums.raw)

    def _call(self, function: str, *arguments: object) -> None:
        if result := self._library[function](*arguments):
            name = c_char_p()
            self._library.cuGetErrorName(result, byref(name))
            raise CudaError(function, name.value.decode() if name.value else f"error {result}")
