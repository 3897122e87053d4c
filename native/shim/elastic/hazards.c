#include "elastic/hazards.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/driver.h"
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

/* This call answers for any address, so an error leaves a doubt. */
static enum hazard hazard_at(CUdeviceptr address) {
    int attribute = CU_POINTER_ATTRIBUTE_IS_MANAGED, is_managed = 0;
    if (driver.cuPointerGetAttributes(1, &attribute, (void *[]){&is_managed}, address) != CUDA_SUCCESS)
        return HAZARD_DRIVER;
    return is_managed ? HAZARD_MANAGED : HAZARD_NONE;
}

/* The host sees managed memory at the same address, and NVIDIA's kernel module maps it only as shared.
 * So this needs no look into a module's image, which is usually compressed. */
static enum hazard search_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return HAZARD_DRIVER;
    enum hazard found = HAZARD_NONE;
    char *line = NULL;
    for (size_t room = 0; found == HAZARD_NONE && getline(&line, &room, maps) > 0;)
        if (strstr(line, " rw-s "))
            found = hazard_at(strtoull(line, NULL, 16));
    free(line);
    fclose(maps);
    return found;
}

enum hazard hazard_after_search(void) {
    if (hazard_now() == HAZARD_NONE)
        hazard_note(search_mappings());
    return hazard_now();
}

const char *hazard_name(enum hazard hazard) {
    static const char *const NAMES[] = {"", "managed", "shared", "ungated", "driver", "lost"};
    return NAMES[hazard];
}
