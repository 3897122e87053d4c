/* Libraries. They load lazily: a context pays for one only when it first uses something in it. */
#include "modules.h"

struct CUkern_st {
    struct object object;
    CUlibrary library;
    size_t index;
    struct function_settings settings[MAX_CARDS];
};

struct CUlib_st {
    struct object object;
    struct ptx_program *program;
    CUkernel *kernels;
    CUmodule modules;
};

void library_forget(CUlibrary library, CUmodule module) {
    CUmodule *link = &library->modules;
    while (*link != module)
        link = &(*link)->next_of_library;
    *link = module->next_of_library;
}

static CUresult module_in(CUcontext context, CUlibrary library, CUmodule *module) {
    REQUIRE_HANDLE(library, KIND_LIBRARY);
    for (*module = library->modules; *module; *module = (*module)->next_of_library)
        if ((*module)->object.context == context)
            return CUDA_SUCCESS;
    TRY(module_new(context, library->program, (struct jit_options){0}, module));
    for (size_t index = 0; index < library->program->kernel_count; index++)
        (*module)->functions[index]->settings = library->kernels[index]->settings[context->device];
    (*module)->library = library;
    (*module)->next_of_library = library->modules;
    library->modules = *module;
    return CUDA_SUCCESS;
}

/* A launch takes a library's kernel in place of a function. */
CUresult resolve_function(CUcontext context, CUfunction *function) {
    if (is_a(*function, KIND_FUNCTION))
        return (*function)->module->object.context == context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    CUkernel kernel = (CUkernel)*function;
    CUmodule module;
    REQUIRE_HANDLE(kernel, KIND_KERNEL);
    TRY(module_in(context, kernel->library, &module));
    *function = module->functions[kernel->index];
    return CUDA_SUCCESS;
}

/* The options of the library itself, which follow the compiler's, change nothing here. */
API CUresult cuLibraryLoadData(CUlibrary *created, const void *image, const int *names, void **values,
                               unsigned count) {
    ENTER();
    REQUIRE(created);
    struct ptx_program *program;
    TRY(read_image(image, (struct jit_options){count, names, values}, &program));
    CUlibrary library = *created = NEW_OBJECT(struct CUlib_st, KIND_LIBRARY, NULL, NULL);
    library->program = program;
    library->kernels = host_resize(NULL, program->kernel_count * sizeof(CUkernel));
    for (size_t index = 0; index < program->kernel_count; index++) {
        CUkernel kernel = library->kernels[index] = NEW_OBJECT(struct CUkern_st, KIND_KERNEL, NULL, NULL);
        kernel->library = library;
        kernel->index = index;
        for (int device = 0; device < device_count; device++)
            kernel->settings[device] = default_settings(&program->kernels[index]);
    }
    return CUDA_SUCCESS;
}

API CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, const int *names, void **values,
                                   unsigned count) {
    char *image;
    TRY(read_image_file(path, &image));
    CUresult result = cuLibraryLoadData(library, image, names, values, count);
    free(image);
    return result;
}

API CUresult cuLibraryUnload(CUlibrary library) {
    ENTER();
    REQUIRE_HANDLE(library, KIND_LIBRARY);
    while (library->modules)
        object_free(library->modules);
    for (size_t index = 0; index < library->program->kernel_count; index++)
        object_free(library->kernels[index]);
    free(library->kernels);
    ptx_free(library->program);
    object_free(library);
    return CUDA_SUCCESS;
}

API CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    ENTER();
    size_t index;
    REQUIRE_HANDLE(library, KIND_LIBRARY);
    REQUIRE(kernel);
    TRY(find_kernel(library->program, name, &index));
    *kernel = library->kernels[index];
    return CUDA_SUCCESS;
}

API CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library) {
    ENTER_CONTEXT();
    REQUIRE(module);
    return module_in(context, library, module);
}

API CUresult cuLibraryGetGlobal(CUdeviceptr *pointer, size_t *bytes, CUlibrary library, const char *name) {
    ENTER_CONTEXT();
    CUmodule module;
    TRY(module_in(context, library, &module));
    return find_variable(module, name, pointer, bytes);
}

API CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    ENTER_CONTEXT();
    REQUIRE_HANDLE(kernel, KIND_KERNEL);
    REQUIRE(function);
    *function = (CUfunction)kernel;
    return resolve_function(context, function);
}

ENTRY(cuLibraryGetKernelCount, (unsigned *count, CUlibrary library),
      is_a(library, KIND_LIBRARY) ? TELL(count, library->program->kernel_count) : CUDA_ERROR_INVALID_HANDLE)

API CUresult cuLibraryEnumerateKernels(CUkernel *kernels, unsigned room, CUlibrary library) {
    ENTER();
    REQUIRE_HANDLE(library, KIND_LIBRARY);
    REQUIRE(kernels);
    memcpy(kernels, library->kernels, min_u64(room, library->program->kernel_count) * sizeof *kernels);
    return CUDA_SUCCESS;
}

static const struct ptx_kernel *code_of(CUkernel kernel) {
    return &kernel->library->program->kernels[kernel->index];
}

#define KERNEL_ENTRY(name, parameters, call)                                                                 \
    ENTRY(name, parameters, is_a(kernel, KIND_KERNEL) ? (call) : CUDA_ERROR_INVALID_HANDLE)

KERNEL_ENTRY(cuKernelGetParamInfo, (CUkernel kernel, size_t index, size_t *offset, size_t *bytes),
             describe_parameter(code_of(kernel), index, offset, bytes))
KERNEL_ENTRY(cuKernelGetParamCount, (CUkernel kernel, size_t *count),
             TELL(count, code_of(kernel)->parameter_count))
KERNEL_ENTRY(cuKernelGetName, (const char **name, CUkernel kernel), TELL(name, code_of(kernel)->name))
KERNEL_ENTRY(cuKernelGetLibrary, (CUlibrary * library, CUkernel kernel), TELL(library, kernel->library))

API CUresult cuKernelGetAttribute(int *value, int attribute, CUkernel kernel, CUdevice device) {
    ENTER();
    REQUIRE_HANDLE(kernel, KIND_KERNEL);
    REQUIRE_DEVICE(device);
    return get_attribute(kernel->library->program, code_of(kernel), &kernel->settings[device], device,
                         attribute, value);
}

/* It holds for the device's contexts that have loaded the library, and for those that will. */
API CUresult cuKernelSetAttribute(int attribute, int value, CUkernel kernel, CUdevice device) {
    ENTER();
    REQUIRE_HANDLE(kernel, KIND_KERNEL);
    REQUIRE_DEVICE(device);
    TRY(set_attribute(code_of(kernel), &kernel->settings[device], attribute, value));
    for (CUmodule module = kernel->library->modules; module; module = module->next_of_library)
        if (module->object.context->device == device)
            TRY(set_attribute(code_of(kernel), &module->functions[kernel->index]->settings, attribute,
                              value));
    return CUDA_SUCCESS;
}
