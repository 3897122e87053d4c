/* NVML reports the share as the card, and the tenant's processes as its only users. */
#include <stdlib.h>

#include "core/ledger.h"
#include "core/share.h"
#include "memory/account.h"
#include "nvml/device_list.h"

#define NOT_IN_A_MIG_INSTANCE 0xFFFFFFFF

static nvmlMemory_t memory_of(nvmlDevice_t device, uint64_t card_bytes) {
    struct usage usage = account_usage(card_of_nvml_device(device), card_bytes);
    return (nvmlMemory_t){
        .total = usage.total_bytes, .free = usage.free_bytes, .used = usage.total_bytes - usage.free_bytes};
}

HOOK(nvmlDeviceGetMemoryInfo, nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlReturn_t result = REAL(nvmlDeviceGetMemoryInfo)(device, memory);
    if (result == NVML_SUCCESS && !CALLED_BY_NVML())
        *memory = memory_of(device, memory->total);
    return result;
}

HOOK(nvmlDeviceGetMemoryInfo_v2, nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    nvmlReturn_t result = REAL(nvmlDeviceGetMemoryInfo_v2)(device, memory);
    if (result == NVML_SUCCESS && !CALLED_BY_NVML()) {
        nvmlMemory_t own = memory_of(device, memory->total);
        *memory = (nvmlMemory_v2_t){
            .version = memory->version, .total = own.total, .free = own.free, .used = own.used};
    }
    return result;
}

static void store_v1(void *list, unsigned index, struct holder holder) {
    ((nvmlProcessInfo_v1_t *)list)[index] = (nvmlProcessInfo_v1_t){holder.pid, holder.bytes};
}

static void store_v2(void *list, unsigned index, struct holder holder) {
    ((nvmlProcessInfo_t *)list)[index] =
        (nvmlProcessInfo_t){holder.pid, holder.bytes, NOT_IN_A_MIG_INSTANCE, NOT_IN_A_MIG_INSTANCE};
}

/* From the ledger, so that each process appears under the PID that it has inside the container. */
static nvmlReturn_t list_processes(nvmlDevice_t device, unsigned *count, void *list,
                                   void (*store)(void *, unsigned, struct holder)) {
    int card = card_of_nvml_device(device);
    if (card == NO_CARD || !count || (*count && !list))
        return NVML_ERROR_INVALID_ARGUMENT;
    struct holder *holders = ledger_open() ? malloc(MAX_PROCESSES * sizeof *holders) : NULL;
    if (!holders)
        return NVML_ERROR_MEMORY;
    account_update(card);
    unsigned room = *count;
    *count = ledger_holders(card, holders);
    for (unsigned i = 0; *count <= room && i < *count; i++)
        store(list, i, holders[i]);
    free(holders);
    return *count <= room ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

/* The real call goes first, for its errors: an uninitialised library, a lost card. */
#define HOOK_PROCESS_LIST(function, store)                                                                   \
    HOOK(function, nvmlDevice_t device, unsigned *count, void *list) {                                       \
        if (CALLED_BY_NVML())                                                                                \
            return REAL(function)(device, count, list);                                                      \
        nvmlReturn_t result = REAL(function)(device, &(unsigned){0}, NULL);                                  \
        bool healthy = result == NVML_SUCCESS || result == NVML_ERROR_INSUFFICIENT_SIZE;                     \
        return healthy ? list_processes(device, count, list, store) : result;                                \
    }

HOOK_PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses, store_v1)
HOOK_PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v2, store_v2)
HOOK_PROCESS_LIST(nvmlDeviceGetComputeRunningProcesses_v3, store_v2)
