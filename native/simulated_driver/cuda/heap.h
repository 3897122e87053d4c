/* Hands out runs of addresses from chunks, in constant time, and joins neighbours when they come back. */
#ifndef SIMULATED_HEAP_H
#define SIMULATED_HEAP_H

#include <stdbool.h>
#include <stdint.h>

struct span {
    uint64_t address, bytes;
    bool is_free;
    struct span *before, *after; /* its neighbours in the chunk */
    struct span *previous_free, *next_free;
    struct span *chunk; /* in the device address space */
};

struct heap {
    struct span *free_spans[64]; /* by the highest bit of their size */
};

/* The process's device address space. No host memory is ever there, so using such a pointer faults. */
struct span *address_take(uint64_t bytes);
void address_give(struct span *span);
bool is_device_address(uint64_t address);

bool heap_grow(struct heap *heap, uint64_t bytes);
struct span *heap_take(struct heap *heap, uint64_t bytes);
void heap_give(struct heap *heap, struct span *span);
/* Gives up one wholly free chunk whose size is within the bounds, and returns its size, or 0. */
uint64_t heap_shrink(struct heap *heap, uint64_t least_bytes, uint64_t most_bytes);

#endif
