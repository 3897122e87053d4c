/* The GPU time that each kind of launch takes, learnt by timing a few of them.
 *
 * Threads read and write entries with no lock. A race costs at worst one wrong estimate. */
#ifndef GPUPOOL_COSTS_H
#define GPUPOOL_COSTS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define PEEK(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define POKE(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)

enum { COST_BITS = 13, COST_ENTRIES = 1 << COST_BITS };

struct cost {
    _Atomic uint64_t key;
    _Atomic int64_t estimate_ns; /* 0: not timed yet */
    _Atomic int64_t first_seen_ns;
    _Atomic int64_t shortest_ns;  /* of the recent timings */
    _Atomic int16_t untimed_left; /* launches before the next timed one */
    /* In launches. Negative: timings that must agree first. With no estimate: 1 once launched. */
    _Atomic int16_t timing_period;
    atomic_bool surprised; /* the last timing was far above the estimate */
    atomic_bool shortest_recurs;
    _Atomic uint8_t shortest_age; /* timings since it was last seen */
};

/* A kind of launch: the same kernel or graph, with the same dimensions. */
static inline uint64_t cost_key(const void *code, uint64_t grid, uint64_t block) {
    const uint64_t mixer = UINT64_C(0x9e3779b97f4a7c15);
    uint64_t key = ((uintptr_t)code * mixer) ^ grid;
    return ((key ^ key >> 29) * mixer ^ block) * mixer;
}

static inline struct cost *cost_slot(struct cost *table, uint64_t key) {
    struct cost *first = &table[key >> (64 - COST_BITS)];
    return PEEK(first->key) == key ? first : &table[(key >> (64 - COST_BITS)) ^ 1];
}

/* The key's entry, which displaces another if need be. */
struct cost *cost_claim(struct cost *table, uint64_t key);
/* Counts a timed launch, and sets how many go untimed after it. */
void cost_schedule_timing(struct cost *cost);
bool cost_is_new(const struct cost *cost);
void cost_learn(struct cost *cost, int64_t measured_ns);
/* The most that a launch of steady length can cost, whatever its timings hold. 0 if it is not known to be
 * one. */
int64_t cost_steady_ns(const struct cost *cost);

#endif
