/* Threads count on the card, through calls of every kind, until stdin closes. Prints how many counts went
 * wrong. Half of them find their calls as the CUDA runtime does. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cuda_abi.h"

enum { THREADS = 4 };

static void *library;
static CUcontext context;
static atomic_bool stopping;
static atomic_long counts, mistakes;

typedef int (*call_t)();

static call_t find(const char *name, const char *suffix, int looked_up) {
    char full[64];
    void *function = NULL;
    snprintf(full, sizeof full, "%s%s", name, suffix);
    if (looked_up)
        ((call_t)dlsym(library, "cuGetProcAddress_v2"))(name, &function, 12000, (cuuint64_t)0, NULL);
    return (call_t)(looked_up ? function : dlsym(library, full));
}

static void *count(void *number) {
    int looked_up = (int)(long)number % 2;
    call_t allocate = find("cuMemAlloc", "_v2", looked_up), release = find("cuMemFree", "_v2", looked_up),
           write_to = find("cuMemcpyHtoD", "_v2", looked_up),
           read_from = find("cuMemcpyDtoH", "_v2", looked_up);
    CUdeviceptr cell, scratch;
    mistakes += find("cuCtxSetCurrent", "", looked_up)(context) || allocate(&cell, sizeof(long));
    for (long written = 0, seen = 0; !stopping; counts++) {
        written++;
        mistakes += write_to(cell, &written, sizeof written) || allocate(&scratch, (size_t)4096) ||
                    release(scratch) || read_from(&seen, cell, sizeof seen) || seen != written;
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    library = dlopen("libcuda.so.1", RTLD_NOW);
    if (find("cuInit", "", 0)(0) || find("cuDevicePrimaryCtxRetain", "", 0)(&context, 0))
        return 1;
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, count, (void *)i);
    getchar();
    stopping = 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("%ld %ld\n", (long)counts, (long)mistakes);
    return 0;
}
