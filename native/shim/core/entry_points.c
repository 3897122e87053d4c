/* cuGetProcAddress, through which the CUDA runtime finds every call.
 *
 * The driver picks the variant for a name, version and flag. Its answer is always one of its exports, so
 * the shim swaps by address and needs no table of versions. Other answers go back untouched, except
 * that an elastic process gets them behind its gate. */
#include <string.h>

#include "core/driver.h"
#include "core/process.h"
#include "elastic/gate.h"

static bool is_variant_of(const char *variant, const char *name) {
    size_t length = strlen(name);
    return !strncmp(variant, name, length) && (variant[length] == '\0' || variant[length] == '_');
}

static CUresult swap_for_hook(CUresult result, const char *name, void **function) {
    if (result != CUDA_SUCCESS || !name || !function || !*function)
        return result;
    bool hooked_by_name = false;
    for (const struct hook *hook = driver_hooks(); hook; hook = hook->next) {
        if (hook->real == *function) {
            *function = hook->trampoline;
            return result;
        }
        hooked_by_name |= is_variant_of(hook->name, name);
    }
    if (hooked_by_name)
        COMPLAIN_ONCE(
            "this driver has a variant of %s that the shim does not know and cannot limit. Upgrade gpupool.",
            name);
    *function = gate_in_front_of(*function, name);
    return result;
}

HOOK(cuGetProcAddress, const char *name, void **function, int version, cuuint64_t flags) {
    return swap_for_hook(REAL(cuGetProcAddress)(name, function, version, flags), name, function);
}

HOOK(cuGetProcAddress_v2, const char *name, void **function, int version, cuuint64_t flags, int *status) {
    return swap_for_hook(REAL(cuGetProcAddress_v2)(name, function, version, flags, status), name, function);
}
