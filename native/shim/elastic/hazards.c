#include "elastic/hazards.h"

#include <string.h>

#include "core/process.h"
#include "core/units.h"

static const struct {
    const char *prefix;
    enum hazard hazard;
} CALLS[] = {
    {"cuLibraryGetManaged", HAZARD_MANAGED},
    {"cuIpc", HAZARD_SHARED},
    {"cuMemExport", HAZARD_SHARED},
    {"cuMemImport", HAZARD_SHARED},
    {"cuMemPoolExport", HAZARD_SHARED},
    {"cuMemPoolImport", HAZARD_SHARED},
    {"cuMemGetHandleForAddressRange", HAZARD_SHARED},
    {"cuImportExternal", HAZARD_SHARED},
    {"cuMulticastCreate", HAZARD_SHARED},
    {"cuMulticastAddDevice", HAZARD_SHARED},
    {"cuLogicalEndpointExport", HAZARD_SHARED},
    {"cuLogicalEndpointImport", HAZARD_SHARED},
    {"cuGraphics", HAZARD_SHARED},
    {"cuGLRegister", HAZARD_SHARED},
    {"cuEGLStream", HAZARD_SHARED},
};

static _Atomic enum hazard lasting;
static _Atomic int managed_allocations;

IN_FORKED_CHILD() {
    managed_allocations = 0;
}

enum hazard hazard_of_call(const char *name) {
    for (size_t i = 0; i < COUNT_OF(CALLS); i++)
        if (!strncmp(name, CALLS[i].prefix, strlen(CALLS[i].prefix)))
            return CALLS[i].hazard;
    return HAZARD_NONE;
}

void hazard_note(enum hazard hazard) {
    if (hazard != HAZARD_NONE)
        lasting = hazard;
}

void hazard_count_managed(int change) {
    managed_allocations += change;
}

enum hazard hazard_now(void) {
    enum hazard hazard = lasting;
    return hazard == HAZARD_NONE && managed_allocations ? HAZARD_MANAGED : hazard;
}

const char *hazard_name(enum hazard hazard) {
    static const char *const NAMES[] = {"", "managed", "shared", "ungated", "driver", "lost"};
    return NAMES[hazard];
}
