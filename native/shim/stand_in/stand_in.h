/* What a stand-in hands to the core at its first call. */
#ifndef GPUPOOL_STAND_IN_H
#define GPUPOOL_STAND_IN_H

#define TRAMPOLINE_BYTES 32

#ifndef __ASSEMBLER__
#include <stddef.h>

enum library { LIBRARY_CUDA, LIBRARY_NVML, LIBRARY_COUNT };

struct stand_in {
    enum library library;
    const char *path;        /* as the loader was given it, links unresolved */
    size_t count;            /* of exports; the next three are in the same order */
    const char *names;       /* each ends with a NUL */
    const char *trampolines; /* TRAMPOLINE_BYTES apart */
    void *_Atomic *targets;  /* where each trampoline jumps; NULL until bound */
};

/* Fills every target. Any number of threads may call it at once. */
__attribute__((visibility("default"))) void gpupool_bind(const struct stand_in *stand_in);
#endif

#endif
