/* A hash table from a driver's pointer or handle to what the shim knows of it. The caller locks. */
#ifndef GPUPOOL_HANDLE_MAP_H
#define GPUPOOL_HANDLE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct record {
    uint64_t handle;
    uint64_t bytes;
    void *owner; /* a context, or whatever else the table's user ties the record to */
    int card;
    bool imported, managed;
    bool occupied;
};

/* All zeros is an empty map. Entries move when one is added or removed. */
struct handle_map {
    struct record *records;
    size_t capacity, count;
};

struct record *handle_map_find(const struct handle_map *map, uint64_t handle);
/* The handle must be new to the map. False if the host is out of memory. */
bool handle_map_add(struct handle_map *map, struct record record);
/* Removes an entry that was found in the map, and returns its content. */
struct record handle_map_remove(struct handle_map *map, struct record *entry);

#endif
