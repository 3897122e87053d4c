/* Events. Each is an item of no length on the timeline, so what lies between two includes others' turns. */
#include "work.h"

API CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(event && flags < 2 * CU_EVENT_INTERPROCESS);
    *event = NEW_OBJECT(struct CUevent_st, KIND_EVENT, context, NULL);
    (*event)->flags = flags;
    return CUDA_SUCCESS;
}

API CUresult cuEventDestroy_v2(CUevent event) {
    ENTER();
    REQUIRE_HANDLE(event, KIND_EVENT);
    object_free(event);
    return CUDA_SUCCESS;
}

API CUresult cuEventDestroy(CUevent event) {
    return cuEventDestroy_v2(event);
}

static CUresult record(CUevent event, CUstream stream) {
    TRY(resolve_stream(&stream));
    CUcontext context = stream->object.context;
    REQUIRE_OR(is_a(event, KIND_EVENT) && event->object.context == context, CUDA_ERROR_INVALID_HANDLE);
    if ((event->capture_id = capture_id(stream)))
        return CUDA_SUCCESS;
    TRY(check_not_capturing(stream));
    occupy(stream, 0, event);
    event->ticket = stream->last_ticket;
    return CUDA_SUCCESS;
}

STREAM_ENTRY(cuEventRecord, (CUevent event, CUstream stream), record(event, stream))
STREAM_ENTRY(cuEventRecordWithFlags, (CUevent event, CUstream stream, unsigned flags),
             flags ? CUDA_ERROR_NOT_SUPPORTED : record(event, stream))

static CUresult check_event(CUevent event) {
    REQUIRE_HANDLE(event, KIND_EVENT);
    REQUIRE_OR(!event->capture_id, CUDA_ERROR_CAPTURED_EVENT);
    return check_context(event->object.context);
}

static bool has_finished(CUevent event) {
    return ticket_finished(event->object.context->device, event->ticket);
}

API CUresult cuEventQuery(CUevent event) {
    ENTER();
    TRY(check_event(event));
    TRY(check_capture_safety());
    return has_finished(event) ? report_fault(event->object.context) : CUDA_ERROR_NOT_READY;
}

API CUresult cuEventSynchronize(CUevent event) {
    ENTER();
    TRY(check_event(event));
    TRY(check_capture_safety());
    return finish_waiting(event->object.context, event->ticket);
}

API CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
    ENTER();
    REQUIRE(milliseconds);
    TRY(check_event(start));
    TRY(check_event(end));
    REQUIRE_OR(start->ticket && end->ticket && !((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING) &&
                   start->object.context == end->object.context,
               CUDA_ERROR_INVALID_HANDLE);
    REQUIRE_OR(has_finished(start) && has_finished(end), CUDA_ERROR_NOT_READY);
    *milliseconds = (float)((double)(int64_t)(event_time_ns(end) - event_time_ns(start)) / 1e6);
    return CUDA_SUCCESS;
}

API CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime_v2(milliseconds, start, end);
}

/* On one card the queue is in order already. For another card's event, the caller waits. */
static CUresult wait_in_stream(CUstream stream, CUevent event, unsigned flags) {
    TRY(resolve_stream(&stream));
    REQUIRE_HANDLE(event, KIND_EVENT);
    REQUIRE_OR(!flags, CUDA_ERROR_NOT_SUPPORTED);
    if (event->capture_id)
        return capture_join(stream, event->capture_id);
    REQUIRE_OR(!stream->capture || !event->ticket, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    if (event->object.context->device != stream->object.context->device)
        wait_for_ticket(event->object.context->device, event->ticket);
    else if (!has_finished(event))
        occupy(stream, 0, NULL);
    return CUDA_SUCCESS;
}

STREAM_ENTRY(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags),
             wait_in_stream(stream, event, flags))
