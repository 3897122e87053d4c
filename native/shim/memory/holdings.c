#include "memory/holdings.h"

#include <string.h>

#include "core/ledger.h"
#include "core/process.h"
#include "elastic/hazards.h"
#include "memory/account.h"
#include "nvml/self.h"

#define PAGE_BYTES (2 * MIB)
#define ALIGNMENT_BYTES 512

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct handle_map maps[HOLDING_KINDS];

IN_FORKED_CHILD() {
    pthread_mutex_init(&mutex, NULL);
    memset(maps, 0, sizeof maps);
}

/* Small allocations are packed into pages, and each pays its part of one. NVML shows the rest. */
uint64_t footprint_bytes(uint64_t bytes) {
    if (bytes == 0 || bytes > PAGE_BYTES)
        return round_up(bytes, PAGE_BYTES);
    return (uint32_t)PAGE_BYTES / ((uint32_t)PAGE_BYTES / (uint32_t)round_up(bytes, ALIGNMENT_BYTES));
}

static void give_back(struct record record) {
    if (record.imported)
        account_expect_in_nvml(record.card, -(int64_t)record.bytes);
    else
        ledger_adjust(record.card, -(int64_t)record.bytes);
    if (record.managed) {
        account_expect_in_nvml(record.card, (int64_t)record.bytes);
        hazard_count_managed(-1);
    }
}

/* If the host has no memory for the record, the charge stands until the process ends. */
static void remember(enum holding_kind kind, struct record record) {
    LOCK_SCOPE(&mutex);
    struct record *stale = handle_map_find(&maps[kind], record.handle);
    if (stale) /* freed in a way that the shim did not see, or imported again */
        give_back(handle_map_remove(&maps[kind], stale));
    handle_map_add(&maps[kind], record);
}

/* A context that was made through no hook is charged as implicit memory. */
static void notice_unseen_context(int card) {
    if (!self_tried_to_identify() && account_begin(card, 0)) {
        self_connect(card);
        self_identify(card);
        account_end(card, 0, 0);
        account_growth_fits(card);
    }
}

bool holding_reserve(struct change *change, enum holding_kind kind, uint64_t bytes) {
    struct place place = current_place();
    *change = (struct change){kind, {.bytes = bytes, .owner = place.context, .card = place.card}, false};
    if (!place.context)
        return true;
    notice_unseen_context(place.card);
    return change->begun = account_begin(place.card, bytes);
}

CUresult holding_created(struct change *change, CUresult result, uint64_t handle, uint64_t bytes) {
    if (!change->begun)
        return result;
    if (result == CUDA_SUCCESS && change->record.managed) {
        account_expect_in_nvml(change->record.card, -(int64_t)bytes);
        hazard_count_managed(1);
    }
    account_end(change->record.card, change->record.bytes, result == CUDA_SUCCESS ? (int64_t)bytes : 0);
    change->record.handle = handle;
    change->record.bytes = bytes;
    if (result == CUDA_SUCCESS)
        remember(change->kind, change->record);
    if (bytes % PAGE_BYTES)
        account_suspect_growth();
    return result;
}

struct change holding_take(enum holding_kind kind, uint64_t handle) {
    LOCK_SCOPE(&mutex);
    struct record *entry = handle_map_find(&maps[kind], handle);
    if (!entry)
        return (struct change){.begun = false};
    bool begun = account_begin(entry->card, 0);
    return (struct change){kind, handle_map_remove(&maps[kind], entry), begun};
}

CUresult holding_destroyed(struct change *change, CUresult result) {
    if (!change->begun)
        return result;
    if (result == CUDA_SUCCESS)
        give_back(change->record);
    else
        remember(change->kind, change->record);
    account_end(change->record.card, 0, 0);
    if (change->record.bytes % PAGE_BYTES)
        account_suspect_growth();
    return result;
}

void holding_imported(uint64_t pointer, uint64_t excused_bytes) {
    struct place place = current_place();
    remember(HOLDING_POINTER, (struct record){.handle = pointer,
                                              .bytes = excused_bytes,
                                              .owner = place.context,
                                              .card = place.card,
                                              .imported = true});
}

void holdings_drop(int card, CUcontext context) {
    LOCK_SCOPE(&mutex);
    for (struct handle_map *map = maps; map < maps + HOLDING_KINDS; map++) {
        for (size_t i = 0; i < map->capacity;) {
            struct record *entry = &map->records[i];
            if (entry->occupied && entry->card == card && (!context || entry->owner == context))
                give_back(handle_map_remove(map, entry)); /* another entry may have moved here */
            else
                i++;
        }
    }
}
