/* Executable graphs. One launch is one item on the timeline, as long as all its nodes together. */
#include "graphs.h"

enum { INSTANTIATE_SUCCESS = 0, INSTANTIATE_ERROR = 1, KNOWN_FLAGS = 15 };

struct CUgraphExec_st {
    struct object object;
    CUgraph graph;
    bool has_memory_nodes, frees_on_launch;
};

static void destroy_executable(void *executable) {
    object_free(((CUgraphExec)executable)->graph);
}

static CUresult instantiate(CUgraphExec *created, CUgraph graph, unsigned long long flags) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(created && is_a(graph, KIND_GRAPH) && flags <= KNOWN_FLAGS);
    CUgraphExec executable = *created =
        NEW_OBJECT(struct CUgraphExec_st, KIND_GRAPH_EXEC, context, destroy_executable);
    executable->graph = graph_clone(graph);
    executable->has_memory_nodes = has_memory_nodes(graph);
    executable->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    return CUDA_SUCCESS;
}

static CUresult upload(CUgraphExec executable, CUstream stream) {
    TRY(resolve_stream(&stream));
    REQUIRE(is_a(executable, KIND_GRAPH_EXEC));
    return reserve_graph_memory(executable->graph);
}

static CUresult instantiate_with(CUgraphExec *created, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options,
                                 CUstream default_stream) {
    REQUIRE(options);
    options->hErrNode_out = NULL;
    options->result_out = INSTANTIATE_ERROR;
    TRY(instantiate(created, graph, options->flags));
    CUresult result = CUDA_SUCCESS;
    if (options->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
        result = upload(*created, options->hUploadStream ? options->hUploadStream : default_stream);
    if (result)
        object_free(*created);
    else
        options->result_out = INSTANTIATE_SUCCESS;
    return result;
}

static CUresult launch(CUgraphExec executable, CUstream stream) {
    TRY(resolve_stream(&stream));
    REQUIRE(is_a(executable, KIND_GRAPH_EXEC));
    TRY(check_not_capturing(stream));
    if (executable->frees_on_launch)
        free_graph_allocations(executable->graph);
    if (executable->has_memory_nodes)
        TRY(reserve_graph_memory(executable->graph));
    return submit(stream, &(struct operation){.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = executable->graph});
}

/* The first two versions also take an error log, which is left alone. */
ENTRY(cuGraphInstantiate, (CUgraphExec * executable, CUgraph graph), instantiate(executable, graph, 0))
ENTRY(cuGraphInstantiate_v2, (CUgraphExec * executable, CUgraph graph), instantiate(executable, graph, 0))
ENTRY(cuGraphInstantiateWithFlags, (CUgraphExec * executable, CUgraph graph, unsigned long long flags),
      instantiate(executable, graph, flags))
ENTRY(cuGraphInstantiateWithParams,
      (CUgraphExec * executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options),
      instantiate_with(executable, graph, options, CU_STREAM_LEGACY))
ENTRY(cuGraphInstantiateWithParams_ptsz,
      (CUgraphExec * executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options),
      instantiate_with(executable, graph, options, CU_STREAM_PER_THREAD))
STREAM_ENTRY(cuGraphUpload, (CUgraphExec executable, CUstream stream), upload(executable, stream))
STREAM_ENTRY(cuGraphLaunch, (CUgraphExec executable, CUstream stream), launch(executable, stream))

API CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER();
    REQUIRE(is_a(executable, KIND_GRAPH_EXEC));
    object_free(executable);
    return CUDA_SUCCESS;
}
