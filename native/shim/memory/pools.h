/* Memory that the driver keeps in pools: those of the stream-ordered allocator, and each card's one for
 * graphs. A pool is charged what it has reserved, which grows in chunks and shrinks without any call. */
#ifndef GPUPOOL_POOLS_H
#define GPUPOOL_POOLS_H

#include "core/driver.h"

/* `handle` is NULL for the graph pool. */
struct pool_id {
    CUmemoryPool handle;
    CUdevice device;
};

/* A call that may grow a pool, between the two halves of a hook. */
struct pool_growth {
    struct pool_id pool;
    int card;
    uint64_t pool_bytes, reserved_bytes;
};

void pool_add(struct pool_id pool);
/* False for a pool that is not on a card, or is another process's. */
bool pool_find(CUmemoryPool handle, struct pool_id *pool);
/* Makes the call that destroys a pool, and stops following the pool if it succeeds. */
CUresult pool_destroy(CUmemoryPool handle, CUresult (*destroy)(CUmemoryPool));

/* Reserves what the pool lacks for this many more bytes in use. False if that does not fit. */
bool pool_begin(struct pool_growth *growth, struct pool_id pool, uint64_t bytes);
/* False if the pool grew by more than was reserved, and past the limit. */
bool pool_end(const struct pool_growth *growth);

void pools_follow_driver(int card);
/* Gives the pools' unused memory back to the card, as the driver does when the card itself is full. */
void pools_trim(int card);

#endif
