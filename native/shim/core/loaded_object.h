/* Looks into libraries that are already loaded. */
#ifndef GPUPOOL_LOADED_OBJECT_H
#define GPUPOOL_LOADED_OBJECT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct segment {
    uintptr_t start, end;
    int protection;
};

/* The loaded segment that holds an address; empty if none does. */
struct segment segment_around(const void *address);

static inline bool segment_holds(struct segment segment, const void *address) {
    return segment.start <= (uintptr_t)address && (uintptr_t)address < segment.end;
}

/* The entry for an exported function in its library's symbol table, or NULL. */
void *symbol_entry_of(const void *function);

/* From now on, dlsym no longer finds these entries, which all lie in `table`. */
void withdraw_symbols(void *const *entries, size_t count, struct segment table);

#endif
