/* Memory nodes. A node gets its address when it is added, but the card is charged only at upload or launch,
 * and stays charged until the device's graph memory is trimmed. */
#include "graphs.h"
#include "memory.h"

static uint64_t footprint(uint64_t bytes) {
    return round_up(bytes, PAGE_BYTES);
}

/* The address is never reused: the allocation may outlive its graph, and other graphs may name it. */
CUresult plan_graph_allocation(int device, uint64_t bytes, struct operation *operation) {
    REQUIRE(bytes && device != HOST);
    const struct span *span = bytes <= MAX_ALLOCATION_BYTES ? address_take(footprint(bytes)) : NULL;
    REQUIRE_OR(span, CUDA_ERROR_OUT_OF_MEMORY);
    *operation =
        (struct operation){.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .memory = {span->address, bytes, device}};
    return CUDA_SUCCESS;
}

static CUresult reserve(int device, uint64_t more_bytes) {
    struct usage *usage = &devices[device].graph_memory;
    uint64_t wanted_bytes = round_up(usage->used_bytes + more_bytes, POOL_STEP_BYTES);
    if (wanted_bytes > usage->reserved_bytes) {
        TRY(charge(device, wanted_bytes - usage->reserved_bytes));
        usage->reserved_bytes = wanted_bytes;
        usage_note_peaks(usage);
    }
    return CUDA_SUCCESS;
}

static void release_graph_allocation(struct allocation *allocation) {
    devices[allocation->device].graph_memory.used_bytes -= footprint(allocation->bytes);
}

/* Fails if an earlier launch's allocation has not been freed. */
CUresult perform_graph_allocation(const struct operation *operation) {
    int device = operation->memory.device;
    REQUIRE(!allocation_at(operation->memory.address));
    TRY(reserve(device, footprint(operation->memory.bytes)));
    allocation_new(NULL, ORIGIN_GRAPH, operation->memory.address,
                   memory_new(device, operation->memory.bytes, 0))
        ->release = release_graph_allocation;
    devices[device].graph_memory.used_bytes += footprint(operation->memory.bytes);
    usage_note_peaks(&devices[device].graph_memory);
    return CUDA_SUCCESS;
}

CUresult perform_graph_free(const struct operation *operation) {
    struct allocation *allocation = allocation_starting_at(operation->memory.address);
    REQUIRE(allocation && allocation->origin == ORIGIN_GRAPH);
    object_free(allocation);
    return CUDA_SUCCESS;
}

static const struct operation *node_of_type(CUgraph graph, size_t index, int type) {
    const struct operation *operation = &graph->nodes[index]->operation;
    return operation->type == type ? operation : NULL;
}

bool has_memory_nodes(CUgraph graph) {
    for (size_t index = 0; index < graph->node_count; index++)
        if (node_of_type(graph, index, CU_GRAPH_NODE_TYPE_MEM_ALLOC) ||
            node_of_type(graph, index, CU_GRAPH_NODE_TYPE_MEM_FREE))
            return true;
    return false;
}

void free_graph_allocations(CUgraph graph) {
    for (size_t index = 0; index < graph->node_count; index++)
        if (node_of_type(graph, index, CU_GRAPH_NODE_TYPE_MEM_ALLOC))
            perform_graph_free(&graph->nodes[index]->operation);
}

static const struct operation *allocation_freed_by(CUgraph graph, size_t free_index) {
    const struct operation *freeing = node_of_type(graph, free_index, CU_GRAPH_NODE_TYPE_MEM_FREE);
    for (size_t index = free_index; freeing && index-- > 0;) {
        const struct operation *allocating = node_of_type(graph, index, CU_GRAPH_NODE_TYPE_MEM_ALLOC);
        if (allocating && allocating->memory.address == freeing->memory.address)
            return allocating;
    }
    return NULL;
}

/* Reserves the most that the graph holds at once, so that a launch fails before any of it has run. */
CUresult reserve_graph_memory(CUgraph graph) {
    uint64_t held_bytes[MAX_CARDS] = {0}, peak_bytes[MAX_CARDS] = {0};
    for (size_t index = 0; index < graph->node_count; index++) {
        const struct operation *taken = node_of_type(graph, index, CU_GRAPH_NODE_TYPE_MEM_ALLOC),
                               *freed = allocation_freed_by(graph, index);
        if (freed && !allocation_at(freed->memory.address))
            held_bytes[freed->memory.device] -= footprint(freed->memory.bytes);
        if (taken && !allocation_at(taken->memory.address)) {
            int device = taken->memory.device;
            peak_bytes[device] =
                max_u64(peak_bytes[device], held_bytes[device] += footprint(taken->memory.bytes));
        }
    }
    for (int device = 0; device < device_count; device++)
        TRY(reserve(device, peak_bytes[device]));
    return CUDA_SUCCESS;
}

API CUresult cuDeviceGraphMemTrim(CUdevice device) {
    ENTER();
    REQUIRE_DEVICE(device);
    struct usage *usage = &devices[device].graph_memory;
    uint64_t kept_bytes = round_up(usage->used_bytes, POOL_STEP_BYTES);
    refund(device, usage->reserved_bytes - kept_bytes);
    usage->reserved_bytes = kept_bytes;
    return CUDA_SUCCESS;
}

API CUresult cuDeviceGetGraphMemAttribute(CUdevice device, unsigned attribute, void *value) {
    ENTER();
    REQUIRE_DEVICE(device);
    const struct usage *usage = &devices[device].graph_memory;
    const uint64_t values[] = {usage->used_bytes, usage->most_used_bytes, usage->reserved_bytes,
                               usage->most_reserved_bytes};
    REQUIRE(value && attribute < COUNT_OF(values));
    memcpy(value, &values[attribute], sizeof *values);
    return CUDA_SUCCESS;
}
