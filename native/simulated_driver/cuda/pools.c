/* Stream-ordered allocation. The card is charged for what a pool has reserved, not for what it has handed
 * out. */
#include "graphs.h"
#include "memory.h"

struct CUmemPoolHandle_st {
    struct object object;
    int device, handle_types;
    bool is_destroyed, is_imported; /* a destroyed pool lasts until its last allocation is freed */
    int reuse_policies[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD];
    uint64_t threshold_bytes, most_bytes;
    struct usage usage;
    struct heap heap;
    CUmemoryPool next;
};

static CUmemoryPool pools;

#define REQUIRE_POOL(pool) REQUIRE(is_a(pool, KIND_POOL) && !(pool)->is_destroyed)

CUresult location_device(CUmemLocation location, int *device) {
    REQUIRE(location.type >= CU_MEM_LOCATION_TYPE_DEVICE &&
            location.type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT);
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        REQUIRE_DEVICE(location.id);
    *device = location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : HOST;
    return CUDA_SUCCESS;
}

void usage_note_peaks(struct usage *usage) {
    usage->most_used_bytes = max_u64(usage->most_used_bytes, usage->used_bytes);
    usage->most_reserved_bytes = max_u64(usage->most_reserved_bytes, usage->reserved_bytes);
}

static CUmemoryPool pool_new(int device) {
    CUmemoryPool pool = NEW_OBJECT(struct CUmemPoolHandle_st, KIND_POOL, NULL, NULL);
    pool->device = device;
    pool->most_bytes = MAX_ALLOCATION_BYTES;
    for (size_t policy = 0; policy < COUNT_OF(pool->reuse_policies); policy++)
        pool->reuse_policies[policy] = true;
    pool->next = pools;
    return pools = pool;
}

CUmemoryPool imported_pool_new(void) {
    CUmemoryPool pool = pool_new(HOST);
    pool->is_imported = true;
    return pool;
}

bool is_exportable_pool(CUmemoryPool pool) {
    return is_a(pool, KIND_POOL) && pool->handle_types;
}

static void trim(CUmemoryPool pool, uint64_t keep_bytes) {
    for (uint64_t bytes = 1; bytes && pool->usage.reserved_bytes > keep_bytes;) {
        bytes = heap_shrink(&pool->heap, POOL_STEP_BYTES, pool->usage.reserved_bytes - keep_bytes);
        pool->usage.reserved_bytes -= bytes;
        refund(pool->device, bytes);
    }
}

/* Down to each pool's threshold after a wait; all the way when memory is short. */
void pools_trim(int device, bool to_threshold) {
    for (CUmemoryPool pool = pools; pool; pool = pool->next)
        if (pool->device == device)
            trim(pool, to_threshold ? pool->threshold_bytes : 0);
}

static void end_if_unused(CUmemoryPool pool) {
    if (!pool->is_destroyed || pool->usage.used_bytes)
        return;
    trim(pool, 0);
    CUmemoryPool *link = &pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    object_free(pool);
}

/* A real pool remaps the pages that it has free, so it grows by no more than it lacks. */
static CUresult grow(CUmemoryPool pool, uint64_t bytes) {
    uint64_t reserved_bytes = pool->usage.reserved_bytes;
    trim(pool, reserved_bytes - min_u64(reserved_bytes, bytes));
    REQUIRE_OR(pool->usage.reserved_bytes + bytes <= pool->most_bytes, CUDA_ERROR_OUT_OF_MEMORY);
    TRY(charge(pool->device, bytes));
    if (!heap_grow(&pool->heap, bytes)) {
        refund(pool->device, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pool->usage.reserved_bytes += bytes;
    return CUDA_SUCCESS;
}

static void release_pooled(struct allocation *allocation) {
    CUmemoryPool pool = allocation->owner;
    pool->usage.used_bytes -= allocation->bytes;
    heap_give(&pool->heap, allocation->span);
    end_if_unused(pool);
}

static CUresult allocate_from(CUmemoryPool pool, size_t bytes, CUdeviceptr *pointer) {
    struct span *span = heap_take(&pool->heap, round_up(bytes, ALIGNMENT_BYTES));
    if (!span) {
        TRY(grow(pool, round_up(bytes, POOL_STEP_BYTES)));
        span = heap_take(&pool->heap, round_up(bytes, ALIGNMENT_BYTES));
    }
    struct allocation *allocation =
        allocation_new(NULL, ORIGIN_POOL, span->address, memory_new(pool->device, bytes, 0));
    allocation->span = span;
    allocation->owner = pool;
    allocation->release = release_pooled;
    pool->usage.used_bytes += bytes;
    usage_note_peaks(&pool->usage);
    *pointer = allocation->address;
    return CUDA_SUCCESS;
}

static CUresult get_pool(CUmemoryPool *pool, CUdevice ordinal, bool current) {
    REQUIRE_DEVICE(ordinal);
    REQUIRE(pool);
    struct device *device = &devices[ordinal];
    if (!device->default_pool)
        device->default_pool = pool_new(ordinal);
    *pool = current && device->current_pool ? device->current_pool : device->default_pool;
    return CUDA_SUCCESS;
}

/* No pool means the current one of the stream's device. */
static CUresult allocate_in_stream(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool, CUstream stream) {
    TRY(resolve_stream(&stream));
    if (!pool)
        TRY(get_pool(&pool, stream->object.context->device, true));
    REQUIRE_POOL(pool);
    REQUIRE(pointer && !pool->is_imported);
    REQUIRE_OR(bytes <= MAX_ALLOCATION_BYTES, CUDA_ERROR_OUT_OF_MEMORY);
    *pointer = 0;
    if (!bytes)
        return CUDA_SUCCESS;
    if (!stream->capture)
        return allocate_from(pool, bytes, pointer);
    struct operation operation;
    TRY(plan_graph_allocation(pool->device, bytes, &operation));
    *pointer = operation.memory.address;
    return submit(stream, &operation);
}

static CUresult free_in_stream(CUdeviceptr pointer, CUstream stream) {
    TRY(resolve_stream(&stream));
    if (!pointer)
        return CUDA_SUCCESS;
    struct allocation *allocation = allocation_starting_at(pointer);
    if (stream->capture) {
        REQUIRE(!allocation || allocation->origin == ORIGIN_GRAPH);
        return submit(
            stream, &(struct operation){.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .memory = {.address = pointer}});
    }
    REQUIRE(allocation && allocation->origin <= ORIGIN_IMPORTED_POOL);
    object_free(allocation);
    return CUDA_SUCCESS;
}

STREAM_ENTRY(cuMemAllocAsync, (CUdeviceptr * pointer, size_t bytes, CUstream stream),
             allocate_in_stream(pointer, bytes, NULL, stream))
STREAM_ENTRY(cuMemAllocFromPoolAsync,
             (CUdeviceptr * pointer, size_t bytes, CUmemoryPool pool, CUstream stream),
             pool ? allocate_in_stream(pointer, bytes, pool, stream) : CUDA_ERROR_INVALID_VALUE)
STREAM_ENTRY(cuMemFreeAsync, (CUdeviceptr pointer, CUstream stream), free_in_stream(pointer, stream))
ENTRY(cuDeviceGetDefaultMemPool, (CUmemoryPool * pool, CUdevice device), get_pool(pool, device, false))
ENTRY(cuDeviceGetMemPool, (CUmemoryPool * pool, CUdevice device), get_pool(pool, device, true))

API CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
    ENTER();
    REQUIRE_DEVICE(device);
    REQUIRE_POOL(pool);
    REQUIRE(pool->device == device);
    devices[device].current_pool = pool;
    return CUDA_SUCCESS;
}

API CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    ENTER();
    int device;
    REQUIRE(pool && properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE_OR(!(properties->handleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
               CUDA_ERROR_NOT_SUPPORTED);
    TRY(location_device(properties->location, &device));
    *pool = pool_new(device);
    (*pool)->handle_types = properties->handleTypes;
    if (properties->maxSize)
        (*pool)->most_bytes = round_up(min_u64(properties->maxSize, MAX_ALLOCATION_BYTES), POOL_STEP_BYTES);
    return CUDA_SUCCESS;
}

API CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    ENTER();
    REQUIRE_POOL(pool);
    if (pool->device != HOST) {
        REQUIRE(pool != devices[pool->device].default_pool);
        if (pool == devices[pool->device].current_pool)
            devices[pool->device].current_pool = NULL;
    }
    pool->is_destroyed = true;
    end_if_unused(pool);
    return CUDA_SUCCESS;
}

API CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep_bytes) {
    ENTER();
    REQUIRE_POOL(pool);
    trim(pool, keep_bytes);
    return CUDA_SUCCESS;
}

/* Where an attribute is kept. The reuse policies are ints, and the rest have 64 bits. */
static CUresult find_attribute(CUmemoryPool pool, int attribute, const void *value, void **field,
                               size_t *bytes) {
    REQUIRE_POOL(pool);
    REQUIRE(value && attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
            attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    struct usage *usage = &pool->usage;
    uint64_t *sizes[] = {&pool->threshold_bytes, &usage->reserved_bytes, &usage->most_reserved_bytes,
                         &usage->used_bytes, &usage->most_used_bytes};
    bool is_policy = attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    *field = is_policy ? (void *)&pool->reuse_policies[attribute]
                       : sizes[attribute - CU_MEMPOOL_ATTR_RELEASE_THRESHOLD];
    *bytes = is_policy ? sizeof(int) : sizeof(uint64_t);
    return CUDA_SUCCESS;
}

API CUresult cuMemPoolGetAttribute(CUmemoryPool pool, int attribute, void *value) {
    ENTER();
    void *field;
    size_t bytes;
    TRY(find_attribute(pool, attribute, value, &field, &bytes));
    memcpy(value, field, bytes);
    return CUDA_SUCCESS;
}

API CUresult cuMemPoolSetAttribute(CUmemoryPool pool, int attribute, const void *value) {
    ENTER();
    void *field;
    size_t bytes;
    TRY(find_attribute(pool, attribute, value, &field, &bytes));
    bool is_peak =
        attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH;
    REQUIRE(attribute <= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD || (is_peak && *(const uint64_t *)value == 0));
    memcpy(field, value, bytes);
    usage_note_peaks(&pool->usage);
    return CUDA_SUCCESS;
}
