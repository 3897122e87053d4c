/* Reads the file that src/gpupool/shim/limits.py writes. docs/reference/shim.md has the format. */
#ifndef GPUPOOL_LIMITS_FILE_H
#define GPUPOOL_LIMITS_FILE_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_CARDS = 16, MAX_DRIVER_DIRS = 8, UUID_LENGTH = 40, UNCAPPED = 100 };

struct card_limits {
    char uuid[UUID_LENGTH + 1];
    uint64_t memory_bytes;
    int compute_percent;
};

struct limits {
    char driver_version[32];
    char driver_dirs[MAX_DRIVER_DIRS][512];
    int driver_dir_count;
    bool lend_compute;
    bool elastic;
    int64_t wait_ms;
    char agent_address[108]; /* a path, or an abstract name after '@' */
    struct card_limits cards[MAX_CARDS];
    int card_count;
};

/* Returns NULL, or what is wrong with the file. */
const char *limits_read(const char *path, struct limits *limits);

#endif
