/* ECC counters and fault events. */
#include "nvml.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { RETIRED_FOR_DOUBLE_BIT_ERROR = 1, SECOND_NS = 1000000000 };
static const unsigned long long SUPPORTED_EVENTS = nvmlEventTypeSingleBitEccError |
                                                   nvmlEventTypeDoubleBitEccError | nvmlEventTypePState |
                                                   nvmlEventTypeXidCriticalError | nvmlEventTypeClock;

struct nvmlEventSet_st {
    uint64_t next_fault;
    struct {
        nvmlDevice_t device;
        uint64_t types, first_fault;
        bool loss_reported;
    } cards[MAX_CARDS];
};

/* Ampere replaced page retirement with row remapping. */
static bool remaps_rows(const struct card *card) {
    return card->spec.architecture >= NVML_DEVICE_ARCH_AMPERE;
}

API nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, int *current, int *pending) {
    FIND_CARD(current && pending);
    *current = *pending = true;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, unsigned type, unsigned counter,
                                             unsigned long long *errors) {
    FIND_CARD(errors && type <= NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter <= NVML_AGGREGATE_ECC);
    uint64_t uncorrected =
        counter == NVML_VOLATILE_ECC ? card->volatile_ecc_errors : card->aggregate_ecc_errors;
    *errors = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED ? uncorrected : 0;
    return NVML_SUCCESS;
}

QUERY_IF(!remaps_rows(card), nvmlDeviceGetRetiredPagesPendingStatus, int, card->repair_pending)

API nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t device, int cause, unsigned *count,
                                           unsigned long long *addresses) {
    FIND_CARD(count && (addresses || !*count));
    if (remaps_rows(card))
        return NVML_ERROR_NOT_SUPPORTED;
    unsigned room = *count;
    *count = cause == RETIRED_FOR_DOUBLE_BIT_ERROR ? (unsigned)card->aggregate_ecc_errors : 0;
    for (unsigned page = 0; page < min_u64(room, *count); page++)
        addresses[page] = (page + 1) * MIB;
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected,
                                           unsigned *pending, unsigned *failed) {
    FIND_CARD(corrected && uncorrected && pending && failed);
    if (!remaps_rows(card))
        return NVML_ERROR_NOT_SUPPORTED;
    *corrected = *failed = 0;
    *uncorrected = (unsigned)card->aggregate_ecc_errors;
    *pending = card->repair_pending;
    return NVML_SUCCESS;
}

QUERY(nvmlDeviceGetSupportedEventTypes, unsigned long long, SUPPORTED_EVENTS)

API nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    TRY(check_initialized());
    if (!set)
        return NVML_ERROR_INVALID_ARGUMENT;
    *set = calloc(1, sizeof **set);
    return *set ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

API nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    TRY(check_initialized());
    machine_lock();
    for (int card = 0; set && card < machine->physical_count; card++)
        machine->processes[own_process].event_sets[card] -= set->cards[card].types != 0;
    machine_unlock();
    free(set);
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    FIND_CARD(set);
    if (types & ~SUPPORTED_EVENTS)
        return NVML_ERROR_NOT_SUPPORTED;
    machine_lock();
    if (!set->cards[device->card].types && types) {
        set->cards[device->card].first_fault = machine->fault_count;
        machine->processes[own_process].event_sets[device->card]++;
    }
    set->cards[device->card].device = device;
    set->cards[device->card].types |= types;
    machine_unlock();
    return NVML_SUCCESS;
}

static bool take_event(nvmlEventSet_t set, nvmlEventData_t *event) {
    set->next_fault =
        max_u64(set->next_fault, machine->fault_count - min_u64(machine->fault_count, FAULT_HISTORY));
    while (set->next_fault < machine->fault_count) {
        uint64_t number = set->next_fault++;
        const struct fault_event *fault = &machine->faults[number % FAULT_HISTORY];
        bool of_instance = fault->gpu_instance >= 0;
        if (of_instance && !has_capability(MONITOR_MINOR))
            continue;
        if (set->cards[fault->card].types & fault->type && number >= set->cards[fault->card].first_fault) {
            *event = (nvmlEventData_t){set->cards[fault->card].device, fault->type, fault->data,
                                       of_instance ? (unsigned)fault->gpu_instance : NOT_A_MIG_INSTANCE,
                                       NOT_A_MIG_INSTANCE};
            return true;
        }
    }
    return false;
}

/* A wait fails once for each loss of a registered card. */
static bool take_loss(nvmlEventSet_t set) {
    bool news = false;
    for (int card = 0; card < machine->card_count; card++) {
        bool lost = set->cards[card].types && machine->cards[card].lost;
        news |= lost && !set->cards[card].loss_reported;
        set->cards[card].loss_reported = lost;
    }
    return news;
}

API nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms) {
    TRY(check_initialized());
    if (!set || !event)
        return NVML_ERROR_INVALID_ARGUMENT;
    uint64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + timeout_ms * 1000000ULL;
    for (;;) {
        machine_lock();
        nvmlReturn_t result = take_event(set, event) ? NVML_SUCCESS
                              : take_loss(set)       ? NVML_ERROR_GPU_IS_LOST
                                                     : NVML_ERROR_TIMEOUT;
        uint32_t signal_seen = machine->fault_signal;
        machine_unlock();
        uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
        if (result != NVML_ERROR_TIMEOUT || now_ns >= deadline_ns)
            return result;
        struct timespec left = {(deadline_ns - now_ns) / SECOND_NS, (deadline_ns - now_ns) % SECOND_NS};
        syscall(SYS_futex, &machine->fault_signal, FUTEX_WAIT, signal_seen, &left, NULL, 0);
    }
}
