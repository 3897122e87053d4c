/* Threads allocate, free, launch, capture and make contexts all at once, at the edge of the limit. It exits
 * 0 if no call failed except for lack of memory, and all the memory came back. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "cuda_abi.h"

enum { THREADS = 6, SLOTS = 300, SECONDS = 2, MIB = 1 << 20 };

static const char PTX[] = ".version 6.0\n.target sm_70\n.address_size 64\n"
                          ".visible .entry nap() { nanosleep.u32 20000; ret; }";
static void *cuda;
static CUcontext primary;
static CUfunction kernel;

/* Declared without a prototype, so every argument below is of register width or a plain int. */
#define TRY(name, ...) checked(#name, ((int (*)())dlsym(cuda, #name))(__VA_ARGS__))

static int checked(const char *name, CUresult result) {
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY) {
        fprintf(stderr, "%s returned %d\n", name, result);
        exit(1);
    }
    return result == CUDA_SUCCESS;
}

static void launch(CUstream stream, unsigned blocks) {
    TRY(cuLaunchKernel, kernel, blocks, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}

static void run_graph(CUstream stream) {
    CUgraph graph;
    CUgraphExec executable;
    CUdeviceptr pointer;
    TRY(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    TRY(cuMemAllocAsync, &pointer, (size_t)40 * MIB, stream);
    launch(stream, 1);
    TRY(cuMemFreeAsync, pointer, stream);
    TRY(cuStreamEndCapture, stream, &graph);
    TRY(cuGraphInstantiateWithFlags, &executable, graph, 0ULL);
    TRY(cuGraphLaunch, executable, stream);
    TRY(cuGraphExecDestroy, executable);
    TRY(cuGraphDestroy, graph);
}

static void use_own_context(void) {
    CUcontext context;
    CUmodule module;
    CUfunction function;
    CUdeviceptr pointer;
    if (!TRY(cuCtxCreate_v2, &context, 0, 0))
        return;
    TRY(cuMemAlloc_v2, &pointer, (size_t)8 * MIB);
    if (TRY(cuModuleLoadData, &module, PTX) && TRY(cuModuleGetFunction, &function, module, "nap"))
        TRY(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
    TRY(cuCtxDestroy_v2, context);
}

static void step(unsigned *seed, CUstream stream, CUdeviceptr *slot) {
    CUmemAllocationProp device_memory = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                         .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr pointer;
    size_t bytes = 1 + (size_t)rand_r(seed) % (4 * MIB), total;
    int choice = rand_r(seed) % 100;
    if (choice < 50 && *slot)
        *slot = !TRY(cuMemFree_v2, *slot);
    else if (choice < 50)
        *slot = TRY(cuMemAlloc_v2, &pointer, bytes) ? pointer : 0;
    else if (choice < 80)
        launch(stream, 1 + (unsigned)choice % 3);
    else if (choice < 88 && TRY(cuMemAllocAsync, &pointer, 16 * bytes, stream))
        TRY(cuMemFreeAsync, pointer, stream);
    else if (choice < 94 && TRY(cuMemCreate, &handle, (size_t)64 * MIB, &device_memory, 0ULL))
        TRY(cuMemRelease, handle);
    else if (choice < 97)
        TRY(cuMemGetInfo_v2, &bytes, &total);
    else if (choice < 99)
        run_graph(stream);
    else
        use_own_context();
}

static void *work(void *number) {
    unsigned seed = (unsigned)(size_t)number;
    CUdeviceptr slots[SLOTS] = {0};
    CUstream stream;
    TRY(cuCtxSetCurrent, primary);
    TRY(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    for (time_t end = time(NULL) + SECONDS; time(NULL) <= end;)
        step(&seed, stream, &slots[rand_r(&seed) % SLOTS]);
    for (int i = 0; i < SLOTS; i++)
        if (slots[i])
            TRY(cuMemFree_v2, slots[i]);
    return NULL;
}

int main(void) {
    CUmodule module;
    size_t before, after, total;
    pthread_t threads[THREADS];
    cuda = dlopen("libcuda.so.1", RTLD_NOW);
    TRY(cuInit, 0);
    TRY(cuDevicePrimaryCtxRetain, &primary, 0);
    TRY(cuCtxSetCurrent, primary);
    TRY(cuModuleLoadData, &module, PTX);
    TRY(cuModuleGetFunction, &kernel, module, "nap");
    TRY(cuMemGetInfo_v2, &before, &total);
    for (size_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    TRY(cuCtxSynchronize, 0);
    TRY(cuDeviceGraphMemTrim, 0);
    TRY(cuMemGetInfo_v2, &after, &total);
    if (after != before)
        fprintf(stderr, "%zu bytes were free before, and %zu after\n", before, after);
    return after != before;
}
