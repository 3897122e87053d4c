/* Device memory: contents (`struct memory`) and the addresses at which they are seen (`struct allocation`).
 */
#ifndef SIMULATED_MEMORY_H
#define SIMULATED_MEMORY_H

#include "../ptx/ptx.h"
#include "driver.h"

#define PAGE_BYTES (2 * MIB)
#define POOL_STEP_BYTES (32 * MIB)
#define MAX_ALLOCATION_BYTES (1ULL << 44) /* keeps sums of sizes from overflowing */
enum { ALIGNMENT_BYTES = 512, HOST_PAGE_BYTES = 4096, NOT_SHARED = -1 };

struct memory {
    uint64_t bytes, charged_bytes; /* nothing is charged here if a page or a pool pays for it */
    int device, share;
    unsigned references;
    char *host;       /* NULL until first touched */
    bool is_borrowed; /* the program's own, registered */
    bool is_managed;
    char *saved; /* its place in a checkpoint's image */
    struct memory *previous, *next;
};

extern struct memory *all_memory;

enum origin {
    ORIGIN_PLAIN,
    ORIGIN_MANAGED,
    ORIGIN_POOL,
    ORIGIN_GRAPH,
    ORIGIN_IMPORTED_POOL, /* cuMemFree takes these */
    ORIGIN_PINNED,
    ORIGIN_REGISTERED,
    ORIGIN_MAPPED,
    ORIGIN_IPC,
    ORIGIN_INTERNAL,
};

/* What the program has said about managed memory. A location's type is 0 until it is set. */
struct advice {
    CUmemLocation preferred, last_prefetch;
    uint32_t accessors; /* one bit for the host, then one for each device */
    bool is_read_mostly;
};

struct allocation {
    struct object object;
    uint64_t address, bytes;
    enum origin origin;
    int device;
    uint32_t readers, writers; /* one bit for each device */
    struct memory *memory;
    struct span *span;
    void *owner; /* its pool, or the handle that is mapped */
    void (*release)(struct allocation *allocation);
    int resident_device; /* where managed memory is now */
    unsigned opens;      /* of imported memory */
    struct advice advice;
    uint8_t host_flags;       /* of pinned memory */
    bool synchronizes_copies; /* only read back: a copy's result always exists when its call returns */
};

/* backing.c */
CUresult charge(int device, uint64_t bytes);
void refund(int device, uint64_t bytes);
struct memory *memory_new(int device, uint64_t bytes, uint64_t charged_bytes);
char *memory_contents(struct memory *memory);
void memory_forget_contents(struct memory *memory);
void memory_release(struct memory *memory);
CUresult memory_export(struct memory *memory);
CUresult memory_import(int share, uint64_t serial, struct memory **memory);
CUresult export_descriptor(struct memory *memory, int *descriptor);
CUresult import_descriptor(int descriptor, struct memory **memory);

/* pages.c */
char *pages_map(uint64_t bytes);
void pages_move(char *to, char *from, uint64_t bytes);

/* allocations.c */
struct allocation *allocation_new(CUcontext context, enum origin origin, uint64_t address,
                                  struct memory *memory);
struct allocation *allocation_at(uint64_t address);
struct allocation *allocation_overlapping(uint64_t address, uint64_t bytes);
struct allocation *allocation_starting_at(uint64_t address);
void give_address_back(struct allocation *allocation);
bool find_window(int device, uint64_t address, struct window *window);
CUresult allocate(CUcontext context, enum origin origin, uint64_t bytes, struct allocation **allocation);

/* host_memory.c */
CUresult allocate_for_both(CUcontext context, enum origin origin, uint64_t bytes,
                           struct allocation **allocation);
void migrate(struct allocation *managed, int device);

/* pools.c */
CUresult location_device(CUmemLocation location, int *device);
bool is_exportable_pool(CUmemoryPool pool);
CUmemoryPool imported_pool_new(void);
void pools_trim(int device, bool to_threshold);
void usage_note_peaks(struct usage *usage);

#endif
