/* What a program can ask about a function, and set on it. */
#include "modules.h"

enum { NO_CARVEOUT = -1 };

struct function_settings default_settings(const struct ptx_kernel *kernel) {
    return (struct function_settings){MAX_SHARED_BYTES - (int64_t)kernel->shared_bytes, NO_CARVEOUT};
}

CUresult describe_parameter(const struct ptx_kernel *kernel, size_t index, size_t *offset, size_t *bytes) {
    REQUIRE(offset && index < kernel->parameter_count);
    *offset = kernel->parameters[index].offset;
    if (bytes)
        *bytes = kernel->parameters[index].bytes;
    return CUDA_SUCCESS;
}

CUresult get_attribute(const struct ptx_program *program, const struct ptx_kernel *kernel,
                       const struct function_settings *settings, int device, unsigned attribute, int *value) {
    const struct card_spec *spec = &card_of(device)->spec;
    /* By CUfunction_attribute's numbers. Those for caches and clusters read 0. */
    const int64_t attributes[16] = {
        [0] = MAX_BLOCK_THREADS,
        [1] = kernel->shared_bytes,
        [3] = kernel->local_bytes,
        [4] = min_u64(kernel->register_count, 64),
        [5] = program->target,
        [6] = spec->capability_major * 10 + spec->capability_minor,
        [8] = settings->max_dynamic_shared_bytes > 0 ? settings->max_dynamic_shared_bytes : 0,
        [9] = settings->carveout_percent,
    };
    REQUIRE(value && attribute < COUNT_OF(attributes));
    *value = (int)attributes[attribute];
    return CUDA_SUCCESS;
}

CUresult set_attribute(const struct ptx_kernel *kernel, struct function_settings *settings, int attribute,
                       int value) {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        REQUIRE(value >= 0 && value <= default_settings(kernel).max_dynamic_shared_bytes);
        settings->max_dynamic_shared_bytes = value;
        return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
        REQUIRE(value >= NO_CARVEOUT && value <= 100);
        settings->carveout_percent = value;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

#define FUNCTION_ENTRY(name, parameters, call)                                                               \
    ENTRY(name, parameters, is_a(function, KIND_FUNCTION) ? (call) : CUDA_ERROR_INVALID_HANDLE)

FUNCTION_ENTRY(cuFuncGetAttribute, (int *value, int attribute, CUfunction function),
               get_attribute(function->program, function->kernel, &function->settings,
                             function->module->object.context->device, attribute, value))
FUNCTION_ENTRY(cuFuncSetAttribute, (CUfunction function, int attribute, int value),
               set_attribute(function->kernel, &function->settings, attribute, value))
FUNCTION_ENTRY(cuFuncGetParamInfo, (CUfunction function, size_t index, size_t *offset, size_t *bytes),
               describe_parameter(function->kernel, index, offset, bytes))
FUNCTION_ENTRY(cuFuncGetParamCount, (CUfunction function, size_t *count),
               TELL(count, function->kernel->parameter_count))
FUNCTION_ENTRY(cuFuncGetModule, (CUmodule * module, CUfunction function), TELL(module, function->module))

/* A function is loaded with its module. */
FUNCTION_ENTRY(cuFuncIsLoaded, (int *state, CUfunction function),
               TELL(state, CU_FUNCTION_LOADING_STATE_LOADED))
FUNCTION_ENTRY(cuFuncLoad, (CUfunction function), CUDA_SUCCESS)

API CUresult cuFuncGetName(const char **name, CUfunction function) {
    ENTER();
    REQUIRE(is_a(function, KIND_FUNCTION));
    return TELL(name, function->kernel->name);
}
