/* shim_cost REAL_LIBCUDA PAIRS: times calls through the shim and straight to the driver, in alternating
 * blocks within one process, and prints each case's medians as JSON. Run by shim_cost.py. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "cuda_abi.h"

enum { PAIRS = 201, CALLS = 20000, LIVE_ALLOCATIONS = 10000, SHAPES = 256, ALLOCATION_BYTES = 4096 };

static const char PTX[] = ".version 6.0\n.target sm_52\n.address_size 64\n.visible .entry nothing() { ret; }";

struct calls {
    CUresult (*launch)(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       CUstream, void **, void **);
    CUresult (*allocate)(CUdeviceptr *, size_t);
    CUresult (*free)(CUdeviceptr);
};

static CUfunction kernel;

static void check(CUresult result) {
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "a CUDA call returned %d\n", result);
        exit(1);
    }
}

/* As the CUDA runtime finds them. */
static void *look_up(void *library, const char *name) {
    CUresult (*find)(const char *, void **, int, cuuint64_t) = dlsym(library, "cuGetProcAddress");
    void *function = NULL;
    check(find(name, &function, 12000, 0));
    return function;
}

static struct calls calls_of(void *library) {
    return (struct calls){look_up(library, "cuLaunchKernel"), look_up(library, "cuMemAlloc"),
                          look_up(library, "cuMemFree")};
}

static void launch_one_kernel(const struct calls *calls) {
    for (int i = 0; i < CALLS; i++)
        check(calls->launch(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

static void launch_many_shapes(const struct calls *calls) {
    for (unsigned i = 0; i < CALLS; i++)
        check(calls->launch(kernel, 1, 1, 1, 1, 1, 1, i % SHAPES, NULL, NULL, NULL));
}

static void allocate_and_free(const struct calls *calls) {
    CUdeviceptr pointer;
    for (int i = 0; i < CALLS; i++) {
        check(calls->allocate(&pointer, ALLOCATION_BYTES));
        check(calls->free(pointer));
    }
}

/* CPU time of the whole process, so that the shim's own thread counts and other load does not. */
static double ns_per_call(void (*block)(const struct calls *), const struct calls *calls) {
    struct timespec start, end;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &start);
    block(calls);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &end);
    return ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) / CALLS;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void compare(const char *name, void (*block)(const struct calls *), const struct calls *bare,
                    const struct calls *shim, int pairs) {
    double bare_ns[PAIRS], added_ns[PAIRS];
    for (int i = 0; i < pairs; i++) {
        bare_ns[i] = ns_per_call(block, bare);
        added_ns[i] = ns_per_call(block, shim) - bare_ns[i];
    }
    qsort(bare_ns, (size_t)pairs, sizeof(double), by_value);
    qsort(added_ns, (size_t)pairs, sizeof(double), by_value);
    printf(
        "{\"case\": \"%s\", \"bare_ns\": %.1f, \"added_ns\": %.1f, \"added_quartiles_ns\": [%.1f, %.1f]}\n",
        name, bare_ns[pairs / 2], added_ns[pairs / 2], added_ns[pairs / 4], added_ns[3 * pairs / 4]);
}

static void start(void *shim) {
    CUcontext context;
    CUmodule module;
    check(((CUresult (*)(unsigned))look_up(shim, "cuInit"))(0));
    check(((CUresult (*)(CUcontext *, CUdevice))look_up(shim, "cuDevicePrimaryCtxRetain"))(&context, 0));
    check(((CUresult (*)(CUcontext))look_up(shim, "cuCtxSetCurrent"))(context));
    check(((CUresult (*)(CUmodule *, const void *))look_up(shim, "cuModuleLoadData"))(&module, PTX));
    check(((CUresult (*)(CUfunction *, CUmodule, const char *))look_up(shim, "cuModuleGetFunction"))(
        &kernel, module, "nothing"));
}

int main(int argc, char **argv) {
    void *shim = dlopen("libcuda.so.1", RTLD_NOW), *real = argc == 3 ? dlopen(argv[1], RTLD_NOW) : NULL;
    int pairs = real ? atoi(argv[2]) : 0;
    if (!shim || shim == real || pairs < 1 || pairs > PAIRS) {
        fprintf(stderr, "inside a share: shim_cost REAL_LIBCUDA PAIRS (1 to %d)\n", PAIRS);
        return 2;
    }
    start(shim);
    struct calls through_shim = calls_of(shim), bare = calls_of(real);
    compare("launch", launch_one_kernel, &bare, &through_shim, pairs);
    compare("launch, 256 shapes", launch_many_shapes, &bare, &through_shim, pairs);
    CUdeviceptr pointer;
    for (int i = 0; i < LIVE_ALLOCATIONS; i++)
        check(through_shim.allocate(&pointer, ALLOCATION_BYTES));
    compare("allocate and free", allocate_and_free, &bare, &through_shim, pairs);
    return 0;
}
