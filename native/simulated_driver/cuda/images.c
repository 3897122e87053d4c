/* Finds and parses the PTX in what a program loads. */
#include "modules.h"

#include <stdio.h>

enum { NEWEST_PTX_VERSION = 92, FATBIN_KIND_PTX = 1, FATBIN_COMPRESSED = 0xF000 };

struct fatbin_wrapper {
    uint32_t magic, version;
    const char *fatbin;
};

struct fatbin_header {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t entries_bytes;
};

struct fatbin_entry {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t payload_bytes;
    uint32_t other_fields[6];
    uint64_t flags;
};

/* To the program's error log if it gave one. Otherwise to stderr, since the result alone would mislead. */
CUresult refuse_image(struct jit_options options, CUresult result, const char *reason) {
    char *log = NULL;
    size_t log_bytes = 0;
    for (unsigned index = 0; options.names && options.values && index < options.count; index++) {
        if (options.names[index] == CU_JIT_ERROR_LOG_BUFFER)
            log = options.values[index];
        if (options.names[index] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            log_bytes = (unsigned)(uintptr_t)options.values[index];
    }
    if (log && log_bytes)
        snprintf(log, log_bytes, "simulated driver: %s", reason);
    else
        fprintf(stderr, "simulated driver: %s\n", reason);
    return result;
}

static char *copy_fatbin_ptx(const char *fatbin) {
    struct fatbin_header header;
    struct fatbin_entry entry;
    memcpy(&header, fatbin, sizeof header);
    const char *entries = fatbin + header.header_bytes;
    for (uint64_t at = 0; at + sizeof entry <= header.entries_bytes;
         at += entry.header_bytes + entry.payload_bytes) {
        memcpy(&entry, entries + at, sizeof entry);
        uint64_t left = header.entries_bytes - at;
        if (entry.header_bytes < sizeof entry || entry.header_bytes > left ||
            entry.payload_bytes > left - entry.header_bytes)
            break;
        if (entry.kind == FATBIN_KIND_PTX && !(entry.flags & FATBIN_COMPRESSED))
            return strndup(entries + at + entry.header_bytes, entry.payload_bytes);
    }
    return NULL;
}

static bool starts_with(const char *image, const char *magic) {
    return strncmp(image, magic, strlen(magic)) == 0;
}

/* NULL if the image holds none. */
char *copy_ptx(const char *image) {
    if (starts_with(image, "\xb1\x43\x62\x46"))
        image = ((const struct fatbin_wrapper *)(const void *)image)->fatbin;
    if (starts_with(image, "\x50\xed\x55\xba"))
        return copy_fatbin_ptx(image);
    return starts_with(image, "\177ELF") ? NULL : strdup(image);
}

CUresult read_image(const void *image, struct jit_options options, struct ptx_program **program) {
    REQUIRE(image);
    char error[PTX_ERROR_BYTES], reason[PTX_ERROR_BYTES + 32], *text = copy_ptx(image);
    if (!text)
        return refuse_image(options, CUDA_ERROR_NO_BINARY_FOR_GPU,
                            "the image holds no uncompressed PTX, and machine code cannot be run. Build with "
                            "`nvcc -ptx` or `nvcc -fatbin --no-compress`.");
    *program = ptx_parse(text, error);
    free(text);
    if (!*program) {
        snprintf(reason, sizeof reason, "cannot load PTX: %s", error);
        return refuse_image(options, CUDA_ERROR_INVALID_PTX, reason);
    }
    if ((*program)->version <= NEWEST_PTX_VERSION)
        return CUDA_SUCCESS;
    ptx_free(*program);
    return refuse_image(options, CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
                        "the PTX is newer than version 9.2. Build it with CUDA 13.2 or older.");
}

/* Frees an image that points beyond its own bytes. At least a header's worth of zeros follows them. */
static CUresult keep_if_whole(char *image, size_t bytes) {
    struct fatbin_header header;
    memcpy(&header, image, sizeof header);
    bool is_cut_short = starts_with(image, "\x50\xed\x55\xba") &&
                        header.entries_bytes > bytes - min_u64(bytes, header.header_bytes);
    if (!is_cut_short && !starts_with(image, "\xb1\x43\x62\x46"))
        return CUDA_SUCCESS;
    free(image);
    return CUDA_ERROR_INVALID_IMAGE;
}

/* A copy that ends in zeros, which the data need not. The caller frees it. */
CUresult read_image_bytes(const void *data, size_t bytes, char **image) {
    REQUIRE(data && bytes && bytes <= MAX_ALLOCATION_BYTES);
    REQUIRE_OR(*image = calloc(1, bytes + sizeof(struct fatbin_header)), CUDA_ERROR_OUT_OF_MEMORY);
    return keep_if_whole(memcpy(*image, data, bytes), bytes);
}

/* The caller frees the image. */
CUresult read_image_file(const char *path, char **image) {
    REQUIRE(path);
    FILE *file = fopen(path, "rbe");
    REQUIRE_OR(file, CUDA_ERROR_FILE_NOT_FOUND);
    size_t bytes = 0, got;
    *image = NULL;
    do {
        *image = host_resize(*image, bytes + MIB);
        memset(*image + bytes, 0, MIB);
        bytes += got = fread(*image + bytes, 1, MIB, file);
    } while (got);
    fclose(file);
    return keep_if_whole(*image, bytes);
}
