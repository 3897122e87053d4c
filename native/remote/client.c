/* Takes the place of the shim's core in a pod whose cards are remote: at a process's first CUDA or NVML call,
 * it points the stand-in at the engine's client library. tunnel/pod_files.py lays out what is read here.
 */
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../shim/stand_in/stand_in.h"
#include "cuda_abi.h"
#include "nvml_abi.h"

enum { LINK_WAIT_US = 10000000, LINK_POLL_US = 100000, LINE_BYTES = 512 };
enum { CUDA_DEVICE_UNAVAILABLE = 46 };

static const char *const LIBRARY_NAMES[LIBRARY_COUNT] = {"libcuda.so.1", "libnvidia-ml.so.1"};

static int cuda_unavailable(void) {
    return CUDA_DEVICE_UNAVAILABLE;
}

static int cuda_unsupported(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

static int nvml_unavailable(void) {
    return NVML_ERROR_LIBRARY_NOT_FOUND;
}

static int nvml_unsupported(void) {
    return NVML_ERROR_NOT_SUPPORTED;
}

static const char *beside(const struct stand_in *stand_in, const char *name, char path[PATH_MAX]) {
    const char *slash = strrchr(stand_in->path, '/');
    snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - stand_in->path) : 0, stand_in->path, name);
    return path;
}

static bool read_line(FILE *file, char line[LINE_BYTES]) {
    if (!fgets(line, LINE_BYTES, file))
        return false;
    line[strcspn(line, "\n")] = '\0';
    return true;
}

/* The startup probe holds back only a container's first start. The engine would go on without a server that
 * it cannot reach, and give that server's card numbers to the next. */
static bool wait_for_link(const struct stand_in *stand_in) {
    char path[PATH_MAX], state[LINE_BYTES] = "the tunnel has not started";
    for (int waited_us = 0; waited_us < LINK_WAIT_US; waited_us += LINK_POLL_US) {
        FILE *file = fopen(beside(stand_in, "../state", path), "re");
        if (file) {
            read_line(file, state);
            fclose(file);
        }
        if (!strcmp(state, "ready"))
            return true;
        usleep(LINK_POLL_US);
    }
    dprintf(2, "gpupool: the remote cards cannot be reached: %s\n", state);
    return false;
}

/* A plan lists files in the order in which to load them. The last is the engine's. */
static void *load_plan(const struct stand_in *stand_in, const char *variant, int flags) {
    char name[LINE_BYTES], path[PATH_MAX];
    snprintf(name, sizeof name, "%s.%s", LIBRARY_NAMES[stand_in->library], variant);
    FILE *plan = fopen(beside(stand_in, name, path), "re");
    if (!plan)
        return NULL;
    void *handle = NULL;
    while (read_line(plan, name) && (handle = dlopen(beside(stand_in, name, path), RTLD_NOW | flags)))
        continue;
    fclose(plan);
    return handle;
}

static void explain_failure(void) {
    const char *reason = dlerror();
    if (reason && strstr(reason, "GLIBC_"))
        dprintf(2,
                "gpupool: this image's glibc %s is too old for remote cards (%s). Use a newer base image, "
                "such as Ubuntu 22.04 or Debian 12, or local cards.\n",
                gnu_get_libc_version(), reason);
    else
        dprintf(2, "gpupool: cannot load the client library for remote cards: %s\n",
                reason ? reason : "its files are missing");
}

/* One C++ runtime in a process is safer than two, so the program's own is used if it is loaded and new
 * enough. If it is too old, it must not answer the engine's symbols. */
static void *load_engine(const struct stand_in *stand_in) {
    bool has_runtime = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    void *handle = has_runtime ? load_plan(stand_in, "joined", 0) : NULL;
    if (!handle)
        handle = load_plan(stand_in, "alone", has_runtime ? RTLD_DEEPBIND : 0);
    if (!handle)
        explain_failure();
    return handle;
}

void gpupool_bind(const struct stand_in *stand_in) {
    bool cuda = stand_in->library == LIBRARY_CUDA;
    void *engine = wait_for_link(stand_in) ? load_engine(stand_in) : NULL;
    int (*unsupported)(void) = cuda ? cuda_unsupported : nvml_unsupported;
    int (*unavailable)(void) = cuda ? cuda_unavailable : nvml_unavailable;
    const char *name = stand_in->names;
    for (size_t i = 0; i < stand_in->count; i++, name += strlen(name) + 1) {
        void *function = engine ? dlsym(engine, name) : (void *)unavailable;
        atomic_store(&stand_in->targets[i], function ? function : (void *)unsupported);
    }
    dlerror(); /* leaves the program no error that is not its own */
}
