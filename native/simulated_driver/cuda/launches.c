/* Every way to launch a kernel, and how long a kernel takes. */
#include "modules.h"

#include <time.h>

enum {
    SHORTEST_KERNEL_NS = 2000,
    LANES_PER_MULTIPROCESSOR = 64,
    MAX_BLOCK_DEPTH = 64,
    MAX_GRID_HEIGHT = 65535
};

static uint64_t volume(const unsigned extent[3]) {
    return (uint64_t)extent[0] * extent[1] * extent[2];
}

static uint64_t resident_blocks(int device, uint64_t block_threads) {
    const struct card_spec *spec = &card_of(device)->spec;
    return spec->multiprocessors *
           min_u64(BLOCKS_PER_MULTIPROCESSOR, spec->threads_per_multiprocessor / block_threads);
}

static CUresult check_shape(const struct ptx_shape *shape, CUfunction function) {
    const unsigned *grid = shape->grid, *block = shape->block;
    REQUIRE(grid[0] <= INT32_MAX && grid[1] <= MAX_GRID_HEIGHT && grid[2] <= MAX_GRID_HEIGHT && volume(grid));
    REQUIRE(block[0] <= MAX_BLOCK_THREADS && block[1] <= MAX_BLOCK_THREADS && block[2] <= MAX_BLOCK_DEPTH);
    REQUIRE(volume(block) && volume(block) <= MAX_BLOCK_THREADS);
    REQUIRE(shape->dynamic_shared_bytes <= function->settings.max_dynamic_shared_bytes);
    return CUDA_SUCCESS;
}

static CUresult copy_packed_parameters(const struct ptx_kernel *kernel, void **extra, char *parameters) {
    const void *buffer = NULL;
    const size_t *bytes = NULL;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        REQUIRE(extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER || extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE);
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else
            bytes = extra[1];
    }
    REQUIRE(buffer && bytes && *bytes >= kernel->parameter_bytes);
    memcpy(parameters, buffer, kernel->parameter_bytes);
    return CUDA_SUCCESS;
}

static CUresult copy_parameters(const struct ptx_kernel *kernel, void **values, void **extra,
                                char *parameters) {
    if (!kernel->parameter_count)
        return CUDA_SUCCESS;
    REQUIRE(!values != !extra);
    if (extra)
        return copy_packed_parameters(kernel, extra, parameters);
    for (size_t index = 0; index < kernel->parameter_count; index++) {
        REQUIRE(values[index]);
        memcpy(parameters + kernel->parameters[index].offset, values[index], kernel->parameters[index].bytes);
    }
    return CUDA_SUCCESS;
}

#define SHAPE_OF(source)                                                                                     \
    {{(source)->gridDimX, (source)->gridDimY, (source)->gridDimZ},                                           \
     {(source)->blockDimX, (source)->blockDimY, (source)->blockDimZ},                                        \
     (source)->sharedMemBytes}

/* A kernel with more local memory than the context's stack holds makes the context grow, for good. */
CUresult plan_kernel(CUcontext context, const CUDA_KERNEL_NODE_PARAMS *launch,
                     char parameters[PTX_MAX_PARAMETER_BYTES], struct operation *operation) {
    CUfunction function = launch->func;
    TRY(resolve_function(context, &function));
    const struct ptx_kernel *kernel = function->kernel;
    *operation = (struct operation){
        .type = CU_GRAPH_NODE_TYPE_KERNEL,
        .kernel = {function, function->object.serial, SHAPE_OF(launch), parameters, kernel->parameter_bytes}};
    TRY(check_shape(&operation->kernel.shape, function));
    TRY(copy_parameters(kernel, launch->kernelParams, launch->extra, parameters));
    return grow_stack(context, kernel->local_bytes);
}

/* Instructions spread over all the card's lanes. Waiting adds up over the waves of blocks that the card
 * holds. */
static uint64_t duration_of(const struct ptx_launch *launch) {
    const struct card_spec *spec = &card_of(launch->device)->spec;
    uint64_t resident = resident_blocks(launch->device, volume(launch->shape.block));
    uint64_t waves = round_up(volume(launch->shape.grid), resident) / resident;
    uint64_t instructions_per_us =
        (uint64_t)spec->multiprocessors * LANES_PER_MULTIPROCESSOR * spec->sm_clock_mhz;
    return max_u64(SHORTEST_KERNEL_NS, waves * launch->longest_wait_ns +
                                           launch->executed_instructions * 1000 / instructions_per_us);
}

/* An empty kernel takes no time, so that a benchmark of launches is not paced by the timeline. */
CUresult perform_kernel(CUcontext context, const struct operation *operation, uint64_t *duration_ns) {
    CUfunction function = operation->kernel.function;
    REQUIRE_OR(function->object.serial == operation->kernel.function_serial, CUDA_ERROR_INVALID_HANDLE);
    if (function->kernel->is_empty || context->unreported_fault)
        return CUDA_SUCCESS;
    int device = function->module->object.context->device;
    struct ptx_launch launch = {
        .kernel = function->kernel,
        .shape = operation->kernel.shape,
        .parameters = operation->kernel.parameters,
        .variables_address = function->variables_address,
        .start_ns = clock_ns(CLOCK_REALTIME),
        .clock_mhz = card_of(device)->spec.sm_clock_mhz,
        .device = device,
        .find_window = find_window,
    };
    context->unreported_fault = ptx_run(&launch);
    *duration_ns += duration_of(&launch);
    return CUDA_SUCCESS;
}

static CUresult launch(const CUDA_KERNEL_NODE_PARAMS *request, CUstream stream, bool is_cooperative) {
    char parameters[PTX_MAX_PARAMETER_BYTES];
    struct operation operation;
    TRY(resolve_stream(&stream));
    CUcontext context = stream->object.context;
    TRY(plan_kernel(context, request, parameters, &operation));
    const struct ptx_shape *shape = &operation.kernel.shape;
    REQUIRE_OR(!is_cooperative ||
                   volume(shape->grid) <= resident_blocks(context->device, volume(shape->block)),
               CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    return submit(stream, &operation);
}

#define SHAPE_PARAMETERS                                                                                     \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, \
        unsigned shared_bytes
#define REQUEST(function, values, extra, ...)                                                                \
    (&(CUDA_KERNEL_NODE_PARAMS){function, __VA_ARGS__, values, extra, NULL, NULL})
#define SHAPE_ARGUMENTS grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes
#define SHAPE_FIELDS(source)                                                                                 \
    (source)->gridDimX, (source)->gridDimY, (source)->gridDimZ, (source)->blockDimX, (source)->blockDimY,    \
        (source)->blockDimZ, (source)->sharedMemBytes

STREAM_ENTRY(cuLaunchKernel,
             (CUfunction function, SHAPE_PARAMETERS, CUstream stream, void **values, void **extra),
             launch(REQUEST(function, values, extra, SHAPE_ARGUMENTS), stream, false))
STREAM_ENTRY(cuLaunchCooperativeKernel,
             (CUfunction function, SHAPE_PARAMETERS, CUstream stream, void **values),
             launch(REQUEST(function, values, NULL, SHAPE_ARGUMENTS), stream, true))

static CUresult launch_configured(const CUlaunchConfig *config, CUfunction function, void **values,
                                  void **extra, CUstream default_stream) {
    REQUIRE(config);
    return launch(REQUEST(function, values, extra, SHAPE_FIELDS(config)),
                  config->hStream ? config->hStream : default_stream, false);
}

ENTRY(cuLaunchKernelEx, (const CUlaunchConfig *config, CUfunction function, void **values, void **extra),
      launch_configured(config, function, values, extra, CU_STREAM_LEGACY))
ENTRY(cuLaunchKernelEx_ptsz, (const CUlaunchConfig *config, CUfunction function, void **values, void **extra),
      launch_configured(config, function, values, extra, CU_STREAM_PER_THREAD))

API CUresult cuLaunchCooperativeKernelMultiDevice(const CUDA_LAUNCH_PARAMS *launches, unsigned count,
                                                  unsigned flags) {
    ENTER();
    REQUIRE(launches && count && count <= (unsigned)device_count && flags < 4);
    for (const CUDA_LAUNCH_PARAMS *each = launches; each < launches + count; each++) {
        REQUIRE_HANDLE(each->hStream, KIND_STREAM);
        TRY(launch(REQUEST(each->function, each->kernelParams, NULL, SHAPE_FIELDS(each)), each->hStream,
                   true));
    }
    return CUDA_SUCCESS;
}

/* The oldest way to launch: the shape and the parameters are set on the function first. */

API CUresult cuFuncSetBlockShape(CUfunction function, int x, int y, int z) {
    ENTER();
    REQUIRE_HANDLE(function, KIND_FUNCTION);
    memcpy(function->legacy_shape.block, (int[]){x, y, z}, sizeof function->legacy_shape.block);
    return CUDA_SUCCESS;
}

API CUresult cuFuncSetSharedSize(CUfunction function, unsigned bytes) {
    ENTER();
    REQUIRE_HANDLE(function, KIND_FUNCTION);
    function->legacy_shape.dynamic_shared_bytes = bytes;
    return CUDA_SUCCESS;
}

API CUresult cuParamSetv(CUfunction function, int offset, const void *value, unsigned bytes) {
    ENTER();
    REQUIRE_HANDLE(function, KIND_FUNCTION);
    REQUIRE(value && offset >= 0 && (uint64_t)offset + bytes <= PTX_MAX_PARAMETER_BYTES);
    if (!function->legacy_parameters)
        function->legacy_parameters =
            memset(host_resize(NULL, PTX_MAX_PARAMETER_BYTES), 0, PTX_MAX_PARAMETER_BYTES);
    memcpy(function->legacy_parameters + offset, value, bytes);
    return CUDA_SUCCESS;
}

API CUresult cuParamSeti(CUfunction function, int offset, unsigned value) {
    return cuParamSetv(function, offset, &value, sizeof value);
}
API CUresult cuParamSetf(CUfunction function, int offset, float value) {
    return cuParamSetv(function, offset, &value, sizeof value);
}

/* The kernel's own declaration gives the size, so this only checks it. */
API CUresult cuParamSetSize(CUfunction function, unsigned bytes) {
    ENTER();
    REQUIRE_HANDLE(function, KIND_FUNCTION);
    REQUIRE(bytes <= PTX_MAX_PARAMETER_BYTES);
    return CUDA_SUCCESS;
}

static CUresult launch_grid(CUfunction function, unsigned width, unsigned height, CUstream stream) {
    REQUIRE_HANDLE(function, KIND_FUNCTION);
    size_t bytes = PTX_MAX_PARAMETER_BYTES;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, function->legacy_parameters, CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &bytes, CU_LAUNCH_PARAM_END};
    const struct ptx_shape *shape = &function->legacy_shape;
    return launch(REQUEST(function, NULL, extra, width, height, 1, shape->block[0], shape->block[1],
                          shape->block[2], shape->dynamic_shared_bytes),
                  stream, false);
}

ENTRY(cuLaunch, (CUfunction function), launch_grid(function, 1, 1, NULL))
ENTRY(cuLaunchGrid, (CUfunction function, int width, int height), launch_grid(function, width, height, NULL))
ENTRY(cuLaunchGridAsync, (CUfunction function, int width, int height, CUstream stream),
      launch_grid(function, width, height, stream))
