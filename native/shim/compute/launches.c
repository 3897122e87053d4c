/* Every call that starts a kernel or a graph. A launch may be delayed here; the cap never refuses one. */
#include "compute/meter.h"
#include "core/share.h"
#include "memory/graphs.h"

static inline uint64_t pack(uint64_t x, uint64_t y, uint64_t z) {
    return x ^ y << 32 ^ z << 48;
}

static inline uint64_t kernel_key(CUfunction kernel, uint64_t grid, uint64_t block, uint64_t shared_bytes) {
    return cost_key(kernel, grid, block ^ shared_bytes << 11);
}

#define LAUNCH(key, stream, call)                                                                            \
    struct timing *timing = PEEK(meter_attention) ? meter_admit(key, stream) : NULL;                         \
    if (!timing)                                                                                             \
        return call;                                                                                         \
    CUresult result = call;                                                                                  \
    timing_stop(timing, result == CUDA_SUCCESS);                                                             \
    return result

#define SHAPE_PARAMETERS                                                                                     \
    CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,                  \
        unsigned block_y, unsigned block_z, unsigned shared_bytes
#define SHAPE_ARGUMENTS kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes
#define SHAPE_KEY                                                                                            \
    kernel_key(kernel, pack(grid_x, grid_y, grid_z), pack(block_x, block_y, block_z), shared_bytes)
#define CONFIG_KEY(kernel, config)                                                                           \
    kernel_key(kernel, pack((config)->gridDimX, (config)->gridDimY, (config)->gridDimZ),                     \
               pack((config)->blockDimX, (config)->blockDimY, (config)->blockDimZ),                          \
               (config)->sharedMemBytes)

/* Each of these has a _ptsz twin, in which the null stream is the thread's own. */
#define HOOK_LAUNCHES(suffix, meant)                                                                         \
    HOOK(cuLaunchKernel##suffix, SHAPE_PARAMETERS, CUstream stream, void **arguments, void **extra) {        \
        LAUNCH(SHAPE_KEY, meant(stream),                                                                     \
               REAL(cuLaunchKernel##suffix)(SHAPE_ARGUMENTS, stream, arguments, extra));                     \
    }                                                                                                        \
    HOOK(cuLaunchCooperativeKernel##suffix, SHAPE_PARAMETERS, CUstream stream, void **arguments) {           \
        LAUNCH(SHAPE_KEY, meant(stream),                                                                     \
               REAL(cuLaunchCooperativeKernel##suffix)(SHAPE_ARGUMENTS, stream, arguments));                 \
    }                                                                                                        \
    HOOK(cuLaunchKernelEx##suffix, const CUlaunchConfig *config, CUfunction kernel, void **arguments,        \
         void **extra) {                                                                                     \
        if (!config)                                                                                         \
            return REAL(cuLaunchKernelEx##suffix)(config, kernel, arguments, extra);                         \
        LAUNCH(CONFIG_KEY(kernel, config), meant(config->hStream),                                           \
               REAL(cuLaunchKernelEx##suffix)(config, kernel, arguments, extra));                            \
    }                                                                                                        \
    HOOK(cuGraphLaunch##suffix, CUgraphExec graph, CUstream stream) {                                        \
        if (!graph_memory_fits(graph, meant(stream)))                                                        \
            return CUDA_ERROR_OUT_OF_MEMORY;                                                                 \
        LAUNCH(cost_key(graph, 0, 0), meant(stream), REAL(cuGraphLaunch##suffix)(graph, stream));            \
    }

HOOK_LAUNCHES(, (CUstream))
HOOK_LAUNCHES(_ptsz, per_thread)

HOOK(cuLaunch, CUfunction kernel) {
    LAUNCH(cost_key(kernel, 1, 0), NULL, REAL(cuLaunch)(kernel));
}

HOOK(cuLaunchGrid, CUfunction kernel, unsigned width, unsigned height) {
    LAUNCH(cost_key(kernel, pack(width, height, 0), 0), NULL, REAL(cuLaunchGrid)(kernel, width, height));
}

HOOK(cuLaunchGridAsync, CUfunction kernel, unsigned width, unsigned height, CUstream stream) {
    LAUNCH(cost_key(kernel, pack(width, height, 0), 0), stream,
           REAL(cuLaunchGridAsync)(kernel, width, height, stream));
}

static struct timing *admit_in_own_context(const CUDA_LAUNCH_PARAMS *launch) {
    CUcontext context;
    if (driver.cuStreamGetCtx(launch->hStream, &context) != CUDA_SUCCESS ||
        driver.cuCtxPushCurrent_v2(context) != CUDA_SUCCESS)
        return NULL;
    struct timing *timing = meter_admit(CONFIG_KEY(launch->function, launch), launch->hStream);
    driver.cuCtxPopCurrent_v2(&context);
    return timing;
}

HOOK(cuLaunchCooperativeKernelMultiDevice, CUDA_LAUNCH_PARAMS *launches, unsigned count, unsigned flags) {
    struct timing *timings[MAX_CARDS] = {0};
    for (unsigned i = 0; launches && i < count && i < MAX_CARDS; i++)
        timings[i] = admit_in_own_context(&launches[i]);
    CUresult result = REAL(cuLaunchCooperativeKernelMultiDevice)(launches, count, flags);
    for (unsigned i = 0; i < MAX_CARDS; i++)
        if (timings[i])
            timing_stop(timings[i], result == CUDA_SUCCESS);
    return result;
}
