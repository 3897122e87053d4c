/* cuGetProcAddress. Each answer is the address of one exported symbol, as with the real driver. */
#include "driver.h"

API CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags);
API CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                                 int *status);

/* Only addresses are taken here, so one prototype does for all. */
#define SYMBOL(symbol, version) API void symbol(void);
#include "symbols.def"
#include "thirty_two_bit.def"
#include "unsupported.def"
#undef SYMBOL

static const struct symbol {
    const char *name;
    int version;
    void *address;
} SYMBOLS[] = {
#define SYMBOL(symbol, version) {#symbol, version, (void *)symbol},
    SYMBOL(cuGetProcAddress, 11030) SYMBOL(cuGetProcAddress_v2, 12000)
#include "symbols.def"
#include "thirty_two_bit.def"
#include "unsupported.def"
};

static bool is_variant_of(const struct symbol *symbol, const char *name) {
    size_t length = strlen(name);
    return strcspn(symbol->name, "_") == length && strncmp(symbol->name, name, length) == 0;
}

static bool is_per_thread(const struct symbol *symbol) {
    return strstr(symbol->name, "_pt");
}

/* The newest variant that is no newer than `version`. */
static int find(const char *name, int version, bool per_thread, void **function) {
    int status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND, best = 0;
    for (const struct symbol *symbol = SYMBOLS; symbol < SYMBOLS + COUNT_OF(SYMBOLS); symbol++) {
        if (!is_variant_of(symbol, name) || is_per_thread(symbol) != per_thread ||
            symbol->version > release_cuda_version)
            continue;
        status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (symbol->version <= version && symbol->version > best) {
            best = symbol->version;
            *function = symbol->address;
        }
    }
    return best ? CU_GET_PROC_ADDRESS_SUCCESS : status;
}

API CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                                 int *status) {
    if (!name || !function || version > release_cuda_version ||
        flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        return CUDA_ERROR_INVALID_VALUE;
    *function = NULL;
    int found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    if (flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        found = find(name, version, true, function);
    if (found == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND)
        found = find(name, version, false, function);
    if (status)
        *status = found;
    return CUDA_SUCCESS;
}

API CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
