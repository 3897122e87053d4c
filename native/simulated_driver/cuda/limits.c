/* A context's limits. Raising one makes the context take more of the card. */
#include "memory.h"

enum { MAX_THREAD_STACK_BYTES = 512 << 10, LAST_LIMIT = 10 };
static const uint64_t DEFAULT_LIMITS[LIMIT_COUNT] = {1024, 8 * MIB, 8 * MIB};

void reset_limits(CUcontext context) {
    memcpy(context->limits, DEFAULT_LIMITS, sizeof DEFAULT_LIMITS);
}

/* What a limit costs beyond its default. A stack is set aside for every thread that the card can hold. */
static uint64_t limit_cost_bytes(CUcontext context, int limit, uint64_t value) {
    const struct card_spec *spec = &card_of(context->device)->spec;
    uint64_t copies =
        limit == CU_LIMIT_STACK_SIZE ? spec->multiprocessors * spec->threads_per_multiprocessor : 1;
    return round_up((value - min_u64(value, DEFAULT_LIMITS[limit])) * copies, PAGE_BYTES);
}

static CUresult set_limit(CUcontext context, int limit, uint64_t value) {
    REQUIRE(limit != CU_LIMIT_STACK_SIZE || value <= MAX_THREAD_STACK_BYTES);
    REQUIRE_OR(value <= MAX_ALLOCATION_BYTES, CUDA_ERROR_OUT_OF_MEMORY);
    uint64_t before = limit_cost_bytes(context, limit, context->limits[limit]),
             after = limit_cost_bytes(context, limit, value);
    if (after > before)
        TRY(charge(context->device, after - before));
    else
        refund(context->device, before - after);
    context->charged_bytes = context->charged_bytes - before + after;
    context->limits[limit] = value;
    return CUDA_SUCCESS;
}

CUresult grow_stack(CUcontext context, uint64_t thread_bytes) {
    return thread_bytes > context->limits[CU_LIMIT_STACK_SIZE]
               ? set_limit(context, CU_LIMIT_STACK_SIZE, thread_bytes)
               : CUDA_SUCCESS;
}

static CUresult check_limit(unsigned limit) {
    REQUIRE(limit <= LAST_LIMIT);
    return limit < LIMIT_COUNT ? CUDA_SUCCESS : CUDA_ERROR_UNSUPPORTED_LIMIT;
}

API CUresult cuCtxSetLimit(int limit, size_t value) {
    ENTER_CONTEXT();
    TRY(check_limit(limit));
    return set_limit(context, limit, value);
}

API CUresult cuCtxGetLimit(size_t *value, int limit) {
    ENTER_CONTEXT();
    REQUIRE(value);
    TRY(check_limit(limit));
    *value = context->limits[limit];
    return CUDA_SUCCESS;
}
