/* Calls that only tune a real card, or its profiler. They are checked, and read back, but change no work. */
#include "memory.h"
#include "work.h"

API CUresult cuCtxSetCacheConfig(unsigned config) {
    ENTER_CONTEXT();
    REQUIRE(config <= CU_FUNC_CACHE_PREFER_EQUAL);
    context->cache_config = config;
    return CUDA_SUCCESS;
}

API CUresult cuCtxGetCacheConfig(unsigned *config) {
    ENTER_CONTEXT();
    REQUIRE(config);
    *config = context->cache_config;
    return CUDA_SUCCESS;
}

/* The banks of every simulated model have a fixed width. */
API CUresult cuCtxSetSharedMemConfig(unsigned config) {
    ENTER_CONTEXT();
    REQUIRE(config <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE);
    return CUDA_SUCCESS;
}

API CUresult cuCtxGetSharedMemConfig(unsigned *config) {
    ENTER_CONTEXT();
    REQUIRE(config);
    *config = CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE;
    return CUDA_SUCCESS;
}

static CUresult check_function_config(CUfunction function, unsigned config, unsigned last_config) {
    REQUIRE_HANDLE(function, KIND_FUNCTION);
    REQUIRE(config <= last_config);
    return CUDA_SUCCESS;
}

ENTRY(cuFuncSetCacheConfig, (CUfunction function, unsigned config),
      check_function_config(function, config, CU_FUNC_CACHE_PREFER_EQUAL))
ENTRY(cuFuncSetSharedMemConfig, (CUfunction function, unsigned config),
      check_function_config(function, config, CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE))

API CUresult cuKernelSetCacheConfig(CUkernel kernel, unsigned config, CUdevice device) {
    ENTER();
    REQUIRE_HANDLE(kernel, KIND_KERNEL);
    REQUIRE_DEVICE(device);
    REQUIRE(config <= CU_FUNC_CACHE_PREFER_EQUAL);
    return CUDA_SUCCESS;
}

static CUresult check_current_context(void) {
    CUcontext context;
    return current_context(&context);
}

ENTRY(cuCtxResetPersistingL2Cache, (void), check_current_context())
ENTRY(cuProfilerStart, (void), check_current_context())
ENTRY(cuProfilerStop, (void), check_current_context())
