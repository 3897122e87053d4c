/* A linker for one input. Its output is that input's PTX, which every call that loads code takes. */
#include "modules.h"

typedef struct CUlinkState_st {
    struct object object;
    struct jit_options options; /* copied: cuda-bindings frees its arrays when the call returns */
    char *ptx;
} *CUlinkState;

static void destroy_link(void *object) {
    CUlinkState link = object;
    free((void *)link->options.names);
    free(link->options.values);
    free(link->ptx);
}

static void *copy_of(const void *block, size_t bytes) {
    return bytes ? memcpy(host_resize(NULL, bytes), block, bytes) : NULL;
}

API CUresult cuLinkCreate_v2(unsigned count, const int *names, void **values, CUlinkState *link) {
    ENTER_CONTEXT();
    REQUIRE(link && (!count || (names && values)));
    *link = NEW_OBJECT(struct CUlinkState_st, KIND_LINK, NULL, destroy_link);
    (*link)->options = (struct jit_options){count, copy_of(names, count * sizeof *names),
                                            copy_of(values, count * sizeof *values)};
    return CUDA_SUCCESS;
}

API CUresult cuLinkCreate(unsigned count, const int *names, void **values, CUlinkState *link) {
    return cuLinkCreate_v2(count, names, values, link);
}

static CUresult add_image(CUlinkState link, int type, const char *image) {
    if (link->ptx || (type != CU_JIT_INPUT_PTX && type != CU_JIT_INPUT_FATBINARY))
        return refuse_image(link->options, CUDA_ERROR_NOT_SUPPORTED,
                            "the linker takes one input, PTX or a fatbin. Compile the kernels as one file.");
    struct ptx_program *program;
    TRY(read_image(image, link->options, &program));
    ptx_free(program);
    link->ptx = copy_ptx(image);
    return CUDA_SUCCESS;
}

static CUresult add_data(CUlinkState link, int type, const void *data, size_t bytes) {
    REQUIRE_HANDLE(link, KIND_LINK);
    char *image;
    TRY(read_image_bytes(data, bytes, &image));
    CUresult result = add_image(link, type, image);
    free(image);
    return result;
}

static CUresult add_file(CUlinkState link, int type, const char *path) {
    REQUIRE_HANDLE(link, KIND_LINK);
    char *image;
    TRY(read_image_file(path, &image));
    CUresult result = add_image(link, type, image);
    free(image);
    return result;
}

/* An input's name and its own options, which follow these parameters, change nothing here. */
ENTRY(cuLinkAddData, (CUlinkState link, int type, const void *data, size_t bytes),
      add_data(link, type, data, bytes))
ENTRY(cuLinkAddData_v2, (CUlinkState link, int type, const void *data, size_t bytes),
      add_data(link, type, data, bytes))
ENTRY(cuLinkAddFile, (CUlinkState link, int type, const char *path), add_file(link, type, path))
ENTRY(cuLinkAddFile_v2, (CUlinkState link, int type, const char *path), add_file(link, type, path))

API CUresult cuLinkComplete(CUlinkState link, void **image, size_t *bytes) {
    ENTER();
    REQUIRE_HANDLE(link, KIND_LINK);
    REQUIRE(image && link->ptx);
    *image = link->ptx;
    if (bytes)
        *bytes = strlen(link->ptx) + 1;
    return CUDA_SUCCESS;
}

API CUresult cuLinkDestroy(CUlinkState link) {
    ENTER();
    REQUIRE_HANDLE(link, KIND_LINK);
    object_free(link);
    return CUDA_SUCCESS;
}
