/* The real driver: the calls that the shim makes, and the way to hook one. */
#ifndef GPUPOOL_DRIVER_H
#define GPUPOOL_DRIVER_H

#include <stdbool.h>

#include "cuda_abi.h"
#include "nvml_abi.h"
#include "stand_in/stand_in.h"

#define DRIVER_CALLS(X)                                                                                      \
    X(cuCheckpointProcessCheckpoint, int, CUcheckpointCheckpointArgs *)                                      \
    X(cuCheckpointProcessGetState, int, int *)                                                               \
    X(cuCheckpointProcessLock, int, CUcheckpointLockArgs *)                                                  \
    X(cuCheckpointProcessRestore, int, CUcheckpointRestoreArgs *)                                            \
    X(cuCheckpointProcessUnlock, int, CUcheckpointUnlockArgs *)                                              \
    X(cuCtxDestroy_v2, CUcontext)                                                                            \
    X(cuCtxFromGreenCtx, CUcontext *, CUgreenCtx)                                                            \
    X(cuCtxGetCurrent, CUcontext *)                                                                          \
    X(cuCtxGetDevice, CUdevice *)                                                                            \
    X(cuCtxGetLimit, size_t *, int)                                                                          \
    X(cuCtxPopCurrent_v2, CUcontext *)                                                                       \
    X(cuCtxPushCurrent_v2, CUcontext)                                                                        \
    X(cuDeviceGetAttribute, int *, int, CUdevice)                                                            \
    X(cuDeviceGetGraphMemAttribute, CUdevice, int, void *)                                                   \
    X(cuDeviceGetMemPool, CUmemoryPool *, CUdevice)                                                          \
    X(cuDeviceGetUuid, CUuuid *, CUdevice)                                                                   \
    X(cuDeviceGraphMemTrim, CUdevice)                                                                        \
    X(cuDevicePrimaryCtxGetState, CUdevice, unsigned *, int *)                                               \
    X(cuDevicePrimaryCtxRelease_v2, CUdevice)                                                                \
    X(cuEventCreate, CUevent *, unsigned)                                                                    \
    X(cuEventDestroy_v2, CUevent)                                                                            \
    X(cuEventElapsedTime, float *, CUevent, CUevent)                                                         \
    X(cuEventQuery, CUevent)                                                                                 \
    X(cuEventRecord, CUevent, CUstream)                                                                      \
    X(cuGraphChildGraphNodeGetGraph, CUgraphNode, CUgraph *)                                                 \
    X(cuGraphGetNodes, CUgraph, CUgraphNode *, size_t *)                                                     \
    X(cuGraphMemAllocNodeGetParams, CUgraphNode, CUDA_MEM_ALLOC_NODE_PARAMS *)                               \
    X(cuGraphNodeGetType, CUgraphNode, int *)                                                                \
    X(cuGraphUpload, CUgraphExec, CUstream)                                                                  \
    X(cuGreenCtxDestroy, CUgreenCtx)                                                                         \
    X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                                  \
    X(cuMemFreeAsync, CUdeviceptr, CUstream)                                                                 \
    X(cuMemFree_v2, CUdeviceptr)                                                                             \
    X(cuMemPoolGetAttribute, CUmemoryPool, int, void *)                                                      \
    X(cuMemPoolTrimTo, CUmemoryPool, size_t)                                                                 \
    X(cuModuleUnload, CUmodule)                                                                              \
    X(cuPointerGetAttributes, unsigned, int *, void **, CUdeviceptr)                                         \
    X(cuStreamGetCtx, CUstream, CUcontext *)                                                                 \
    X(cuStreamIsCapturing, CUstream, int *)                                                                  \
    X(cuStreamQuery, CUstream)                                                                               \
    X(cuStreamSynchronize, CUstream)                                                                         \
    X(cuThreadExchangeStreamCaptureMode, int *)                                                              \
    X(nvmlDeviceGetComputeRunningProcesses_v3, nvmlDevice_t, unsigned *, nvmlProcessInfo_t *)                \
    X(nvmlDeviceGetHandleByUUID, const char *, nvmlDevice_t *)                                               \
    X(nvmlDeviceGetMemoryInfo, nvmlDevice_t, nvmlMemory_t *)                                                 \
    X(nvmlDeviceGetMemoryInfo_v2, nvmlDevice_t, nvmlMemory_v2_t *)                                           \
    X(nvmlDeviceGetProcessUtilization, nvmlDevice_t, nvmlProcessUtilizationSample_t *, unsigned *,           \
      unsigned long long)                                                                                    \
    X(nvmlDeviceGetSamples, nvmlDevice_t, int, unsigned long long, int *, unsigned *, void *)                \
    X(nvmlDeviceGetUUID, nvmlDevice_t, char *, unsigned)                                                     \
    X(nvmlInit_v2, void)

/* Never NULL once their library is loaded: a call that the driver lacks returns "not found". */
#define DECLARE_DRIVER_CALL(name, ...) int (*name)(__VA_ARGS__);
extern struct driver_calls {
    DRIVER_CALLS(DECLARE_DRIVER_CALL)
} driver;

struct hook {
    const char *name;
    void *replacement;
    void *real;       /* the driver's function; NULL if it has none */
    void *trampoline; /* the stand-in's export */
    struct hook *next;
};

/* Defines the replacement for one exported name. Its body reaches the driver's as REAL(name). */
#define HOOK(function, ...)                                                                                  \
    static int hook_##function(__VA_ARGS__);                                                                 \
    static struct hook entry_##function = {.name = #function, .replacement = (void *)hook_##function};       \
    __attribute__((constructor)) static void register_##function(void) {                                     \
        driver_add_hook(&entry_##function);                                                                  \
    }                                                                                                        \
    static int hook_##function(__VA_ARGS__)
#define REAL(function) ((__typeof__(&hook_##function))entry_##function.real)

void driver_add_hook(struct hook *hook);
struct hook *driver_hooks(void);
struct hook *driver_hook_named(const char *name);

/* Loads a real library, if need be, and returns its handle. NULL if the node has none. */
void *driver_load(enum library library);
/* What to call in place of a function that the driver lacks. */
void *driver_missing_function(enum library library);

/* The real NVML calls some of its own exports through the loader, which sends it to the stand-in. */
bool driver_is_nvml_caller(const void *return_address);

/* While any thread captures a graph, many calls from other threads would spoil the capture. The shim's own
 * queries have no bearing on one, and say so to the end of the block. */
#define IGNORE_CAPTURES_IN_SCOPE()                                                                           \
    __attribute__((cleanup(swap_capture_mode))) int capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;           \
    swap_capture_mode(&capture_mode)

static inline void swap_capture_mode(int *mode) {
    driver.cuThreadExchangeStreamCaptureMode(mode);
}

/* True if work sent to the stream would not run now. An error counts: the real call will report it. */
static inline bool stream_is_capturing(CUstream stream) {
    int status;
    return driver.cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* The stream that a _ptsz variant means. */
static inline CUstream per_thread(CUstream stream) {
    return stream ? stream : CU_STREAM_PER_THREAD;
}

#endif
