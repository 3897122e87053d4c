#include "core/driver.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "core/driver_search.h"
#include "core/loaded_object.h"
#include "core/process.h"

struct driver_calls driver;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *_Atomic handles[LIBRARY_COUNT];
static struct hook *hooks;
static size_t hook_count;
static struct segment nvml_code, own_code;

IN_FORKED_CHILD() {
    pthread_mutex_init(&mutex, NULL);
}

void driver_add_hook(struct hook *hook) {
    hook->next = hooks;
    hooks = hook;
    hook_count++;
}

struct hook *driver_hooks(void) {
    return hooks;
}

struct hook *driver_hook_named(const char *name) {
    struct hook *hook = hooks;
    while (hook && strcmp(hook->name, name))
        hook = hook->next;
    return hook;
}

static int missing_from_cuda(void) {
    return CUDA_ERROR_NOT_FOUND;
}

static int missing_from_nvml(void) {
    return NVML_ERROR_FUNCTION_NOT_FOUND;
}

void *driver_missing_function(enum library library) {
    return library == LIBRARY_CUDA ? (void *)missing_from_cuda : (void *)missing_from_nvml;
}

static enum library library_of(const char *name) {
    return name[0] == 'n' ? LIBRARY_NVML : LIBRARY_CUDA;
}

struct lookup {
    const char *name;
    void *destination, *fallback, *address;
};

/* No lock is held across a call to the loader. A library's constructor that uses CUDA holds the loader's
 * lock, and would deadlock with another thread's first call. Racing threads find the same addresses. */
static void resolve(enum library library, void *handle) {
#define LOOKUP(name, ...) {#name, &driver.name, driver_missing_function(library), NULL},
    const struct lookup calls[] = {DRIVER_CALLS(LOOKUP)};
    size_t count = sizeof calls / sizeof *calls;
    struct lookup lookups[count + hook_count];
    memcpy(lookups, calls, sizeof calls);
    for (struct hook *hook = hooks; hook; hook = hook->next)
        lookups[count++] = (struct lookup){.name = hook->name, .destination = &hook->real};
    for (size_t i = 0; i < count; i++)
        if (library_of(lookups[i].name) == library)
            lookups[i].address = dlsym(handle, lookups[i].name) ?: lookups[i].fallback;
    struct segment theirs = segment_around(dlsym(handle, "nvmlInit_v2")), ours = segment_around(resolve);
    dlerror(); /* a failed lookup is not the program's error */

    LOCK_SCOPE(&mutex);
    if (handles[library])
        return;
    for (size_t i = 0; i < count; i++)
        if (lookups[i].address)
            memcpy(lookups[i].destination, &lookups[i].address, sizeof(void *));
    if (library == LIBRARY_NVML) {
        nvml_code = theirs;
        own_code = ours;
    }
    handles[library] = handle;
}

void *driver_load(enum library library) {
    void *handle = handles[library];
    if (!handle && (handle = open_real_library(library)))
        resolve(library, handle);
    return handle;
}

/* After a tail call inside NVML, the return address is that of the shim's own call. */
bool driver_is_nvml_caller(const void *return_address) {
    return segment_holds(nvml_code, return_address) || segment_holds(own_code, return_address);
}
