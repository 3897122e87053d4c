/* Loads the core when a process first calls CUDA or NVML. Nothing here runs before that. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "cuda_abi.h"
#include "nvml_abi.h"
#include "stand_in.h"

#ifdef STANDS_IN_FOR_NVML
enum { THIS_LIBRARY = LIBRARY_NVML, REFUSAL = NVML_ERROR_LIBRARY_NOT_FOUND };
#else
enum { THIS_LIBRARY = LIBRARY_CUDA, REFUSAL = CUDA_ERROR_SHARED_OBJECT_INIT_FAILED };
#endif

#pragma GCC visibility push(hidden)
extern const char export_names[], export_trampolines[];
extern void *_Atomic export_targets[], *_Atomic export_targets_end[];
#pragma GCC visibility pop

/* A preloaded library with a missing dependency stops every program, and busybox images have no libdl.so.2.
 * So these are weak: libc has dlopen since glibc 2.34, and every release before it has the other pair. */
#pragma weak dlopen
#pragma weak dlsym
__attribute__((weak, visibility("default"))) void *__libc_dlopen_mode(const char *path, int mode);
__attribute__((weak, visibility("default"))) void *__libc_dlsym(void *handle, const char *name);

static void *load_function(const char *path, const char *name) {
    void *(*open_library)(const char *, int) = dlopen ? dlopen : __libc_dlopen_mode;
    void *(*find_symbol)(void *, const char *) = dlsym ? dlsym : __libc_dlsym;
    void *handle = open_library && find_symbol ? open_library(path, RTLD_NOW) : NULL;
    return handle ? find_symbol(handle, name) : NULL;
}

static int find_own_path(struct dl_phdr_info *object, size_t size, void *path) {
    (void)size;
    uintptr_t offset = (uintptr_t)export_trampolines - object->dlpi_addr;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && offset - segment->p_vaddr < segment->p_memsz) {
            *(const char **)path = object->dlpi_name;
            return 1;
        }
    }
    return 0;
}

static int refuse(void) {
    return REFUSAL;
}

/* Returns where the trampoline that owns `target` should jump. */
void *first_call(void *_Atomic *target) {
    static atomic_flag complained = ATOMIC_FLAG_INIT;
    struct stand_in self = {
        .library = (enum library)THIS_LIBRARY,
        .path = "",
        .count = (size_t)(export_targets_end - export_targets),
        .names = export_names,
        .trampolines = export_trampolines,
        .targets = export_targets,
    };
    dl_iterate_phdr(find_own_path, &self.path);

    char core[PATH_MAX];
    const char *slash = strrchr(self.path, '/');
    snprintf(core, sizeof core, "%.*slibgpupool.so", slash ? (int)(slash + 1 - self.path) : 0, self.path);
    __typeof__(gpupool_bind) *bind = load_function(core, "gpupool_bind");
    if (bind)
        bind(&self);
    else if (!atomic_flag_test_and_set(&complained))
        dprintf(2,
                "gpupool: cannot load %s, so the GPU is refused. It needs glibc 2.17 or newer, with libdl "
                "and libpthread.\n",
                core);
    return bind ? atomic_load(target) : (void *)refuse;
}
