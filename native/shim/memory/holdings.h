/* The allocations that belong to a context, and go when it does. */
#ifndef GPUPOOL_HOLDINGS_H
#define GPUPOOL_HOLDINGS_H

#include "core/cards.h"
#include "core/handle_map.h"

enum holding_kind { HOLDING_POINTER, HOLDING_ARRAY, HOLDING_KINDS };

/* A change to one holding, between the two halves of a hook. */
struct change {
    enum holding_kind kind;
    struct record record;
    bool begun;
};

/* Reserves memory in the current context. False if it does not fit. */
bool holding_reserve(struct change *change, enum holding_kind kind, uint64_t bytes);
/* Takes the driver's answer, and returns it. The handle and size count only on success. */
CUresult holding_created(struct change *change, CUresult result, uint64_t handle, uint64_t bytes);

/* The record goes before the driver's call, after which another thread could be given the same handle. */
struct change holding_take(enum holding_kind kind, uint64_t handle);
CUresult holding_destroyed(struct change *change, CUresult result);

void holding_imported(uint64_t pointer, uint64_t excused_bytes);

/* Gives back what a destroyed context held. NULL stands for every context on the card. */
void holdings_drop(int card, CUcontext context);

/* What the driver takes for an allocation of this size. */
uint64_t footprint_bytes(uint64_t bytes);

#endif
