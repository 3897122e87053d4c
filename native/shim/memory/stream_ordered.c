/* The stream-ordered allocator. An allocation made during a capture belongs to the graph (graphs.c). */
#include "elastic/hazards.h"
#include "memory/account.h"
#include "memory/holdings.h"
#include "memory/pools.h"

static CUresult note_pool(CUresult result, const CUmemoryPool *pool, const CUmemLocation *location) {
    if (result == CUDA_SUCCESS && location->type == CU_MEM_LOCATION_TYPE_DEVICE)
        pool_add((struct pool_id){*pool, location->id});
    return result;
}

HOOK(cuMemPoolCreate, CUmemoryPool *pool, const CUmemPoolProps *properties) {
    if (properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED)
        hazard_note(HAZARD_MANAGED);
    return note_pool(REAL(cuMemPoolCreate)(pool, properties), pool,
                     properties ? &properties->location : NULL);
}

#define HOOK_DEVICE_POOL(function)                                                                           \
    HOOK(function, CUmemoryPool *pool, CUdevice device) {                                                    \
        return note_pool(REAL(function)(pool, device), pool,                                                 \
                         &(CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device});                             \
    }

HOOK_DEVICE_POOL(cuDeviceGetDefaultMemPool)
HOOK_DEVICE_POOL(cuDeviceGetMemPool)

#define HOOK_LOCATION_POOL(function)                                                                         \
    HOOK(function, CUmemoryPool *pool, CUmemLocation *location, int type) {                                  \
        hazard_note(type == CU_MEM_ALLOCATION_TYPE_MANAGED ? HAZARD_MANAGED : HAZARD_NONE);                  \
        return note_pool(REAL(function)(pool, location, type), pool, location);                              \
    }

HOOK_LOCATION_POOL(cuMemGetDefaultMemPool)
HOOK_LOCATION_POOL(cuMemGetMemPool)

HOOK(cuMemPoolDestroy, CUmemoryPool pool) {
    return pool_destroy(pool, REAL(cuMemPoolDestroy));
}

/* So that a sibling process can have the memory at once. */
HOOK(cuMemPoolTrimTo, CUmemoryPool handle, size_t keep_bytes) {
    CUresult result = REAL(cuMemPoolTrimTo)(handle, keep_bytes);
    struct pool_id pool;
    if (pool_find(handle, &pool))
        pools_follow_driver(card_of_device(pool.device));
    return result;
}

static bool current_pool_of(CUstream stream, struct pool_id *pool) {
    IGNORE_CAPTURES_IN_SCOPE();
    struct place place = place_of_stream(stream);
    pool->device = place.device;
    return place.context && driver.cuDeviceGetMemPool(&pool->handle, place.device) == CUDA_SUCCESS;
}

/* A pool grows by a chunk of the driver's choosing, so the last one may have to be handed back. It is let
 * go only once the stream has passed the free; this stream is not capturing. */
static CUresult finish(const struct pool_growth *growth, CUresult result, const CUdeviceptr *pointer,
                       CUstream stream) {
    if (pool_end(growth) || result != CUDA_SUCCESS)
        return result;
    IGNORE_CAPTURES_IN_SCOPE();
    driver.cuMemFreeAsync(*pointer, stream);
    driver.cuStreamSynchronize(stream);
    pools_trim(growth->card);
    return account_refuse(growth->card);
}

#define ALLOCATE(find_pool, stream, call)                                                                    \
    struct pool_id pool;                                                                                     \
    struct pool_growth growth;                                                                               \
    if (stream_is_capturing(stream) || !find_pool)                                                           \
        return call;                                                                                         \
    if (!pool_begin(&growth, pool, bytes))                                                                   \
        return account_refuse(growth.card);                                                                  \
    return finish(&growth, call, pointer, stream)

#define HOOK_ALLOCATE(function, meant)                                                                       \
    HOOK(function, CUdeviceptr *pointer, size_t bytes, CUstream stream) {                                    \
        ALLOCATE(current_pool_of(meant, &pool), meant, REAL(function)(pointer, bytes, stream));              \
    }

HOOK_ALLOCATE(cuMemAllocAsync, stream)
HOOK_ALLOCATE(cuMemAllocAsync_ptsz, per_thread(stream))

#define HOOK_ALLOCATE_FROM_POOL(function, meant)                                                             \
    HOOK(function, CUdeviceptr *pointer, size_t bytes, CUmemoryPool handle, CUstream stream) {               \
        ALLOCATE(pool_find(handle, &pool), meant, REAL(function)(pointer, bytes, handle, stream));           \
    }

HOOK_ALLOCATE_FROM_POOL(cuMemAllocFromPoolAsync, stream)
HOOK_ALLOCATE_FROM_POOL(cuMemAllocFromPoolAsync_ptsz, per_thread(stream))

/* It also takes pointers from cuMemAlloc, whose memory goes only when the stream gets there. */
#define HOOK_FREE(function)                                                                                  \
    HOOK(function, CUdeviceptr pointer, CUstream stream) {                                                   \
        struct change change = holding_take(HOLDING_POINTER, pointer);                                       \
        if (change.begun)                                                                                    \
            account_suspect_growth();                                                                        \
        return holding_destroyed(&change, REAL(function)(pointer, stream));                                  \
    }

HOOK_FREE(cuMemFreeAsync)
HOOK_FREE(cuMemFreeAsync_ptsz)
