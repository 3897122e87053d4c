/* Points each of a stand-in's exports at the driver or at a hook. */
#include <dlfcn.h>
#include <string.h>

#include "core/driver.h"
#include "core/ledger.h"
#include "core/loaded_object.h"
#include "core/process.h"
#include "core/share.h"
#include "elastic/gate.h"

static const char REFUSAL_TEXT[] = "refused by gpupool (the reason is on stderr)";

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

IN_FORKED_CHILD() {
    pthread_mutex_init(&mutex, NULL);
}

static int refuse_cuda(void) {
    return CUDA_ERROR_NOT_PERMITTED;
}

static int refuse_nvml(void) {
    return NVML_ERROR_NO_PERMISSION;
}

static int describe_cuda_refusal(CUresult error, const char **text) {
    (void)error;
    if (text)
        *text = REFUSAL_TEXT;
    return text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static const char *describe_nvml_refusal(void) {
    return REFUSAL_TEXT;
}

/* Callers print these strings without a check, so the calls that name an error must still work. */
static void *refusal_for(enum library library, const char *name) {
    if (library == LIBRARY_NVML)
        return strcmp(name, "nvmlErrorString") ? (void *)refuse_nvml : (void *)describe_nvml_refusal;
    return strncmp(name, "cuGetError", strlen("cuGetError")) ? (void *)refuse_cuda
                                                             : (void *)describe_cuda_refusal;
}

static void *load_for(const struct stand_in *stand_in) {
    if (!share_open(stand_in->path) || !ledger_open())
        return NULL;
    void *handle = driver_load(stand_in->library);
    if (!handle)
        COMPLAIN_ONCE("cannot load %s.so.%s from %s or the other driver folders, so the GPU is refused. "
                      "Check that the node's driver files are mounted.",
                      stand_in->library == LIBRARY_CUDA ? "libcuda" : "libnvidia-ml",
                      share.first.driver_version, share.first.driver_dirs[0]);
    return handle;
}

static void *trampoline_at(const struct stand_in *stand_in, size_t index) {
    return (void *)(stand_in->trampolines + index * TRAMPOLINE_BYTES);
}

/* Programs probe for the newest variant of a call with dlsym, and must not find one that the driver lacks. */
static void withdraw_missing(const struct stand_in *stand_in) {
    void *missing = driver_missing_function(stand_in->library), *entries[stand_in->count];
    size_t count = 0;
    for (size_t i = 0; i < stand_in->count; i++)
        if (stand_in->targets[i] == missing && (entries[count] = symbol_entry_of(trampoline_at(stand_in, i))))
            count++;
    struct segment table = segment_around(count ? entries[0] : NULL);
    LOCK_SCOPE(&mutex);
    withdraw_symbols(entries, count, table);
}

static void *target_for(const struct stand_in *stand_in, void *handle, const char *name) {
    if (!handle)
        return refusal_for(stand_in->library, name);
    const struct hook *hook = driver_hook_named(name);
    void *function = hook && hook->real ? hook->replacement : dlsym(handle, name);
    if (!function)
        return driver_missing_function(stand_in->library);
    return stand_in->library == LIBRARY_CUDA ? gate_in_front_of(function, name) : function;
}

/* Before any target is set, since cuGetProcAddress hands these out. */
static void note_trampolines(const struct stand_in *stand_in) {
    LOCK_SCOPE(&mutex);
    const char *name = stand_in->names;
    for (size_t i = 0; i < stand_in->count; i++, name += strlen(name) + 1) {
        struct hook *hook = driver_hook_named(name);
        if (hook && !hook->trampoline)
            hook->trampoline = trampoline_at(stand_in, i);
    }
}

void gpupool_bind(const struct stand_in *stand_in) {
    void *handle = load_for(stand_in);
    note_trampolines(stand_in);
    const char *name = stand_in->names;
    for (size_t i = 0; i < stand_in->count; i++, name += strlen(name) + 1)
        stand_in->targets[i] = target_for(stand_in, handle, name);
    if (handle)
        withdraw_missing(stand_in);
    dlerror(); /* a failed lookup is not the program's error */
}
