#include "core/driver_search.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/share.h"

#define CUDA_PREFIX "libcuda.so."
#define CACHE_MAGIC "glibc-ld.so.cache1.1"

/* /etc/ld.so.cache, as ldconfig writes it. Names are offsets from the header. */
struct cache_header {
    char magic[sizeof CACHE_MAGIC - 1];
    uint32_t entry_count, unused[6];
};
struct cache_entry {
    uint32_t flags, soname, path, unused[3];
};
#ifdef __x86_64__
enum { CACHE_FLAGS_OF_THIS_ARCHITECTURE = 0x0303 };
#else
enum { CACHE_FLAGS_OF_THIS_ARCHITECTURE = 0x0a03 };
#endif

/* The version in a driver's file name. NULL for a stand-in, or the toolkit's link-time stub. */
static const char *version_in(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    if (strncmp(name, CUDA_PREFIX, strlen(CUDA_PREFIX)))
        return NULL;
    const char *version = name + strlen(CUDA_PREFIX);
    return strchr(version, '.') ? version : NULL;
}

static bool resolve_driver(const char *link, char *path) {
    return realpath(link, path) && version_in(path);
}

static bool find_on_library_path(char *path) {
    const char *folders = secure_getenv("LD_LIBRARY_PATH");
    while (folders && *folders) {
        char link[PATH_MAX];
        int length = (int)strcspn(folders, ":;");
        snprintf(link, sizeof link, "%.*s/" CUDA_PREFIX "1", length, folders);
        if (length && resolve_driver(link, path))
            return true;
        folders += length + (folders[length] != '\0');
    }
    return false;
}

static bool find_in_cache_bytes(const char *bytes, size_t size, char *path) {
    const char *start = memmem(bytes, size, CACHE_MAGIC, strlen(CACHE_MAGIC)); /* may follow an older table */
    struct cache_header header;
    if (!start || (size -= (size_t)(start - bytes)) < sizeof header)
        return false;
    memcpy(&header, start, sizeof header);
    for (size_t i = 0; i < header.entry_count && i < (size - sizeof header) / sizeof(struct cache_entry);
         i++) {
        struct cache_entry entry;
        memcpy(&entry, start + sizeof header + i * sizeof entry, sizeof entry);
        if (entry.flags == CACHE_FLAGS_OF_THIS_ARCHITECTURE && entry.soname < size && entry.path < size &&
            !strcmp(start + entry.soname, CUDA_PREFIX "1") && resolve_driver(start + entry.path, path))
            return true;
    }
    return false;
}

static bool find_in_cache(char *path) {
    int file = open("/etc/ld.so.cache", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    struct stat status;
    char *bytes = fstat(file, &status) ? NULL : calloc(1, (size_t)status.st_size + 1); /* ends any string */
    ssize_t size = bytes ? read(file, bytes, (size_t)status.st_size) : -1;
    bool found = size > 0 && find_in_cache_bytes(bytes, (size_t)size, path);
    free(bytes);
    close(file);
    return found;
}

/* An image may bring NVIDIA's forward-compatibility libcuda. It is used if the loader would have chosen
 * it, unless it is older than the node's driver, with which it could not work. */
static void *open_newer_libcuda(void) {
    char path[PATH_MAX];
    if (!find_on_library_path(path) && !find_in_cache(path))
        return NULL;
    return strverscmp(version_in(path), share.first.driver_version) > 0 ? dlopen(path, RTLD_NOW) : NULL;
}

static void *open_in_driver_dirs(const char *name, const char *suffix) {
    for (int i = 0; i < share.first.driver_dir_count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s.so.%s", share.first.driver_dirs[i], name, suffix);
        void *handle = dlopen(path, RTLD_NOW);
        if (handle && !dlsym(handle, "gpupool_stand_in"))
            return handle;
    }
    return NULL;
}

void *open_real_library(enum library library) {
    const char *name = library == LIBRARY_CUDA ? "libcuda" : "libnvidia-ml";
    void *handle = library == LIBRARY_CUDA ? open_newer_libcuda() : NULL;
    if (!handle)
        handle = open_in_driver_dirs(name, share.first.driver_version);
    if (!handle) /* the node's driver was upgraded after the limits were written */
        handle = open_in_driver_dirs(name, "1");
    return handle;
}
