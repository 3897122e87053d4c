/* Stream capture, with the rules that make a stray call spoil it. */
#include "graphs.h"

struct capture {
    CUgraph graph;
    CUstream origin;
    CUcontext context;
    pthread_t thread;
    int mode;
    bool is_invalidated;
    CUstream *streams; /* the origin, and those that have joined it */
    size_t stream_count;
    struct capture *next;
};

static struct capture *captures;
static __thread int thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult invalidate(struct capture *capture, CUresult result) {
    capture->is_invalidated = true;
    return result;
}

/* For the calls that are unsafe during a capture, such as allocating and waiting. A thread that is not in
 * relaxed mode may not make one during its own capture, nor, in global mode, during anyone's global one. */
CUresult check_capture_safety(void) {
    if (!captures || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next) {
        bool is_own = pthread_equal(capture->thread, pthread_self());
        if (is_own ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                   : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                         thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
            return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return CUDA_SUCCESS;
}

static struct capture *find_capture(CUcontext context, bool only_blocking) {
    for (struct capture *capture = captures; capture; capture = capture->next)
        if (capture->context == context &&
            !(only_blocking && capture->origin->flags & CU_STREAM_NON_BLOCKING))
            return capture;
    return NULL;
}

CUresult check_legacy_stream(CUcontext context) {
    struct capture *capture = find_capture(context, true);
    return capture ? invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

CUresult check_context_not_capturing(CUcontext context) {
    struct capture *capture = find_capture(context, false);
    return capture ? invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

CUresult check_not_capturing(CUstream stream) {
    if (stream == stream->object.context->legacy_stream)
        return check_legacy_stream(stream->object.context);
    return stream->capture ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
                           : CUDA_SUCCESS;
}

CUresult capture_operation(CUstream stream, const struct operation *operation) {
    REQUIRE_OR(!stream->capture->is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    graph_add(stream->capture->graph, operation);
    return CUDA_SUCCESS;
}

uint64_t capture_id(CUstream stream) {
    return stream->capture ? stream->capture->graph->object.serial : 0;
}

static void add_stream(struct capture *capture, CUstream stream) {
    capture->streams = host_resize(capture->streams, (capture->stream_count + 1) * sizeof(CUstream));
    capture->streams[capture->stream_count++] = stream;
    stream->capture = capture;
}

CUresult capture_join(CUstream stream, uint64_t id) {
    struct capture *capture = captures;
    while (capture && capture->graph->object.serial != id)
        capture = capture->next;
    REQUIRE(capture);
    if (stream == stream->object.context->legacy_stream)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture)
        add_stream(capture, stream);
    return stream->capture == capture ? CUDA_SUCCESS : invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
}

/* Returns the graph, or NULL if the capture was spoilt. */
static CUgraph close_capture(struct capture *capture) {
    struct capture **link = &captures;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    for (size_t index = 0; index < capture->stream_count; index++)
        if (capture->streams[index]->capture == capture)
            capture->streams[index]->capture = NULL;
    CUgraph graph = capture->is_invalidated ? NULL : capture->graph;
    if (!graph && is_a(capture->graph, KIND_GRAPH))
        object_free(capture->graph);
    free(capture->streams);
    free(capture);
    return graph;
}

/* A stream is being destroyed. */
void capture_leave(CUstream stream) {
    if (stream->capture && stream->capture->origin == stream) {
        stream->capture->is_invalidated = true;
        close_capture(stream->capture);
    }
    stream->capture = NULL;
}

static CUresult begin(CUstream stream, unsigned mode) {
    TRY(resolve_stream(&stream));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    REQUIRE_OR(stream != stream->object.context->legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE_OR(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    struct capture *capture = host_resize(NULL, sizeof *capture);
    *capture = (struct capture){.graph = graph_new(),
                                .origin = stream,
                                .context = stream->object.context,
                                .thread = pthread_self(),
                                .mode = (int)mode,
                                .next = captures};
    add_stream(captures = capture, stream);
    return CUDA_SUCCESS;
}

static CUresult end(CUstream stream, CUgraph *graph) {
    TRY(resolve_stream(&stream));
    struct capture *capture = stream->capture;
    REQUIRE(graph);
    REQUIRE_OR(capture, CUDA_ERROR_ILLEGAL_STATE);
    REQUIRE_OR(capture->origin == stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    REQUIRE_OR(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                   pthread_equal(capture->thread, pthread_self()),
               CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    return (*graph = close_capture(capture)) ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

static CUresult get_status(CUstream stream, int *status) {
    TRY(resolve_stream(&stream));
    REQUIRE(status);
    CUcontext context = stream->object.context;
    REQUIRE_OR(stream != context->legacy_stream || !find_capture(context, true),
               CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    *status = !stream->capture                  ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->is_invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

/* Nodes run in order, so the next one depends on the latest alone, by a plain edge. */
static CUresult describe(CUstream stream, int *status, cuuint64_t *id, CUgraph *graph,
                         const CUgraphNode **dependencies, const void **edges, size_t *count) {
    static const uint64_t PLAIN_EDGE = 0;
    TRY(resolve_stream(&stream));
    TRY(get_status(stream, status));
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUDA_SUCCESS;
    CUgraph captured = stream->capture->graph;
    if (id)
        *id = capture_id(stream);
    if (graph)
        *graph = captured;
    if (dependencies)
        *dependencies = captured->node_count ? &captured->nodes[captured->node_count - 1] : NULL;
    if (edges)
        *edges = &PLAIN_EDGE;
    if (count)
        *count = captured->node_count > 0;
    return CUDA_SUCCESS;
}

STREAM_ENTRY(cuStreamGetCaptureInfo, (CUstream stream, int *status, cuuint64_t *id),
             describe(stream, status, id, NULL, NULL, NULL, NULL))
STREAM_ENTRY(cuStreamGetCaptureInfo_v2,
             (CUstream stream, int *status, cuuint64_t *id, CUgraph *graph, const CUgraphNode **dependencies,
              size_t *count),
             describe(stream, status, id, graph, dependencies, NULL, count))
STREAM_ENTRY(cuStreamGetCaptureInfo_v3,
             (CUstream stream, int *status, cuuint64_t *id, CUgraph *graph, const CUgraphNode **dependencies,
              const void **edges, size_t *count),
             describe(stream, status, id, graph, dependencies, edges, count))
STREAM_ENTRY(cuStreamBeginCapture, (CUstream stream), begin(stream, CU_STREAM_CAPTURE_MODE_GLOBAL))
STREAM_ENTRY(cuStreamBeginCapture_v2, (CUstream stream, int mode), begin(stream, mode))
STREAM_ENTRY(cuStreamEndCapture, (CUstream stream, CUgraph *graph), end(stream, graph))
STREAM_ENTRY(cuStreamIsCapturing, (CUstream stream, int *status), get_status(stream, status))

API CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
    REQUIRE(mode && (unsigned)*mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    int previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
