#include "nvml/self.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/ledger.h"
#include "core/process.h"
#include "core/share.h"

#define PROBE_STEP_BYTES (2 * MIB) /* the driver's page */
#define SMALLEST_CONTEXT_BYTES (64 * MIB)

enum { MAX_ATTEMPTS = 4, MIN_ROUNDS = 2, MAX_ROUNDS = 12, SPARE_ENTRIES = 64 };
enum { FIRST_DRIVER_WITH_OWN_PIDS = 535 };

struct process_list {
    nvmlProcessInfo_t *entries;
    unsigned count;
};

static nvmlDevice_t _Atomic devices[MAX_CARDS];
static _Atomic unsigned nvml_pid, attempts;

IN_FORKED_CHILD() {
    nvml_pid = attempts = 0;
    for (int card = 0; card < MAX_CARDS; card++)
        devices[card] = NULL;
}

/* NVML counts its users, so the program's own nvmlShutdown leaves ours standing. */
static void open_device(int card) {
    nvmlDevice_t device;
    if (driver.nvmlInit_v2() == NVML_SUCCESS &&
        driver.nvmlDeviceGetHandleByUUID(share.first.cards[card].uuid, &device) == NVML_SUCCESS)
        devices[card] = device;
}

void self_connect(int card) {
    if (!devices[card] && driver_load(LIBRARY_NVML))
        open_device(card);
}

nvmlDevice_t self_device(int card) {
    return devices[card];
}

/* `entries` is NULL if NVML cannot say. */
static struct process_list list_processes(int card) {
    nvmlDevice_t device = self_device(card);
    struct process_list list = {0};
    nvmlReturn_t result = NVML_ERROR_INSUFFICIENT_SIZE;
    for (int tries = 0; device && result == NVML_ERROR_INSUFFICIENT_SIZE && tries < 4; tries++) {
        list.count = 2 * list.count + SPARE_ENTRIES;
        if (!(list.entries = calloc(list.count, sizeof *list.entries)))
            break;
        result = driver.nvmlDeviceGetComputeRunningProcesses_v3(device, &list.count, list.entries);
        if (result == NVML_SUCCESS)
            return list;
        free(list.entries);
    }
    if (result == NVML_ERROR_UNINITIALIZED) /* the program shut NVML down once too often */
        open_device(card);
    return (struct process_list){0};
}

static uint64_t bytes_of(struct process_list list, unsigned pid) {
    for (unsigned i = 0; i < list.count; i++)
        if (list.entries[i].pid == pid)
            return list.entries[i].usedGpuMemory;
    return 0;
}

/* Keeps the candidates whose figure falls by just what this process frees. The allocation itself is not
 * compared, since it may add page tables too. */
static void narrow(int card, struct process_list *candidates, uint64_t bytes) {
    CUdeviceptr probe;
    if (driver.cuMemAlloc_v2(&probe, bytes) != CUDA_SUCCESS) {
        candidates->count = 0;
        return;
    }
    struct process_list holding = list_processes(card);
    driver.cuMemFree_v2(probe);
    struct process_list freed = list_processes(card);
    unsigned kept = 0;
    for (unsigned i = 0; i < candidates->count; i++) {
        unsigned pid = candidates->entries[i].pid;
        if (bytes_of(holding, pid) == bytes_of(freed, pid) + bytes)
            candidates->entries[kept++] = candidates->entries[i];
    }
    candidates->count = kept;
    free(holding.entries);
    free(freed.entries);
}

/* For a driver whose figures do not follow the probes, as when it keeps freed pages. */
static unsigned own_pid_if_listed(int card) {
    struct process_list list = list_processes(card);
    bool listed = bytes_of(list, (unsigned)getpid()) > 0;
    free(list.entries);
    return listed && atoi(share.first.driver_version) >= FIRST_DRIVER_WITH_OWN_PIDS ? (unsigned)getpid() : 0;
}

static unsigned find_own_entry(int card) {
    unsigned seed = (unsigned)now_ns() ^ (unsigned)getpid();
    struct process_list candidates = list_processes(card);
    for (int round = 0; round < MAX_ROUNDS && candidates.count > (round < MIN_ROUNDS ? 0 : 1); round++)
        narrow(card, &candidates, PROBE_STEP_BYTES * (1 + rand_r(&seed) % (PROBE_BYTES / PROBE_STEP_BYTES)));
    unsigned pid = candidates.count == 1 ? candidates.entries[0].pid : 0;
    free(candidates.entries);
    return pid ?: own_pid_if_listed(card);
}

void self_identify(int card) {
    IGNORE_CAPTURES_IN_SCOPE();
    while (!nvml_pid && attempts++ < MAX_ATTEMPTS) {
        unsigned pid = find_own_entry(card);
        if (pid) {
            ledger_set_nvml_pid(pid);
            nvml_pid = pid;
        }
    }
}

bool self_tried_to_identify(void) {
    return attempts > 0;
}

unsigned self_nvml_pid(void) {
    return nvml_pid;
}

enum company self_company(int card) {
    struct process_list list = list_processes(card);
    uint64_t listed_bytes = 0;
    for (unsigned i = 0; i < list.count; i++)
        listed_bytes += MIN(list.entries[i].usedGpuMemory, TOO_MANY_BYTES / MAX_PROCESSES);
    free(list.entries);
    nvmlMemory_v2_t memory = {.version = NVML_VERSION_OF(nvmlMemory_v2_t, 2)};
    bool known = list.count && driver.nvmlDeviceGetMemoryInfo_v2(self_device(card), &memory) == NVML_SUCCESS;
    if (known && memory.used > listed_bytes + SMALLEST_CONTEXT_BYTES)
        return COMPANY_UNLISTED;
    return list.count > 1 ? COMPANY_LISTED : known ? COMPANY_NONE : COMPANY_UNKNOWN;
}

bool self_used_bytes(int card, uint64_t *bytes) {
    struct process_list list = nvml_pid ? list_processes(card) : (struct process_list){0};
    *bytes = bytes_of(list, nvml_pid);
    bool known = list.entries && *bytes < TOO_MANY_BYTES; /* all ones means "not available" */
    free(list.entries);
    return known;
}
