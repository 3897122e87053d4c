/* Modules and their functions. Code and variables take memory on the card. */
#include "modules.h"

#include <stdio.h>

enum { INSTRUCTION_BYTES = 16 };

static void destroy_module(void *object) {
    CUmodule module = object;
    for (size_t index = 0; index < module->program->kernel_count; index++) {
        free(module->functions[index]->legacy_parameters);
        object_free(module->functions[index]);
    }
    free(module->functions);
    object_free(module->storage);
    if (module->library)
        library_forget(module->library, module);
    else
        ptx_free(module->program);
}

static CUresult check_target(CUcontext context, const struct ptx_program *program,
                             struct jit_options options) {
    const struct card_spec *spec = &card_of(context->device)->spec;
    unsigned capability = spec->capability_major * 10 + spec->capability_minor;
    if (program->target <= capability)
        return CUDA_SUCCESS;
    char reason[PTX_ERROR_BYTES];
    snprintf(reason, sizeof reason, "the PTX targets sm_%u, and %s is sm_%u. Build it for that or older.",
             program->target, spec->name, capability);
    return refuse_image(options, CUDA_ERROR_INVALID_PTX, reason);
}

static CUresult allocate_storage(CUcontext context, const struct ptx_program *program,
                                 struct allocation **storage) {
    uint64_t bytes = program->variable_bytes + INSTRUCTION_BYTES;
    for (size_t index = 0; index < program->kernel_count; index++)
        bytes += program->kernels[index].instruction_count * INSTRUCTION_BYTES;
    TRY(program->has_managed_variables ? allocate_for_both(context, ORIGIN_MANAGED, bytes, storage)
                                       : allocate(context, ORIGIN_INTERNAL, bytes, storage));
    char *contents = memory_contents((*storage)->memory);
    if (!contents) {
        object_free(*storage);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    for (size_t index = 0; index < program->variable_count; index++)
        if (program->variables[index].initial)
            memcpy(contents + program->variables[index].offset, program->variables[index].initial,
                   program->variables[index].initial_bytes);
    return CUDA_SUCCESS;
}

CUresult module_new(CUcontext context, struct ptx_program *program, struct jit_options options,
                    CUmodule *created) {
    struct allocation *storage;
    TRY(check_target(context, program, options));
    TRY(allocate_storage(context, program, &storage));
    CUmodule module = *created = NEW_OBJECT(struct CUmod_st, KIND_MODULE, context, destroy_module);
    module->program = program;
    module->storage = storage;
    module->functions = host_resize(NULL, program->kernel_count * sizeof(CUfunction));
    for (size_t index = 0; index < program->kernel_count; index++) {
        CUfunction function = module->functions[index] =
            NEW_OBJECT(struct CUfunc_st, KIND_FUNCTION, NULL, NULL);
        function->kernel = &program->kernels[index];
        function->program = program;
        function->module = module;
        function->variables_address = storage->address;
        function->settings = default_settings(function->kernel);
    }
    return CUDA_SUCCESS;
}

API CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, const int *names,
                                void **values) {
    ENTER_CONTEXT();
    REQUIRE(module);
    struct jit_options options = {count, names, values};
    struct ptx_program *program;
    TRY(read_image(image, options, &program));
    CUresult result = module_new(context, program, options, module);
    if (result)
        ptx_free(program);
    return result;
}

API CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return cuModuleLoadDataEx(module, image, 0, NULL, NULL);
}
API CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) {
    return cuModuleLoadDataEx(module, image, 0, NULL, NULL);
}

API CUresult cuModuleLoad(CUmodule *module, const char *path) {
    char *image;
    TRY(read_image_file(path, &image));
    CUresult result = cuModuleLoadData(module, image);
    free(image);
    return result;
}

API CUresult cuModuleUnload(CUmodule module) {
    ENTER();
    REQUIRE_HANDLE(module, KIND_MODULE);
    REQUIRE_OR(!module->library, CUDA_ERROR_NOT_PERMITTED);
    object_free(module);
    return CUDA_SUCCESS;
}

CUresult find_kernel(const struct ptx_program *program, const char *name, size_t *index) {
    REQUIRE(name);
    for (*index = 0; *index < program->kernel_count; ++*index)
        if (strcmp(program->kernels[*index].name, name) == 0)
            return CUDA_SUCCESS;
    return CUDA_ERROR_NOT_FOUND;
}

API CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER();
    size_t index;
    REQUIRE_HANDLE(module, KIND_MODULE);
    REQUIRE(function);
    TRY(find_kernel(module->program, name, &index));
    *function = module->functions[index];
    return CUDA_SUCCESS;
}

CUresult find_variable(CUmodule module, const char *name, CUdeviceptr *pointer, size_t *bytes) {
    REQUIRE_HANDLE(module, KIND_MODULE);
    REQUIRE(name);
    for (size_t index = 0; index < module->program->variable_count; index++) {
        const struct ptx_variable *variable = &module->program->variables[index];
        if (strcmp(variable->name, name) != 0)
            continue;
        if (pointer)
            *pointer = module->storage->address + variable->offset;
        if (bytes)
            *bytes = variable->bytes;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

ENTRY(cuModuleGetGlobal_v2, (CUdeviceptr * pointer, size_t *bytes, CUmodule module, const char *name),
      find_variable(module, name, pointer, bytes))

ENTRY(cuModuleGetFunctionCount, (unsigned *count, CUmodule module),
      is_a(module, KIND_MODULE) ? TELL(count, module->program->kernel_count) : CUDA_ERROR_INVALID_HANDLE)

API CUresult cuModuleEnumerateFunctions(CUfunction *functions, unsigned room, CUmodule module) {
    ENTER();
    REQUIRE_HANDLE(module, KIND_MODULE);
    REQUIRE(functions);
    memcpy(functions, module->functions, min_u64(room, module->program->kernel_count) * sizeof *functions);
    return CUDA_SUCCESS;
}

ENTRY(cuModuleGetLoadingMode, (int *mode), TELL(mode, CU_MODULE_LAZY_LOADING))
