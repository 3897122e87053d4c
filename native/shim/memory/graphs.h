/* Graphs that allocate. Their nodes, added or captured, take no memory until the graph is uploaded or
 * launched. */
#ifndef GPUPOOL_GRAPHS_H
#define GPUPOOL_GRAPHS_H

#include "core/driver.h"

/* Before a launch: maps and charges the graph's memory. False if it does not fit. */
bool graph_memory_fits(CUgraphExec graph, CUstream stream);

#endif
