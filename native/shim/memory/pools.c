#include "memory/pools.h"

#include <stdlib.h>

#include "core/cards.h"
#include "core/process.h"
#include "core/units.h"
#include "memory/account.h"

struct pool {
    struct pool_id id;
    int card;
    uint64_t charged_bytes;
    struct pool *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct pool *_Atomic pools; /* a process has few */

IN_FORKED_CHILD() {
    pthread_mutex_init(&mutex, NULL);
    pools = NULL;
}

static struct pool *find(struct pool_id id) {
    struct pool *pool = pools;
    while (pool && (pool->id.handle != id.handle || (!id.handle && pool->id.device != id.device)))
        pool = pool->next;
    return pool;
}

static struct pool *find_or_add(struct pool_id id) {
    struct pool *pool = find(id);
    int card = card_of_device(id.device);
    if (!pool && card != NO_CARD && (pool = malloc(sizeof *pool))) {
        *pool = (struct pool){.id = id, .card = card, .next = pools};
        pools = pool;
    }
    return pool;
}

void pool_add(struct pool_id pool) {
    LOCK_SCOPE(&mutex);
    find_or_add(pool);
}

bool pool_find(CUmemoryPool handle, struct pool_id *id) {
    LOCK_SCOPE(&mutex);
    struct pool *pool = handle ? find((struct pool_id){.handle = handle}) : NULL;
    if (pool)
        *id = pool->id;
    return pool;
}

static uint64_t read_figure(struct pool_id id, int pool_attribute, int graph_attribute) {
    cuuint64_t bytes = 0;
    CUresult result = id.handle ? driver.cuMemPoolGetAttribute(id.handle, pool_attribute, &bytes)
                                : driver.cuDeviceGetGraphMemAttribute(id.device, graph_attribute, &bytes);
    return result == CUDA_SUCCESS ? bytes : 0;
}

/* Returns the change, which the caller charges. */
static int64_t follow(struct pool *pool) {
    uint64_t before = pool->charged_bytes;
    pool->charged_bytes =
        read_figure(pool->id, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT);
    return (int64_t)(pool->charged_bytes - before);
}

static void charge(int card, int64_t bytes) {
    if (bytes && account_begin(card, 0)) {
        account_end(card, 0, bytes);
        account_suspect_growth();
    }
}

/* Allocations that outlive their pool are still on the card, and come back as implicit memory. */
CUresult pool_destroy(CUmemoryPool handle, CUresult (*destroy)(CUmemoryPool)) {
    LOCK_SCOPE(&mutex);
    CUresult result = destroy(handle);
    struct pool *pool = result == CUDA_SUCCESS && handle ? find((struct pool_id){.handle = handle}) : NULL;
    if (!pool)
        return result;
    if (pools == pool)
        pools = pool->next;
    for (struct pool *other = pools; other; other = other->next)
        if (other->next == pool)
            other->next = pool->next;
    charge(pool->card, -(int64_t)pool->charged_bytes);
    free(pool);
    return result;
}

/* Graphs that are not running lend each other their memory, so all of that pool counts as spare. */
static uint64_t lacking_bytes(struct pool_growth *growth, uint64_t bytes) {
    struct pool_id id = growth->pool;
    IGNORE_CAPTURES_IN_SCOPE();
    LOCK_SCOPE(&mutex);
    struct pool *pool = find_or_add(id);
    if (!pool)
        return bytes;
    charge(pool->card, follow(pool));
    growth->pool_bytes = pool->charged_bytes;
    uint64_t used_bytes = id.handle ? read_figure(id, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 0) : 0;
    return excess(bytes, excess(pool->charged_bytes, used_bytes));
}

bool pool_begin(struct pool_growth *growth, struct pool_id pool, uint64_t bytes) {
    *growth = (struct pool_growth){.pool = pool, .card = card_of_device(pool.device)};
    growth->reserved_bytes = lacking_bytes(growth, bytes);
    if (!account_begin(growth->card, growth->reserved_bytes))
        return false;
    /* Making room may have trimmed away the spare memory that was counted on. */
    if (!growth->reserved_bytes || lacking_bytes(growth, bytes) <= growth->reserved_bytes)
        return true;
    account_end(growth->card, growth->reserved_bytes, 0);
    return account_begin(growth->card, growth->reserved_bytes = bytes);
}

static uint64_t charged_bytes(struct pool_id id) {
    LOCK_SCOPE(&mutex);
    struct pool *pool = find(id);
    return pool ? pool->charged_bytes : 0;
}

static uint64_t settle(const struct pool_growth *growth) {
    IGNORE_CAPTURES_IN_SCOPE();
    LOCK_SCOPE(&mutex);
    struct pool *pool = find(growth->pool);
    account_end(growth->card, growth->reserved_bytes, pool ? follow(pool) : 0);
    return pool ? pool->charged_bytes : 0;
}

/* Compares with the size at the start, since another thread may have charged the growth already. */
bool pool_end(const struct pool_growth *growth) {
    uint64_t bytes = settle(growth);
    if (bytes <= growth->pool_bytes + growth->reserved_bytes)
        return true;
    if (!account_within_limit(growth->card))
        return false;
    /* Making room may have trimmed what was just uploaded, which a launch would take again. */
    return growth->pool.handle || charged_bytes(growth->pool) >= bytes;
}

static void visit(int card, bool trim) {
    if (!pools)
        return;
    IGNORE_CAPTURES_IN_SCOPE();
    LOCK_SCOPE(&mutex);
    for (struct pool *pool = pools; pool; pool = pool->next) {
        if (pool->card != card || !pool->charged_bytes)
            continue;
        if (trim && pool->id.handle)
            driver.cuMemPoolTrimTo(pool->id.handle, 0);
        else if (trim)
            driver.cuDeviceGraphMemTrim(pool->id.device);
        charge(card, follow(pool));
    }
}

void pools_follow_driver(int card) {
    visit(card, false);
}

void pools_trim(int card) {
    visit(card, true);
}
