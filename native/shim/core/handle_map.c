#include "core/handle_map.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

/* Device addresses differ only in their middle bits, which a multiplication carries to the top. */
static size_t home_of(const struct handle_map *map, uint64_t handle) {
    return (handle * UINT64_C(0x9e3779b97f4a7c15)) >> (__builtin_clzll(map->capacity) + 1);
}

/* The handle's entry, or the empty one where it belongs. */
static struct record *probe(const struct handle_map *map, uint64_t handle) {
    size_t index = home_of(map, handle);
    while (map->records[index].occupied && map->records[index].handle != handle)
        index = (index + 1) & (map->capacity - 1);
    return &map->records[index];
}

struct record *handle_map_find(const struct handle_map *map, uint64_t handle) {
    struct record *entry = map->count ? probe(map, handle) : NULL;
    return entry && entry->occupied ? entry : NULL;
}

static bool grow(struct handle_map *map) {
    struct handle_map larger = {.capacity = map->capacity ? 2 * map->capacity : FIRST_CAPACITY,
                                .count = map->count};
    if (!(larger.records = calloc(larger.capacity, sizeof *larger.records)))
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->records[i].occupied)
            *probe(&larger, map->records[i].handle) = map->records[i];
    free(map->records);
    *map = larger;
    return true;
}

bool handle_map_add(struct handle_map *map, struct record record) {
    if (2 * map->count >= map->capacity && !grow(map))
        return false;
    record.occupied = true;
    *probe(map, record.handle) = record;
    map->count++;
    return true;
}

/* Later entries move back into the gap, so that no tombstones build up. */
struct record handle_map_remove(struct handle_map *map, struct record *entry) {
    struct record removed = *entry;
    size_t mask = map->capacity - 1, gap = (size_t)(entry - map->records);
    for (size_t next = (gap + 1) & mask; map->records[next].occupied; next = (next + 1) & mask) {
        if (((next - home_of(map, map->records[next].handle)) & mask) >= ((next - gap) & mask)) {
            map->records[gap] = map->records[next];
            gap = next;
        }
    }
    map->records[gap].occupied = false;
    map->count--;
    return removed;
}
