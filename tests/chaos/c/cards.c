/* For each line of input, prints one of JSON: the node's cards and their processes, as the driver has them.
 * A card that does not answer is left out. */
#include <stdio.h>

#include "nvml_abi.h"

enum { MOST_PROCESSES = 1024, MIB_SHIFT = 20 };

int nvmlInit_v2(void);
int nvmlDeviceGetCount_v2(unsigned *);
int nvmlDeviceGetHandleByIndex_v2(unsigned, void **);
int nvmlDeviceGetUUID(void *, char *, unsigned);
int nvmlDeviceGetMinorNumber(void *, unsigned *);
int nvmlDeviceGetMigMode(void *, unsigned *, unsigned *);
int nvmlDeviceGetMemoryInfo_v2(void *, nvmlMemory_v2_t *);
int nvmlDeviceGetComputeRunningProcesses_v3(void *, unsigned *, nvmlProcessInfo_t *);

static int print_card(unsigned index, const char *separator) {
    static nvmlProcessInfo_t processes[MOST_PROCESSES];
    nvmlMemory_v2_t memory = {.version = NVML_VERSION_OF(nvmlMemory_v2_t, 2)};
    unsigned minor, mig, pending, count = MOST_PROCESSES;
    char uuid[96];
    void *card;
    if (nvmlDeviceGetHandleByIndex_v2(index, &card) || nvmlDeviceGetUUID(card, uuid, sizeof uuid) ||
        nvmlDeviceGetMinorNumber(card, &minor) || nvmlDeviceGetMemoryInfo_v2(card, &memory) ||
        nvmlDeviceGetComputeRunningProcesses_v3(card, &count, processes))
        return 0;
    printf("%s{\"index\": %u, \"uuid\": \"%s\", \"minor\": %u, \"usable_mib\": %llu, \"used_mib\": %llu, "
           "\"has_instances\": %s, \"processes\": {",
           separator, index, uuid, minor, (memory.total - memory.reserved) >> MIB_SHIFT,
           memory.used >> MIB_SHIFT, !nvmlDeviceGetMigMode(card, &mig, &pending) && mig ? "true" : "false");
    for (unsigned each = 0; each < count; each++)
        printf("%s\"%u\": %llu", each ? ", " : "", processes[each].pid,
               processes[each].usedGpuMemory >> MIB_SHIFT);
    printf("}}");
    return 1;
}

int main(void) {
    unsigned count;
    if (nvmlInit_v2() || nvmlDeviceGetCount_v2(&count))
        return 1;
    for (char line[8]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        printf("[");
        for (unsigned index = 0, printed = 0; index < count; index++)
            printed += print_card(index, printed ? ", " : "");
        printf("]\n");
    }
    return 0;
}
