/* The gate in front of every launch. Most launches add an estimate to a counter and pass; the others are
 * billed, delayed or timed. */
#ifndef GPUPOOL_METER_H
#define GPUPOOL_METER_H

#include "compute/timings.h"

/* Non-zero while a launch needs more than forwarding. */
extern _Atomic unsigned meter_attention __attribute__((visibility("hidden")));

/* Returns once the launch may go. If it returns a timing, stop that after the launch. */
struct timing *meter_admit(uint64_t key, CUstream stream);

/* Has the next launch report that the driver may have taken memory for it. */
void meter_watch_for_launch(void);
void meter_follow_limits(void);
/* For the housekeeping thread. False while no card has metered work. */
bool meter_tick(void);

#endif
