#include "driver.h"

/* Inside the 47 bits that real device pointers use, where Linux puts neither programs nor mappings. */
static const uint64_t FIRST_ADDRESS = 0x200000000000, ADDRESS_BYTES = 0x200000000000;
enum { CLOSE_FITS_TRIED = 16 };

static struct heap address_space;

static int size_class(uint64_t bytes) {
    return 63 - __builtin_clzll(bytes);
}

static void link_free(struct heap *heap, struct span *span) {
    struct span **first = &heap->free_spans[size_class(span->bytes)];
    span->is_free = true;
    span->previous_free = NULL;
    if ((span->next_free = *first))
        span->next_free->previous_free = span;
    *first = span;
}

static void unlink_free(struct heap *heap, struct span *span) {
    span->is_free = false;
    *(span->previous_free ? &span->previous_free->next_free : &heap->free_spans[size_class(span->bytes)]) =
        span->next_free;
    if (span->next_free)
        span->next_free->previous_free = span->previous_free;
}

static struct span *add_free(struct heap *heap, struct span value) {
    struct span *span = host_resize(NULL, sizeof *span);
    *span = value;
    link_free(heap, span);
    return span;
}

static struct span *find_fit(const struct heap *heap, uint64_t bytes) {
    int class = size_class(bytes), tried = 0;
    for (struct span *span = heap->free_spans[class]; span && tried++ < CLOSE_FITS_TRIED;
         span = span->next_free)
        if (span->bytes >= bytes)
            return span;
    while (++class < 64)
        if (heap->free_spans[class])
            return heap->free_spans[class];
    return NULL;
}

struct span *heap_take(struct heap *heap, uint64_t bytes) {
    struct span *span = find_fit(heap, bytes);
    if (!span)
        return NULL;
    unlink_free(heap, span);
    if (span->bytes > bytes) {
        struct span *rest = add_free(heap, (struct span){.address = span->address + bytes,
                                                         .bytes = span->bytes - bytes,
                                                         .before = span,
                                                         .after = span->after,
                                                         .chunk = span->chunk});
        if (span->after)
            span->after->before = rest;
        span->after = rest;
        span->bytes = bytes;
    }
    return span;
}

static void absorb_next(struct span *span) {
    struct span *next = span->after;
    span->bytes += next->bytes;
    if ((span->after = next->after))
        span->after->before = span;
    free(next);
}

void heap_give(struct heap *heap, struct span *span) {
    if (span->after && span->after->is_free) {
        unlink_free(heap, span->after);
        absorb_next(span);
    }
    if (span->before && span->before->is_free) {
        span = span->before;
        unlink_free(heap, span);
        absorb_next(span);
    }
    link_free(heap, span);
}

bool heap_grow(struct heap *heap, uint64_t bytes) {
    struct span *chunk = address_take(bytes);
    return chunk && add_free(heap, (struct span){.address = chunk->address, .bytes = bytes, .chunk = chunk});
}

uint64_t heap_shrink(struct heap *heap, uint64_t least_bytes, uint64_t most_bytes) {
    for (int class = size_class(least_bytes); class <= size_class(most_bytes | 1); class++)
        for (struct span *span = heap->free_spans[class]; span; span = span->next_free) {
            uint64_t bytes = span->bytes;
            if (span->before || span->after || bytes > most_bytes)
                continue;
            unlink_free(heap, span);
            address_give(span->chunk);
            free(span);
            return bytes;
        }
    return 0;
}

struct span *address_take(uint64_t bytes) {
    static bool prepared;
    if (!prepared)
        prepared = add_free(&address_space, (struct span){.address = FIRST_ADDRESS, .bytes = ADDRESS_BYTES});
    return heap_take(&address_space, bytes);
}

void address_give(struct span *span) {
    heap_give(&address_space, span);
}

bool is_device_address(uint64_t address) {
    return address - FIRST_ADDRESS < ADDRESS_BYTES;
}
