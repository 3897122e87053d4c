/* Loaded code. A module is in one context; a library becomes a module in each context that uses it. */
#ifndef SIMULATED_MODULES_H
#define SIMULATED_MODULES_H

#include "memory.h"
#include "work.h"

struct jit_options {
    unsigned count;
    const int *names;
    void **values;
};

struct CUmod_st {
    struct object object;
    struct ptx_program *program;
    struct allocation *storage; /* its variables, then its code */
    CUfunction *functions;
    CUlibrary library; /* which then owns the program */
    CUmodule next_of_library;
};

/* images.c */
CUresult read_image(const void *image, struct jit_options options, struct ptx_program **program);
CUresult read_image_file(const char *path, char **image);
CUresult read_image_bytes(const void *data, size_t bytes, char **image);
char *copy_ptx(const char *image);
CUresult refuse_image(struct jit_options options, CUresult result, const char *reason);

/* modules.c */
CUresult module_new(CUcontext context, struct ptx_program *program, struct jit_options options,
                    CUmodule *module);
CUresult find_kernel(const struct ptx_program *program, const char *name, size_t *index);
CUresult find_variable(CUmodule module, const char *name, CUdeviceptr *pointer, size_t *bytes);

/* functions.c */
struct function_settings default_settings(const struct ptx_kernel *kernel);
CUresult get_attribute(const struct ptx_program *program, const struct ptx_kernel *kernel,
                       const struct function_settings *settings, int device, unsigned attribute, int *value);
CUresult set_attribute(const struct ptx_kernel *kernel, struct function_settings *settings, int attribute,
                       int value);
CUresult describe_parameter(const struct ptx_kernel *kernel, size_t index, size_t *offset, size_t *bytes);

/* libraries.c */
void library_forget(CUlibrary library, CUmodule module);

#endif
