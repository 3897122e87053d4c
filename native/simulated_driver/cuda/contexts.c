/* Contexts: what they cost, how they end, and each thread's stack of them. */
#include "memory.h"
#include "work.h"

enum { MAX_STACKED_CONTEXTS = 64 };

static __thread struct {
    CUcontext contexts[MAX_STACKED_CONTEXTS];
    int depth;
} stack;

static CUcontext top_context(void) {
    return stack.depth ? stack.contexts[stack.depth - 1] : NULL;
}

/* The context that does the work for the one named, or else for the thread's. */
static CUcontext working_context(CUcontext named) {
    CUcontext context = named ? named : top_context();
    return is_a(context, KIND_CONTEXT) && context->parent ? context->parent : context;
}

CUresult check_context(CUcontext context) {
    REQUIRE_OR(is_a(context, KIND_CONTEXT), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE_OR(context->active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    const struct card *card = card_of(context->device);
    if (__atomic_load_n(&card->fatal_faults, __ATOMIC_ACQUIRE) != context->fatal_faults_seen)
        return card->fatal_result;
    return context->fault;
}

CUresult current_context(CUcontext *context) {
    return check_context(*context = working_context(NULL));
}

static void count_context(int device, int change) {
    machine_lock();
    machine->processes[own_process].contexts[devices[device].card] += change;
    machine_unlock();
}

static bool compute_mode_admits(int card) {
    enum compute_mode mode = machine->cards[card].compute_mode;
    if (mode != COMPUTE_EXCLUSIVE_PROCESS)
        return mode == COMPUTE_DEFAULT;
    bool taken = false;
    machine_lock();
    machine_sweep();
    for (int index = 0; index < machine->process_end; index++) {
        const struct process *process = &machine->processes[index];
        taken |= index != own_process && process->attached && process->contexts[card];
    }
    machine_unlock();
    return !taken;
}

static CUresult activate(CUcontext context) {
    const struct card *card = card_of(context->device);
    REQUIRE_OR(!card->lost && card_opens(devices[context->device].card), CUDA_ERROR_DEVICE_UNAVAILABLE);
    REQUIRE_OR(compute_mode_admits(devices[context->device].card), CUDA_ERROR_DEVICE_UNAVAILABLE);
    TRY(charge(context->device, card->spec.context_mib * MIB));
    context->charged_bytes = card->spec.context_mib * MIB;
    context->fatal_faults_seen = __atomic_load_n(&card->fatal_faults, __ATOMIC_ACQUIRE);
    context->fault = context->unreported_fault = CUDA_SUCCESS;
    context->cache_config = CU_FUNC_CACHE_PREFER_NONE;
    context->attachments = 0;
    reset_limits(context);
    context->legacy_stream = stream_new(context, CU_STREAM_DEFAULT);
    context->active = true;
    count_context(context->device, 1);
    return CUDA_SUCCESS;
}

/* Pool and virtual memory belong to the process, and stay. */
static void deactivate(CUcontext context) {
    wait_for_ticket(context->device, context->last_ticket);
    if (!context->active)
        return;
    context->active = false;
    while (context->newest_object)
        object_free(context->newest_object);
    refund(context->device, context->charged_bytes);
    count_context(context->device, -1);
}

static CUcontext context_new(int device) {
    CUcontext context = NEW_OBJECT(struct CUctx_st, KIND_CONTEXT, NULL, NULL);
    context->device = device;
    return context;
}

static CUresult push(CUcontext context) {
    REQUIRE_OR(is_a(context, KIND_CONTEXT), CUDA_ERROR_INVALID_CONTEXT);
    REQUIRE_OR(stack.depth < MAX_STACKED_CONTEXTS, CUDA_ERROR_OUT_OF_MEMORY);
    stack.contexts[stack.depth++] = context;
    return CUDA_SUCCESS;
}

static CUresult pop(CUcontext *context) {
    REQUIRE_OR(stack.depth, CUDA_ERROR_INVALID_CONTEXT);
    if (context)
        *context = top_context();
    stack.depth--;
    return CUDA_SUCCESS;
}

static CUresult create(CUcontext *created, unsigned flags, CUdevice device) {
    REQUIRE_DEVICE(device);
    REQUIRE(created);
    REQUIRE_OR(stack.depth < MAX_STACKED_CONTEXTS, CUDA_ERROR_OUT_OF_MEMORY);
    CUcontext context = context_new(device);
    context->flags = flags;
    CUresult result = activate(context);
    if (result)
        object_free(context);
    return result ? result : push(*created = context);
}

static CUresult destroy(CUcontext context) {
    REQUIRE(context);
    REQUIRE_OR(is_a(context, KIND_CONTEXT) && !context->is_primary && !context->parent,
               CUDA_ERROR_INVALID_CONTEXT);
    deactivate(context);
    stack.depth -= top_context() == context;
    if (is_a(context, KIND_CONTEXT))
        object_free(context);
    return CUDA_SUCCESS;
}

ENTRY(cuCtxCreate, (CUcontext * context, unsigned flags, CUdevice device), create(context, flags, device))
ENTRY(cuCtxCreate_v2, (CUcontext * context, unsigned flags, CUdevice device), create(context, flags, device))
ENTRY(cuCtxCreate_v3,
      (CUcontext * context, const void *affinities, int count, unsigned flags, CUdevice device),
      affinities &&count ? CUDA_ERROR_NOT_SUPPORTED : create(context, flags, device))
ENTRY(cuCtxCreate_v4, (CUcontext * context, void *const *affinities, unsigned flags, CUdevice device),
      affinities && *affinities ? CUDA_ERROR_NOT_SUPPORTED : create(context, flags, device))
ENTRY(cuCtxDestroy, (CUcontext context), destroy(context))
ENTRY(cuCtxDestroy_v2, (CUcontext context), destroy(context))
ENTRY(cuCtxPushCurrent, (CUcontext context), push(context))
ENTRY(cuCtxPushCurrent_v2, (CUcontext context), push(context))
ENTRY(cuCtxPopCurrent, (CUcontext * context), pop(context))
ENTRY(cuCtxPopCurrent_v2, (CUcontext * context), pop(context))

API CUresult cuCtxAttach(CUcontext *attached, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(attached && !flags);
    (*attached = top_context())->attachments++;
    return CUDA_SUCCESS;
}

/* Undoes one cuCtxAttach, or else the context's creation. */
API CUresult cuCtxDetach(CUcontext context) {
    ENTER();
    REQUIRE_OR(is_a(context, KIND_CONTEXT) && context == top_context(), CUDA_ERROR_INVALID_CONTEXT);
    if (!context->attachments)
        return destroy(context);
    context->attachments--;
    return CUDA_SUCCESS;
}

API CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER();
    REQUIRE_OR(!context || is_a(context, KIND_CONTEXT), CUDA_ERROR_INVALID_CONTEXT);
    stack.depth -= stack.depth > 0;
    return context ? push(context) : CUDA_SUCCESS;
}

API CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER();
    REQUIRE(context);
    *context = top_context();
    return CUDA_SUCCESS;
}

/* Declares `context`: the one named, or else the thread's. A fault does not stop these queries. */
#define ENTER_QUERY(named, output)                                                                           \
    ENTER();                                                                                                 \
    CUcontext context = working_context(named);                                                              \
    REQUIRE_OR(is_a(context, KIND_CONTEXT), CUDA_ERROR_INVALID_CONTEXT);                                     \
    REQUIRE_OR(context->active, CUDA_ERROR_CONTEXT_IS_DESTROYED);                                            \
    REQUIRE(output)

API CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext named) {
    ENTER_QUERY(named, device);
    *device = context->device;
    return CUDA_SUCCESS;
}

API CUresult cuCtxGetDevice(CUdevice *device) {
    return cuCtxGetDevice_v2(device, NULL);
}

API CUresult cuCtxGetId(CUcontext named, unsigned long long *id) {
    ENTER_QUERY(named, id);
    *id = context->legacy_stream->object.serial; /* new after a reset, as the id must be */
    return CUDA_SUCCESS;
}

API CUresult cuCtxGetApiVersion(CUcontext named, unsigned *version) {
    ENTER_QUERY(named, version);
    *version = 3020;
    return CUDA_SUCCESS;
}

API CUresult cuCtxGetFlags(unsigned *flags) {
    ENTER_CONTEXT();
    REQUIRE(flags);
    *flags = context->flags;
    return CUDA_SUCCESS;
}

API CUresult cuCtxSetFlags(unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(flags <= CU_CTX_FLAGS_MASK);
    context->flags = flags;
    return CUDA_SUCCESS;
}

ENTRY(cuCtxSynchronize, (void), synchronize_context(working_context(NULL)))
ENTRY(cuCtxSynchronize_v2, (CUcontext named), synchronize_context(working_context(named)))

static CUcontext primary_of(int device) {
    if (!devices[device].primary)
        (devices[device].primary = context_new(device))->is_primary = true;
    return devices[device].primary;
}

CUresult retain_primary(CUcontext *context, CUdevice device) {
    REQUIRE_DEVICE(device);
    REQUIRE(context);
    if (!primary_of(device)->active)
        TRY(activate(primary_of(device)));
    devices[device].primary_users++;
    *context = primary_of(device);
    return CUDA_SUCCESS;
}

CUresult release_primary(CUdevice device) {
    REQUIRE_DEVICE(device);
    REQUIRE_OR(devices[device].primary_users, CUDA_ERROR_INVALID_CONTEXT);
    if (devices[device].primary_users == 1)
        wait_for_ticket(device, primary_of(device)->last_ticket); /* another thread may retain it meanwhile */
    if (devices[device].primary_users && !--devices[device].primary_users)
        deactivate(primary_of(device));
    return CUDA_SUCCESS;
}

static CUresult reset_primary(CUdevice device) {
    REQUIRE_DEVICE(device);
    deactivate(primary_of(device));
    return CUDA_SUCCESS;
}

static CUresult set_primary_flags(CUdevice device, unsigned flags) {
    REQUIRE_DEVICE(device);
    primary_of(device)->flags = flags;
    return CUDA_SUCCESS;
}

ENTRY(cuDevicePrimaryCtxRetain, (CUcontext * context, CUdevice device), retain_primary(context, device))
ENTRY(cuDevicePrimaryCtxRelease, (CUdevice device), release_primary(device))
ENTRY(cuDevicePrimaryCtxRelease_v2, (CUdevice device), release_primary(device))
ENTRY(cuDevicePrimaryCtxReset, (CUdevice device), reset_primary(device))
ENTRY(cuDevicePrimaryCtxReset_v2, (CUdevice device), reset_primary(device))
ENTRY(cuDevicePrimaryCtxSetFlags, (CUdevice device, unsigned flags), set_primary_flags(device, flags))
ENTRY(cuDevicePrimaryCtxSetFlags_v2, (CUdevice device, unsigned flags), set_primary_flags(device, flags))

API CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER();
    REQUIRE_DEVICE(device);
    REQUIRE(flags && active);
    *flags = primary_of(device)->flags;
    *active = primary_of(device)->active;
    return CUDA_SUCCESS;
}
