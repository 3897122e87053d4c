/* Building and reading graphs. */
#include "graphs.h"
#include "memory.h"

static void destroy_node(void *object) {
    struct operation *operation = &((CUgraphNode)object)->operation;
    if (operation->type == CU_GRAPH_NODE_TYPE_KERNEL)
        free(operation->kernel.parameters);
    if (operation->type == CU_GRAPH_NODE_TYPE_GRAPH)
        object_free(operation->child);
}

static void destroy_graph(void *object) {
    CUgraph graph = object;
    while (graph->node_count)
        object_free(graph->nodes[--graph->node_count]);
    free(graph->nodes);
}

CUgraph graph_new(void) {
    return NEW_OBJECT(struct CUgraph_st, KIND_GRAPH, NULL, destroy_graph);
}

CUgraph graph_clone(CUgraph graph) {
    CUgraph clone = graph_new();
    for (size_t index = 0; index < graph->node_count; index++)
        graph_add(clone, &graph->nodes[index]->operation);
    return clone;
}

/* The node gets its own copy of a kernel's parameters, or of a child graph. */
CUgraphNode graph_add(CUgraph graph, const struct operation *operation) {
    CUgraphNode node = NEW_OBJECT(struct CUgraphNode_st, KIND_NODE, NULL, destroy_node);
    node->graph = graph;
    node->operation = *operation;
    if (operation->type == CU_GRAPH_NODE_TYPE_KERNEL) {
        size_t bytes = operation->kernel.parameter_bytes;
        node->operation.kernel.parameters =
            memcpy(host_resize(NULL, bytes), operation->kernel.parameters, bytes);
    }
    if (operation->type == CU_GRAPH_NODE_TYPE_GRAPH)
        node->operation.child = graph_clone(operation->child);
    if (!(graph->node_count & (graph->node_count + 1)))
        graph->nodes = host_resize(graph->nodes, (2 * graph->node_count + 1) * sizeof(CUgraphNode));
    return graph->nodes[graph->node_count++] = node;
}

CUresult perform_graph(CUstream stream, CUgraph graph, uint64_t *duration_ns) {
    for (size_t index = 0; index < graph->node_count; index++)
        TRY(perform(stream, &graph->nodes[index]->operation, duration_ns));
    return CUDA_SUCCESS;
}

API CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    ENTER();
    REQUIRE(graph && !flags);
    *graph = graph_new();
    return CUDA_SUCCESS;
}

API CUresult cuGraphClone(CUgraph *clone, CUgraph graph) {
    ENTER();
    REQUIRE(clone && is_a(graph, KIND_GRAPH));
    REQUIRE_OR(!has_memory_nodes(graph), CUDA_ERROR_NOT_SUPPORTED);
    *clone = graph_clone(graph);
    return CUDA_SUCCESS;
}

API CUresult cuGraphDestroy(CUgraph graph) {
    ENTER();
    REQUIRE(is_a(graph, KIND_GRAPH));
    object_free(graph);
    return CUDA_SUCCESS;
}

/* Where a node goes: the first parameters of every call that adds one. */
struct placement {
    CUgraphNode *node;
    CUgraph graph;
    const CUgraphNode *dependencies;
    size_t count;
};

#define PLACEMENT_PARAMETERS CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count
#define PLACEMENT ((struct placement){node, graph, dependencies, count})

static CUresult add(struct placement place, struct operation operation) {
    REQUIRE(place.node && is_a(place.graph, KIND_GRAPH) && (place.dependencies || !place.count));
    for (size_t index = 0; index < place.count; index++)
        REQUIRE(is_a(place.dependencies[index], KIND_NODE) &&
                place.dependencies[index]->graph == place.graph);
    *place.node = graph_add(place.graph, &operation);
    return CUDA_SUCCESS;
}

static CUresult add_kernel(struct placement place, const CUDA_KERNEL_NODE_PARAMS *given, size_t given_bytes) {
    REQUIRE(given);
    CUDA_KERNEL_NODE_PARAMS request = {0};
    memcpy(&request, given, given_bytes);
    CUcontext context = request.func ? NULL : request.ctx;
    TRY(context ? check_context(context) : current_context(&context));
    request.func = request.func ? request.func : (CUfunction)request.kern;
    char parameters[PTX_MAX_PARAMETER_BYTES];
    struct operation operation;
    TRY(plan_kernel(context, &request, parameters, &operation));
    return add(place, operation);
}

static CUresult add_fill(struct placement place, const CUDA_MEMSET_NODE_PARAMS *fill) {
    REQUIRE(fill);
    return add(place, (struct operation){.type = CU_GRAPH_NODE_TYPE_MEMSET, .fill = *fill});
}

static CUresult add_child(struct placement place, CUgraph child) {
    REQUIRE(is_a(child, KIND_GRAPH));
    REQUIRE_OR(!has_memory_nodes(child), CUDA_ERROR_NOT_SUPPORTED);
    return add(place, (struct operation){.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = child});
}

static CUresult add_allocation(struct placement place, CUDA_MEM_ALLOC_NODE_PARAMS *request) {
    int device;
    struct operation operation;
    REQUIRE(request && request->poolProps.allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
            !request->poolProps.handleTypes);
    TRY(location_device(request->poolProps.location, &device));
    TRY(plan_graph_allocation(device, request->bytesize, &operation));
    request->dptr = operation.memory.address;
    return add(place, operation);
}

static CUresult add_free(struct placement place, CUdeviceptr pointer) {
    const struct allocation *live = allocation_at(pointer);
    REQUIRE(is_device_address(pointer) && (!live || live->origin == ORIGIN_GRAPH));
    return add(place,
               (struct operation){.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .memory = {.address = pointer}});
}

static CUresult add_any(struct placement place, CUgraphNodeParams *request) {
    REQUIRE(request);
    switch (request->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return add_kernel(place, &request->kernel, sizeof request->kernel);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return add_fill(place, &request->memset);
    case CU_GRAPH_NODE_TYPE_GRAPH:
        return add_child(place, request->graph.graph);
    case CU_GRAPH_NODE_TYPE_EMPTY:
        return add(place, (struct operation){.type = CU_GRAPH_NODE_TYPE_EMPTY});
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return add_allocation(place, &request->alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return add_free(place, request->free.dptr);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

ENTRY(cuGraphAddKernelNode, (PLACEMENT_PARAMETERS, const CUDA_KERNEL_NODE_PARAMS *request),
      add_kernel(PLACEMENT, request, offsetof(CUDA_KERNEL_NODE_PARAMS, kern)))
ENTRY(cuGraphAddKernelNode_v2, (PLACEMENT_PARAMETERS, const CUDA_KERNEL_NODE_PARAMS *request),
      add_kernel(PLACEMENT, request, sizeof *request))
ENTRY(cuGraphAddMemsetNode, (PLACEMENT_PARAMETERS, const CUDA_MEMSET_NODE_PARAMS *fill),
      add_fill(PLACEMENT, fill))
ENTRY(cuGraphAddChildGraphNode, (PLACEMENT_PARAMETERS, CUgraph child), add_child(PLACEMENT, child))
ENTRY(cuGraphAddEmptyNode, (PLACEMENT_PARAMETERS),
      add(PLACEMENT, (struct operation){.type = CU_GRAPH_NODE_TYPE_EMPTY}))
ENTRY(cuGraphAddMemAllocNode, (PLACEMENT_PARAMETERS, CUDA_MEM_ALLOC_NODE_PARAMS *request),
      add_allocation(PLACEMENT, request))
ENTRY(cuGraphAddMemFreeNode, (PLACEMENT_PARAMETERS, CUdeviceptr pointer), add_free(PLACEMENT, pointer))
ENTRY(cuGraphAddNode, (PLACEMENT_PARAMETERS, CUgraphNodeParams *request), add_any(PLACEMENT, request))
ENTRY(cuGraphAddNode_v2,
      (CUgraphNode * node, CUgraph graph, const CUgraphNode *dependencies,
       const void *edge_data __attribute__((unused)), size_t count, CUgraphNodeParams *request),
      add_any(PLACEMENT, request))

API CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    ENTER();
    REQUIRE(is_a(graph, KIND_GRAPH) && count);
    for (size_t index = 0; nodes && index < *count; index++)
        nodes[index] = index < graph->node_count ? graph->nodes[index] : NULL;
    *count = nodes ? min_u64(*count, graph->node_count) : graph->node_count;
    return CUDA_SUCCESS;
}

API CUresult cuGraphNodeGetType(CUgraphNode node, int *type) {
    ENTER();
    REQUIRE(is_a(node, KIND_NODE) && type);
    *type = node->operation.type;
    return CUDA_SUCCESS;
}

#define NODE_QUERY(name, node_type, Answer, ...)                                                             \
    API CUresult name(CUgraphNode node, Answer *answer) {                                                    \
        ENTER();                                                                                             \
        REQUIRE(is_a(node, KIND_NODE) && answer && node->operation.type == node_type);                       \
        *answer = (Answer){__VA_ARGS__};                                                                     \
        return CUDA_SUCCESS;                                                                                 \
    }

NODE_QUERY(cuGraphChildGraphNodeGetGraph, CU_GRAPH_NODE_TYPE_GRAPH, CUgraph, node->operation.child)
NODE_QUERY(cuGraphMemFreeNodeGetParams, CU_GRAPH_NODE_TYPE_MEM_FREE, CUdeviceptr,
           node->operation.memory.address)
NODE_QUERY(cuGraphMemAllocNodeGetParams, CU_GRAPH_NODE_TYPE_MEM_ALLOC, CUDA_MEM_ALLOC_NODE_PARAMS,
           .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                         .location = {CU_MEM_LOCATION_TYPE_DEVICE, node->operation.memory.device}},
           .bytesize = node->operation.memory.bytes, .dptr = node->operation.memory.address)
