"""The driver API through ctypes alone, so that these programs run on any machine with a card."""

import ctypes
from ctypes import Structure, byref, c_char, c_int, c_size_t, c_uint, c_uint64, c_void_p

MIB = 2**20
OUT_OF_MEMORY = 2
LOCATION_DEVICE, LOCATION_HOST_NUMA = 1, 3


class CudaError(Exception):
    def __init__(self, name, code):
        super().__init__(f"{name} returned {code}")
        self.code = code


def struct(*fields):
    return type("Struct", (Structure,), {"_fields_": [(f"f{i}", kind) for i, kind in enumerate(fields)]})


# Each begins: allocation type, handle types, location type, location id.
AllocationProperties = struct(c_int, c_int, c_int, c_int, c_void_p, c_char * 8)
PoolProperties = struct(c_int, c_int, c_int, c_int, c_void_p, c_char * 64)
AllocationNode = struct(PoolProperties, c_void_p, c_size_t, c_size_t, c_uint64)
Array2D = struct(c_size_t, c_size_t, c_int, c_uint)
Array3D = struct(c_size_t, c_size_t, c_size_t, c_int, c_uint, c_uint)
LaunchConfig = struct(*[c_uint] * 7, c_void_p, c_void_p, c_uint)
InstantiateParameters = struct(c_uint64, c_void_p, c_void_p, c_int)
IpcHandle = struct(ctypes.c_ubyte * 64)
NvmlMemory = struct(c_uint64, c_uint64, c_uint64)
NvmlProcess = struct(c_uint, c_uint64, c_uint, c_uint)


class Library:
    """`library.cuMemFree_v2(pointer)` raises on failure. Every int is passed in 64 bits."""

    def __init__(self, name):
        self.raw = ctypes.CDLL(name)

    def function(self, name):
        return getattr(self.raw, name)

    def __getattr__(self, name):
        function = self.function(name)

        def call(*arguments):
            if code := function(*(c_uint64(a) if isinstance(a, int) else a for a in arguments)):
                raise CudaError(name, code)

        setattr(self, name, call)
        return call

    def get(self, name, *arguments):
        """Makes a call whose first argument is its result, and returns that."""
        result = c_uint64()
        getattr(self, name)(byref(result), *arguments)
        return result.value


class Cuda(Library):
    def __init__(self, name="libcuda.so.1"):
        super().__init__(name)

    def start(self, device=0):
        self.cuInit(0)
        self.cuCtxSetCurrent(self.get("cuDevicePrimaryCtxRetain", device))
        return self

    def memory_mib(self):
        """Free and total."""
        free, total = c_size_t(), c_size_t()
        self.cuMemGetInfo_v2(byref(free), byref(total))
        return free.value // MIB, total.value // MIB

    def uuids(self):
        found = []
        for device in range(self.get("cuDeviceGetCount")):
            uuid = ctypes.create_string_buffer(16)
            self.cuDeviceGetUuid(uuid, device)
            text = uuid.raw.hex()
            found.append(f"GPU-{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}")
        return found

    def capture(self, stream, work):
        """Returns the graph of what `work` sends to the stream, captured in the strictest mode."""
        graph = c_uint64()
        self.cuStreamBeginCapture_v2(stream, 0)
        try:
            work()
        finally:
            self.cuStreamEndCapture(stream, byref(graph))
        return graph.value


class LookedUpCuda(Cuda):
    """Finds each call through cuGetProcAddress, as the CUDA runtime does."""

    def function(self, name):
        family, found = name.removesuffix("_ptsz").removesuffix("_v2"), c_void_p()
        flags = c_uint64(2 if name.endswith("_ptsz") else 1)
        if self.raw.cuGetProcAddress_v2(family.encode(), byref(found), 12000, flags, None) or not found:
            raise AttributeError(name)
        return ctypes.CFUNCTYPE(c_int)(found.value)


class Nvml(Library):
    def __init__(self, name="libnvidia-ml.so.1"):
        super().__init__(name)
        self.nvmlInit_v2()

    def device(self, index):
        handle = c_uint64()
        self.nvmlDeviceGetHandleByIndex_v2(index, byref(handle))
        return handle.value

    def uuids(self):
        found = []
        for index in range(self.get("nvmlDeviceGetCount_v2")):
            uuid = ctypes.create_string_buffer(96)
            self.nvmlDeviceGetUUID(self.device(index), uuid, len(uuid))
            found.append(uuid.value.decode())
        return found

    def memory_mib(self, index=0):
        """Total, free and used."""
        memory = NvmlMemory()
        self.nvmlDeviceGetMemoryInfo(self.device(index), byref(memory))
        return memory.f0 // MIB, memory.f1 // MIB, memory.f2 // MIB

    def processes_mib(self, index=0):
        processes, count = (NvmlProcess * 1024)(), c_uint(1024)
        self.nvmlDeviceGetComputeRunningProcesses_v3(self.device(index), byref(count), processes)
        return [(process.f0, process.f1 // MIB) for process in processes[: count.value]]
