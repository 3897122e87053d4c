/* The line to the agent, for one thread. src/gpupool/agent/elastic/protocol.py is the other end.
 *
 * Each report says everything, so an agent that has just started needs no history. */
#ifndef GPUPOOL_LINK_H
#define GPUPOOL_LINK_H

#include <stdbool.h>
#include <stdint.h>

enum { VARIABLE_BYTES = 24 };

struct report {
    const char *phase, *hazard;
    bool asks;
    int64_t waited_ns, rested_ns;
    uint64_t memory_mib;
    char memory_variable[VARIABLE_BYTES], compute_variable[VARIABLE_BYTES];
};

struct order {
    enum { NO_ORDER, ORDER_GO, ORDER_PARK, ORDER_PARK_NOW } kind;
    uint64_t most_mib; /* that the host has room for */
};

bool link_open(void);
/* Sends it if it is news, connecting if need be. */
void link_report(const struct report *report);
/* The next report acknowledges the order. */
struct order link_await_order(int64_t patience_ns);
/* For any thread: ends the wait. */
void link_interrupt(void);

#endif
