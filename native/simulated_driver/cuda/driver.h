/* What the files of the simulated libcuda share: objects, devices, contexts and the way into a call.
 *
 * One lock covers the whole library. Every entry point takes it, and only waiting lets go of it. */
#ifndef SIMULATED_DRIVER_H
#define SIMULATED_DRIVER_H

#include "../kernel/machine.h"
#include "cuda_abi.h"
#include "heap.h"

#include <stdlib.h>
#include <string.h>

enum { HOST = -1 /* in place of a device's ordinal */ };

enum kind {
    KIND_CONTEXT,
    KIND_STREAM,
    KIND_EVENT,
    KIND_MODULE,
    KIND_FUNCTION,
    KIND_LIBRARY,
    KIND_KERNEL,
    KIND_LINK,
    KIND_ALLOCATION,
    KIND_HANDLE,
    KIND_RESERVATION,
    KIND_ARRAY,
    KIND_MIPMAP,
    KIND_POOL,
    KIND_GRAPH,
    KIND_NODE,
    KIND_GRAPH_EXEC,
    KIND_COUNT,
};

/* The start of everything that a handle points to. Its storage is only ever reused for the same kind, so a
 * stale handle can be looked at safely. */
struct object {
    uint64_t tag, serial;
    CUcontext context; /* whose end is this object's end too, if any */
    struct object *previous, *next;
    void (*destroy)(void *object);
};

enum { LIMIT_COUNT = CU_LIMIT_MALLOC_HEAP_SIZE + 1 };

struct CUctx_st {
    struct object object;
    int device;
    unsigned flags, cache_config;
    unsigned attachments; /* by cuCtxAttach */
    bool active, is_primary;
    CUcontext parent; /* of a green context, which is only another name for its device's primary one */
    uint32_t fatal_faults_seen;
    CUresult unreported_fault, fault; /* a kernel's fault shows at the next wait, and then for ever */
    uint64_t charged_bytes, limits[LIMIT_COUNT];
    uint64_t last_ticket, last_blocking_ticket;
    struct heap small_allocations;
    struct object *newest_object;
    CUstream legacy_stream;
};

struct usage {
    uint64_t used_bytes, most_used_bytes, reserved_bytes, most_reserved_bytes;
};

struct device {
    int card;
    CUcontext primary;
    unsigned primary_users;
    CUmemoryPool default_pool, current_pool;
    struct usage graph_memory;
    uint64_t finished_ticket;    /* as last seen */
    CUevent events[QUEUE_DEPTH]; /* by the place of their items in the card's queue */
};

extern const int release_cuda_version;
extern struct device devices[MAX_CARDS];
extern int device_count;

#define REQUIRE_OR(condition, result) TRY((condition) ? CUDA_SUCCESS : (result))
#define REQUIRE(condition) REQUIRE_OR(condition, CUDA_ERROR_INVALID_VALUE)
#define REQUIRE_DEVICE(device) REQUIRE_OR((device) >= 0 && (device) < device_count, CUDA_ERROR_INVALID_DEVICE)
#define REQUIRE_HANDLE(handle, kind) REQUIRE_OR(is_a(handle, kind), CUDA_ERROR_INVALID_HANDLE)

/* The result of a call that only writes one answer. */
#define TELL(output, value) ((output) ? (*(output) = (value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE)

/* Holds the library's lock until the function returns. */
#define ENTER()                                                                                              \
    TRY(driver_enter());                                                                                     \
    __attribute__((cleanup(driver_leave), unused)) const char entered_ = 0

/* Also declares `context`, the calling thread's. */
#define ENTER_CONTEXT()                                                                                      \
    ENTER();                                                                                                 \
    CUcontext context;                                                                                       \
    TRY(current_context(&context))

#define ENTRY(name, parameters, call)                                                                        \
    API CUresult name parameters {                                                                           \
        ENTER();                                                                                             \
        return call;                                                                                         \
    }

/* An entry point with a parameter called `stream`, and its variant for per-thread default streams. */
#define STREAM_ENTRY(name, parameters, call)                                                                 \
    ENTRY(name, parameters, call)                                                                            \
    ENTRY(name##_ptsz, parameters, (stream = stream ? stream : CU_STREAM_PER_THREAD, call))

/* The same for one that takes no stream and works in the default one, which `call` knows as `stream`. */
#define DEFAULT_STREAM_ENTRY(name, parameters, call)                                                         \
    ENTRY(name, parameters, ({                                                                               \
              CUstream stream = CU_STREAM_LEGACY;                                                            \
              call;                                                                                          \
          }))                                                                                                \
    ENTRY(name##_ptds, parameters, ({                                                                        \
              CUstream stream = CU_STREAM_PER_THREAD;                                                        \
              call;                                                                                          \
          }))

/* driver.c */
CUresult driver_enter(void);
void driver_leave(const char *entered);
void driver_pause(uint64_t duration_ns);
void driver_call_host(CUhostFn function, void *data);
void driver_lock_out_calls(bool locked_out);
bool driver_has_calls_under_way(void);

/* objects.c */
#define NEW_OBJECT(type, kind, context, destroy) ((type *)object_new(kind, sizeof(type), context, destroy))
void *object_new(enum kind kind, size_t bytes, CUcontext context, void (*destroy)(void *));
void object_free(void *object);
bool is_a(const void *handle, enum kind kind);
void *host_resize(void *block, size_t bytes);

/* contexts.c */
CUresult current_context(CUcontext *context);
CUresult check_context(CUcontext context);
CUresult retain_primary(CUcontext *context, CUdevice device);
CUresult release_primary(CUdevice device);

/* limits.c */
void reset_limits(CUcontext context);
CUresult grow_stack(CUcontext context, uint64_t thread_bytes);

static inline struct card *card_of(int device) {
    return &machine->cards[devices[device].card];
}

#endif
