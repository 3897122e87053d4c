/* Contexts. Each costs hundreds of MiB, which are reserved before it is made and measured after. */
#include <string.h>

#include "compute/timings.h"
#include "core/ledger.h"
#include "core/process.h"
#include "elastic/turn.h"
#include "memory/account.h"
#include "memory/holdings.h"
#include "nvml/self.h"

/* Reserved for a tenant's first context. Siblings that no longer fit wait a little for the true figure. */
#define UNMEASURED_BYTES (1024 * MIB)
#define WAIT_FOR_MEASURE_NS (5 * SECOND)

/* A context that loaded its program's code eagerly says little about the next program's. */
enum { MOST_TIMES_ESTIMATE = 3 };
enum { ATTRIBUTE_MULTIPROCESSORS = 16, ATTRIBUTE_THREADS_PER_MULTIPROCESSOR = 39 };

static struct card_contexts {
    pthread_mutex_t mutex; /* one change at a time, so that each is measured alone */
    struct handle_map charges;
    CUcontext primary; /* its handle, which outlasts a reset */
} cards[MAX_CARDS];

IN_FORKED_CHILD() {
    memset(cards, 0, sizeof cards);
}

/* Where NVML cannot say. Most of a context is local memory, for every thread that the card can hold. */
static uint64_t estimate_bytes(CUdevice device) {
    int multiprocessors = 0, threads = 0;
    driver.cuDeviceGetAttribute(&multiprocessors, ATTRIBUTE_MULTIPROCESSORS, device);
    driver.cuDeviceGetAttribute(&threads, ATTRIBUTE_THREADS_PER_MULTIPROCESSOR, device);
    return MAX(128 * MIB, round_up((uint64_t)multiprocessors * (uint64_t)threads * 2 * KIB, 2 * MIB));
}

static bool reserve(int card, CUdevice device, uint64_t *bytes) {
    if (!ledger_join())
        return false;
    for (int64_t deadline_ns = now_ns() + WAIT_FOR_MEASURE_NS; now_ns() < deadline_ns; sleep_ns(20 * MS)) {
        uint64_t measured_bytes = ledger_card(card)->context_bytes, limit_bytes = share.memory_bytes[card];
        measured_bytes = MIN(measured_bytes, MOST_TIMES_ESTIMATE * estimate_bytes(device));
        *bytes = measured_bytes ? measured_bytes + PROBE_BYTES
                                : MAX(MIN(UNMEASURED_BYTES, limit_bytes), PROBE_BYTES);
        if (account_begin(card, *bytes))
            return true;
        if (measured_bytes || limit_bytes < PROBE_BYTES)
            return false;
        if (ledger_total_bytes(card) == ledger_own_bytes(card))
            break; /* no sibling is measuring */
    }
    return account_begin(card, *bytes = estimate_bytes(device));
}

static uint64_t measure_bytes(int card, CUdevice device, CUcontext context, uint64_t reserved_bytes) {
    if (driver.cuCtxPushCurrent_v2(context) == CUDA_SUCCESS) {
        self_identify(card);
        driver.cuCtxPopCurrent_v2(&context);
    }
    int64_t uncharged_bytes;
    if (account_uncharged_bytes(card, &uncharged_bytes) && uncharged_bytes + (int64_t)reserved_bytes > 0)
        return (uint64_t)uncharged_bytes + reserved_bytes;
    return estimate_bytes(device);
}

/* Ends the reservation. False if the context was made, and does not fit. */
static bool charge(int card, CUdevice device, CUcontext context, uint64_t reserved_bytes) {
    forget_cached_places();
    uint64_t bytes = context ? measure_bytes(card, device, context, reserved_bytes) : 0;
    account_end(card, reserved_bytes, (int64_t)bytes);
    if (!context)
        return true;
    if (!cards[card].charges.count) /* only the first is measured with nothing else in the figure */
        ledger_card(card)->context_bytes = bytes;
    handle_map_add(&cards[card].charges, (struct record){.handle = (uintptr_t)context, .bytes = bytes});
    account_suspect_growth();
    return bytes <= reserved_bytes || account_within_limit(card);
}

static void discharge(int card, CUcontext context) {
    struct handle_map *charges = &cards[card].charges;
    struct record *entry = handle_map_find(charges, (uintptr_t)context);
    forget_cached_places();
    if (!account_begin(card, 0))
        return;
    uint64_t bytes = entry ? handle_map_remove(charges, entry).bytes : 0;
    holdings_drop(card, entry && !charges->count ? NULL : context); /* the last takes green contexts' too */
    account_end(card, 0, -(int64_t)bytes);
    account_growth_fits(card);
}

#define CREATE(context, device, call)                                                                        \
    int card = card_of_device(device);                                                                       \
    if (card == NO_CARD)                                                                                     \
        return call;                                                                                         \
    TAKE_TURN_IN_SCOPE();                                                                                    \
    if (!has_turn)                                                                                           \
        return CUDA_ERROR_OUT_OF_MEMORY;                                                                     \
    self_connect(card);                                                                                      \
    LOCK_SCOPE(&cards[card].mutex);                                                                          \
    uint64_t reserved_bytes;                                                                                 \
    if (!reserve(card, device, &reserved_bytes))                                                             \
        return account_refuse(card);                                                                         \
    CUresult result = call;                                                                                  \
    if (charge(card, device, result == CUDA_SUCCESS ? *context : NULL, reserved_bytes))                      \
        return result;                                                                                       \
    driver.cuCtxDestroy_v2(*context);                                                                        \
    discharge(card, *context);                                                                               \
    return account_refuse(card)

HOOK(cuCtxCreate, CUcontext *context, unsigned flags, CUdevice device) {
    CREATE(context, device, REAL(cuCtxCreate)(context, flags, device));
}

HOOK(cuCtxCreate_v2, CUcontext *context, unsigned flags, CUdevice device) {
    CREATE(context, device, REAL(cuCtxCreate_v2)(context, flags, device));
}

HOOK(cuCtxCreate_v3, CUcontext *context, void *affinities, int count, unsigned flags, CUdevice device) {
    CREATE(context, device, REAL(cuCtxCreate_v3)(context, affinities, count, flags, device));
}

HOOK(cuCtxCreate_v4, CUcontext *context, void *parameters, unsigned flags, CUdevice device) {
    CREATE(context, device, REAL(cuCtxCreate_v4)(context, parameters, flags, device));
}

/* Locked throughout, since a new context may be given this one's address the moment that it is gone. */
static CUresult destroy(CUresult (*real)(CUcontext), CUcontext context) {
    for (int card = 0; card < share.first.card_count; card++)
        pthread_mutex_lock(&cards[card].mutex);
    timings_pause();
    CUresult result = real(context);
    timings_resume(result == CUDA_SUCCESS ? context : NULL);
    for (int card = 0; card < share.first.card_count; card++) {
        if (result == CUDA_SUCCESS)
            discharge(card, context);
        pthread_mutex_unlock(&cards[card].mutex);
    }
    return result;
}

HOOK(cuCtxDestroy, CUcontext context) {
    return destroy(REAL(cuCtxDestroy), context);
}

HOOK(cuCtxDestroy_v2, CUcontext context) {
    return destroy(REAL(cuCtxDestroy_v2), context);
}

/* It destroys the context unless cuCtxAttach was used, and then the charge returns as implicit memory. */
HOOK(cuCtxDetach, CUcontext context) {
    return destroy(REAL(cuCtxDetach), context);
}

static bool primary_is_active(CUdevice device) {
    unsigned flags;
    int active = 0;
    return driver.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && active;
}

static CUresult release_locked(CUresult (*real)(CUdevice), int card, CUdevice device) {
    timings_pause();
    CUresult result = real(device);
    CUcontext destroyed = primary_is_active(device) ? NULL : cards[card].primary;
    timings_resume(destroyed);
    if (destroyed)
        discharge(card, destroyed);
    return result;
}

HOOK(cuDevicePrimaryCtxRetain, CUcontext *context, CUdevice device) {
    int card = card_of_device(device);
    if (card == NO_CARD)
        return REAL(cuDevicePrimaryCtxRetain)(context, device);
    TAKE_TURN_IN_SCOPE();
    if (!has_turn)
        return CUDA_ERROR_OUT_OF_MEMORY;
    self_connect(card);
    LOCK_SCOPE(&cards[card].mutex);
    if (handle_map_find(&cards[card].charges, (uintptr_t)cards[card].primary))
        return REAL(cuDevicePrimaryCtxRetain)(context, device);
    uint64_t reserved_bytes;
    if (!reserve(card, device, &reserved_bytes))
        return account_refuse(card);
    CUresult result = REAL(cuDevicePrimaryCtxRetain)(context, device);
    if (result == CUDA_SUCCESS)
        cards[card].primary = *context;
    if (charge(card, device, result == CUDA_SUCCESS ? *context : NULL, reserved_bytes))
        return result;
    release_locked(driver.cuDevicePrimaryCtxRelease_v2, card, device);
    return account_refuse(card);
}

#define HOOK_RELEASE(function)                                                                               \
    HOOK(function, CUdevice device) {                                                                        \
        int card = card_of_device(device);                                                                   \
        if (card == NO_CARD)                                                                                 \
            return REAL(function)(device);                                                                   \
        LOCK_SCOPE(&cards[card].mutex);                                                                      \
        return release_locked(REAL(function), card, device);                                                 \
    }

HOOK_RELEASE(cuDevicePrimaryCtxRelease)
HOOK_RELEASE(cuDevicePrimaryCtxRelease_v2)
HOOK_RELEASE(cuDevicePrimaryCtxReset)
HOOK_RELEASE(cuDevicePrimaryCtxReset_v2)

/* A green context holds the primary one for as long as it lives. Taking that first gets it charged. */
HOOK(cuGreenCtxCreate, CUgreenCtx *green, void *resources, CUdevice device, unsigned flags) {
    CUcontext primary;
    CUresult result = hook_cuDevicePrimaryCtxRetain(&primary, device);
    if (result != CUDA_SUCCESS)
        return result;
    result = REAL(cuGreenCtxCreate)(green, resources, device, flags);
    if (result == CUDA_SUCCESS && !account_growth_fits(card_of_device(device))) {
        driver.cuGreenCtxDestroy(*green);
        result = account_refuse(card_of_device(device));
    }
    hook_cuDevicePrimaryCtxRelease_v2(device);
    return result;
}

static CUresult release_nothing(CUdevice device) {
    (void)device;
    return CUDA_SUCCESS;
}

HOOK(cuGreenCtxDestroy, CUgreenCtx green) {
    CUcontext context = NULL;
    driver.cuCtxFromGreenCtx(&context, green);
    timings_pause();
    CUresult result = REAL(cuGreenCtxDestroy)(green);
    timings_resume(result == CUDA_SUCCESS ? context : NULL);
    for (CUdevice device = 0; device < share.first.card_count; device++) {
        int card = card_of_device(device);
        if (card != NO_CARD) { /* it may have been the primary context's last user */
            LOCK_SCOPE(&cards[card].mutex);
            release_locked(release_nothing, card, device);
        }
    }
    account_suspect_growth();
    return result;
}
