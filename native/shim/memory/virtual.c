/* Virtual memory management, as NCCL, vLLM and PyTorch's expandable segments use it.
 *
 * The card comes from the properties, since there may be no context. The memory belongs to no context, and
 * lasts until its last handle is released and its last mapping is gone. */
#include <stdlib.h>

#include "core/cards.h"
#include "core/handle_map.h"
#include "core/process.h"
#include "elastic/turn.h"
#include "memory/account.h"

typedef CUmemGenericAllocationHandle handle_t;

struct block {
    handle_t handle;
    uint64_t bytes;
    int card;
    bool imported;
    unsigned references; /* handles and mappings */
};

/* Held across the driver's call, which may hand a freed handle or address straight to another thread. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct handle_map handles, mappings; /* each record's owner is a block */

IN_FORKED_CHILD() {
    pthread_mutex_init(&mutex, NULL);
    handles = mappings = (struct handle_map){0};
}

static struct block *block_of(handle_t handle) {
    struct record *entry = handle_map_find(&handles, handle);
    return entry ? entry->owner : NULL;
}

/* A block that is only mapped may have lost its handle's value to a newer one. */
static void unlist(handle_t handle) {
    struct record *entry = handle_map_find(&handles, handle);
    if (entry)
        handle_map_remove(&handles, entry);
}

static void list(struct block *block, handle_t handle) {
    unlist(block->handle = handle);
    handle_map_add(&handles, (struct record){.handle = handle, .owner = block});
}

static void add_block(struct block content, handle_t handle) {
    struct block *block = malloc(sizeof *block);
    if (block) {
        *block = content;
        block->references = 1;
        list(block, handle);
    }
}

static void drop_reference(struct block *block) {
    if (--block->references)
        return;
    if (block->imported) {
        account_expect_in_nvml(block->card, -(int64_t)block->bytes);
    } else {
        account_begin(block->card, 0);
        account_end(block->card, 0, -(int64_t)block->bytes);
    }
    account_suspect_growth(); /* an exported descriptor or a sparse array may keep it alive */
    if (block_of(block->handle) == block)
        unlist(block->handle);
    free(block);
}

HOOK(cuMemCreate, handle_t *handle, size_t bytes, const CUmemAllocationProp *properties,
     unsigned long long flags) {
    int card = properties ? card_of_location(properties->location) : NO_CARD;
    TAKE_TURN_IN_SCOPE();
    if (!has_turn)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (card != NO_CARD && !account_begin(card, bytes))
        return account_refuse(card);
    LOCK_SCOPE(&mutex);
    CUresult result = REAL(cuMemCreate)(handle, bytes, properties, flags);
    if (card != NO_CARD)
        account_end(card, bytes, result == CUDA_SUCCESS ? (int64_t)bytes : 0);
    if (result == CUDA_SUCCESS && card != NO_CARD)
        add_block((struct block){.bytes = bytes, .card = card}, *handle);
    else if (result == CUDA_SUCCESS)
        unlist(*handle);
    return result;
}

/* The exporter pays. The block's bytes are those that NVML adds here, at the import or when it is mapped. */
HOOK(cuMemImportFromShareableHandle, handle_t *handle, void *shareable, int type) {
    LOCK_SCOPE(&mutex);
    struct import_watch watch = account_watch_import();
    CUresult result = REAL(cuMemImportFromShareableHandle)(handle, shareable, type);
    uint64_t excused_bytes = account_excuse_import(watch);
    struct block *known = result == CUDA_SUCCESS ? block_of(*handle) : NULL;
    if (known)
        known->references++;
    if (!known && result == CUDA_SUCCESS && watch.known)
        add_block((struct block){.bytes = excused_bytes, .card = watch.card, .imported = true}, *handle);
    else if (excused_bytes)
        account_expect_in_nvml(watch.card, -(int64_t)excused_bytes);
    return result;
}

/* Mappings are keyed by their start, which is nearly always the address that is asked about. */
static struct record *mapping_overlapping(CUdeviceptr address, uint64_t bytes) {
    struct record *entry = handle_map_find(&mappings, address);
    for (size_t i = 0; !entry && i < mappings.capacity; i++) {
        struct record *other = &mappings.records[i];
        if (other->occupied && other->handle < address + bytes && address < other->handle + other->bytes)
            entry = other;
    }
    return entry;
}

HOOK(cuMemRetainAllocationHandle, handle_t *handle, void *address) {
    LOCK_SCOPE(&mutex);
    CUresult result = REAL(cuMemRetainAllocationHandle)(handle, address);
    struct record *mapping = result == CUDA_SUCCESS ? mapping_overlapping((uintptr_t)address, 1) : NULL;
    if (mapping) {
        struct block *block = mapping->owner;
        if (block_of(block->handle) == block)
            unlist(block->handle);
        list(block, *handle);
        block->references++;
    }
    return result;
}

HOOK(cuMemRelease, handle_t handle) {
    LOCK_SCOPE(&mutex);
    CUresult result = REAL(cuMemRelease)(handle);
    if (result == CUDA_SUCCESS && block_of(handle))
        drop_reference(block_of(handle));
    return result;
}

static bool is_imported_here(handle_t handle) {
    LOCK_SCOPE(&mutex);
    struct block *block = block_of(handle);
    return block && block->imported && block->card == current_place().card;
}

/* Not locked during the call: mapping a multicast object waits for its other members. */
HOOK(cuMemMap, CUdeviceptr address, size_t bytes, size_t offset, handle_t handle, unsigned long long flags) {
    struct import_watch watch = is_imported_here(handle) ? account_watch_import() : (struct import_watch){0};
    CUresult result = REAL(cuMemMap)(address, bytes, offset, handle, flags);
    uint64_t excused_bytes = account_excuse_import(watch);
    LOCK_SCOPE(&mutex);
    struct block *block = block_of(handle);
    if (!block)
        return result;
    block->bytes += excused_bytes;
    if (result == CUDA_SUCCESS &&
        handle_map_add(&mappings, (struct record){.handle = address, .bytes = bytes, .owner = block}))
        block->references++;
    return result;
}

/* One call may cover several mappings. */
HOOK(cuMemUnmap, CUdeviceptr address, size_t bytes) {
    LOCK_SCOPE(&mutex);
    CUresult result = REAL(cuMemUnmap)(address, bytes);
    CUdeviceptr end = address + bytes;
    for (struct record *entry;
         result == CUDA_SUCCESS && address < end && (entry = mapping_overlapping(address, end - address));) {
        struct record mapping = handle_map_remove(&mappings, entry);
        address += mapping.handle == address ? mapping.bytes : 0;
        drop_reference(mapping.owner);
    }
    return result;
}
