/* Streams, and the way that every piece of work takes through one. */
#include "graphs.h"
#include "memory.h"

static void destroy_stream(void *stream) {
    capture_leave(stream);
}

CUstream stream_new(CUcontext context, unsigned flags) {
    CUstream stream = NEW_OBJECT(struct CUstream_st, KIND_STREAM, context, destroy_stream);
    stream->flags = flags;
    return stream;
}

static bool is_own_default(const struct CUstream_st *stream, CUcontext context) {
    return is_a(stream, KIND_STREAM) && stream->object.context == context && stream->is_per_thread &&
           pthread_equal(stream->thread, pthread_self());
}

static CUstream per_thread_stream(CUcontext context) {
    static __thread CUstream latest;
    if (is_own_default(latest, context))
        return latest;
    for (struct object *object = context->newest_object; object; object = object->next)
        if (is_own_default((CUstream)object, context))
            return latest = (CUstream)object;
    latest = stream_new(context, CU_STREAM_DEFAULT);
    latest->is_per_thread = true;
    latest->thread = pthread_self();
    return latest;
}

/* Turns the special handles into the current context's streams, and checks the stream and its context. */
CUresult resolve_stream(CUstream *stream) {
    if ((uintptr_t)*stream > (uintptr_t)CU_STREAM_PER_THREAD) {
        REQUIRE_HANDLE(*stream, KIND_STREAM);
        return check_context((*stream)->object.context);
    }
    CUcontext context;
    TRY(current_context(&context));
    *stream = *stream == CU_STREAM_PER_THREAD ? per_thread_stream(context) : context->legacy_stream;
    return CUDA_SUCCESS;
}

void occupy(CUstream stream, uint64_t duration_ns, CUevent event) {
    CUcontext context = stream->object.context;
    context->last_ticket = stream->last_ticket = enqueue(context->device, duration_ns, event);
    if (!(stream->flags & CU_STREAM_NON_BLOCKING))
        context->last_blocking_ticket = stream->last_ticket;
}

/* The legacy stream also waits for every stream that is not marked non-blocking. */
static uint64_t last_ticket(CUstream stream) {
    CUcontext context = stream->object.context;
    return stream == context->legacy_stream ? context->last_blocking_ticket : stream->last_ticket;
}

/* Later work may need what a host function writes, so its caller waits for the stream and runs it. */
static CUresult perform_host_call(CUstream stream, const struct operation *operation, uint64_t *earlier_ns) {
    if (*earlier_ns)
        occupy(stream, *earlier_ns, NULL);
    *earlier_ns = 0;
    wait_for_ticket(stream->object.context->device, last_ticket(stream));
    driver_call_host(operation->host.function, operation->host.data);
    return CUDA_SUCCESS;
}

/* Does the work, and adds the GPU time that it takes to `duration_ns`. */
CUresult perform(CUstream stream, const struct operation *operation, uint64_t *duration_ns) {
    CUcontext context = stream->object.context;
    switch (operation->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return perform_kernel(context, operation, duration_ns);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return perform_copy(context->device, operation, duration_ns);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return perform_fill(&operation->fill, duration_ns);
    case CU_GRAPH_NODE_TYPE_HOST:
        return perform_host_call(stream, operation, duration_ns);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return perform_graph_allocation(operation);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return perform_graph_free(operation);
    case CU_GRAPH_NODE_TYPE_GRAPH:
        return perform_graph(stream, operation->child, duration_ns);
    default:
        return CUDA_SUCCESS;
    }
}

/* `stream` has been resolved. */
CUresult submit(CUstream stream, const struct operation *operation) {
    if (stream->capture)
        return capture_operation(stream, operation);
    if (stream == stream->object.context->legacy_stream)
        TRY(check_legacy_stream(stream->object.context));
    uint64_t duration_ns = 0;
    CUresult result = perform(stream, operation, &duration_ns);
    if (duration_ns)
        occupy(stream, duration_ns, NULL);
    return result;
}

CUresult report_fault(CUcontext context) {
    context->fault = context->unreported_fault;
    return check_context(context);
}

/* What every synchronising call does. It is here that pools give back what is over their threshold. */
CUresult finish_waiting(CUcontext context, uint64_t ticket) {
    int device = context->device;
    wait_for_ticket(device, ticket);
    pools_trim(device, true);
    return report_fault(context);
}

CUresult synchronize_context(CUcontext context) {
    TRY(check_context(context));
    TRY(check_context_not_capturing(context));
    return finish_waiting(context, context->last_ticket);
}

static CUresult await(CUstream stream, bool blocks) {
    TRY(resolve_stream(&stream));
    TRY(check_not_capturing(stream));
    TRY(check_capture_safety());
    CUcontext context = stream->object.context;
    if (blocks)
        return finish_waiting(context, last_ticket(stream));
    return ticket_finished(context->device, last_ticket(stream)) ? report_fault(context)
                                                                 : CUDA_ERROR_NOT_READY;
}

STREAM_ENTRY(cuStreamSynchronize, (CUstream stream), await(stream, true))
STREAM_ENTRY(cuStreamQuery, (CUstream stream), await(stream, false))

API CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(stream && flags <= CU_STREAM_NON_BLOCKING);
    *stream = stream_new(context, flags);
    return CUDA_SUCCESS;
}

/* The range of priorities is 0 to 0, and any other is clamped into it. */
API CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    (void)priority;
    return cuStreamCreate(stream, flags);
}

API CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    ENTER_CONTEXT();
    if (least)
        *least = 0;
    if (greatest)
        *greatest = 0;
    return CUDA_SUCCESS;
}

API CUresult cuStreamDestroy_v2(CUstream stream) {
    ENTER();
    REQUIRE_HANDLE(stream, KIND_STREAM);
    object_free(stream);
    return CUDA_SUCCESS;
}

API CUresult cuStreamDestroy(CUstream stream) {
    return cuStreamDestroy_v2(stream);
}

#define STREAM_QUERY(name, type, value)                                                                      \
    static CUresult answer_##name(CUstream stream, type *answer) {                                           \
        TRY(resolve_stream(&stream));                                                                        \
        REQUIRE(answer);                                                                                     \
        *answer = value;                                                                                     \
        return CUDA_SUCCESS;                                                                                 \
    }                                                                                                        \
    STREAM_ENTRY(name, (CUstream stream, type * answer), answer_##name(stream, answer))

STREAM_QUERY(cuStreamGetCtx, CUcontext, stream->object.context)
STREAM_QUERY(cuStreamGetDevice, CUdevice, stream->object.context->device)
STREAM_QUERY(cuStreamGetFlags, unsigned, stream->flags)
STREAM_QUERY(cuStreamGetPriority, int, 0)
STREAM_QUERY(cuStreamGetId, unsigned long long, stream->object.serial)

static CUresult get_contexts(CUstream stream, CUcontext *context, CUgreenCtx *green) {
    if (green)
        *green = NULL;
    return answer_cuStreamGetCtx(stream, context);
}

STREAM_ENTRY(cuStreamGetCtx_v2, (CUstream stream, CUcontext *context, CUgreenCtx *green),
             get_contexts(stream, context, green))

static CUresult call_host(CUstream stream, CUhostFn function, void *data) {
    TRY(resolve_stream(&stream));
    REQUIRE(function);
    return submit(stream, &(struct operation){.type = CU_GRAPH_NODE_TYPE_HOST, .host = {function, data}});
}

STREAM_ENTRY(cuLaunchHostFunc, (CUstream stream, CUhostFn function, void *data),
             call_host(stream, function, data))
STREAM_ENTRY(cuLaunchHostFunc_v2, (CUstream stream, CUhostFn function, void *data, unsigned wait_mode),
             wait_mode <= 1 ? call_host(stream, function, data) : CUDA_ERROR_INVALID_VALUE)

struct callback {
    CUstreamCallback function;
    CUstream named_stream;
    CUresult status;
    void *data;
};

static void run_callback(void *data) {
    const struct callback *callback = data;
    callback->function(callback->named_stream, callback->status, callback->data);
}

/* A callback cannot be captured, so it has run by the time that this returns. */
static CUresult add_callback(CUstream stream, CUstreamCallback function, void *data, unsigned flags) {
    struct callback callback = {.function = function, .named_stream = stream, .data = data};
    TRY(resolve_stream(&stream));
    REQUIRE(function && !flags);
    TRY(check_not_capturing(stream));
    callback.status = stream->object.context->unreported_fault;
    return call_host(stream, run_callback, &callback);
}

STREAM_ENTRY(cuStreamAddCallback, (CUstream stream, CUstreamCallback function, void *data, unsigned flags),
             add_callback(stream, function, data, flags))
