/* client MIB [LIBRARY]: makes a context, allocates, and prints "<result> <total MiB>". It then holds the
 * memory until stdin ends. Built with -DLINKED it links libcuda directly, and does without libdl. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda_abi.h"

int cuInit(unsigned), cuDeviceTotalMem_v2(size_t *, CUdevice),
    cuCtxCreate_v2(CUcontext *, unsigned, CUdevice), cuMemAlloc_v2(CUdeviceptr *, size_t);

#ifdef LINKED
#define CALL(name) name
#else
#define CALL(name) ((__typeof__(&name))dlsym(dlopen(argc > 2 ? argv[2] : "libcuda.so.1", RTLD_NOW), #name))
#endif

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    size_t total_bytes = 0;
    CUcontext context;
    CUdeviceptr pointer;
    CUresult result = CALL(cuInit)(0);
    result = result ?: CALL(cuDeviceTotalMem_v2)(&total_bytes, 0);
    result = result ?: CALL(cuCtxCreate_v2)(&context, 0, 0);
    result = result ?: CALL(cuMemAlloc_v2)(&pointer, strtoull(argv[1], NULL, 10) << 20);
    printf("%d %zu\n", result, total_bytes >> 20);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return 0;
}
