/* Graphs. A node can depend only on earlier ones, so running them in the order added respects every edge. */
#ifndef SIMULATED_GRAPHS_H
#define SIMULATED_GRAPHS_H

#include "work.h"

struct CUgraphNode_st {
    struct object object;
    CUgraph graph;
    struct operation operation;
};

struct CUgraph_st {
    struct object object;
    CUgraphNode *nodes;
    size_t node_count;
};

/* graphs.c */
CUgraph graph_new(void);
CUgraph graph_clone(CUgraph graph);
CUgraphNode graph_add(CUgraph graph, const struct operation *operation);
CUresult perform_graph(CUstream stream, CUgraph graph, uint64_t *duration_ns);

/* graph_memory.c */
CUresult plan_graph_allocation(int device, uint64_t bytes, struct operation *operation);
CUresult perform_graph_allocation(const struct operation *operation);
CUresult perform_graph_free(const struct operation *operation);
bool has_memory_nodes(CUgraph graph);
void free_graph_allocations(CUgraph graph);
CUresult reserve_graph_memory(CUgraph graph);

#endif
