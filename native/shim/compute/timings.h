/* Times single launches with a pair of events, without ever waiting for one.
 *
 * Both events are recorded by the launching thread, within its call. So no idle time falls between them,
 * and no other thread touches the program's stream. */
#ifndef GPUPOOL_TIMINGS_H
#define GPUPOOL_TIMINGS_H

#include "compute/costs.h"
#include "core/driver.h"

struct timed_launch {
    int card;
    struct cost *cost;
    uint64_t key;
    int64_t estimate_ns;      /* as billed; 0 if there was none */
    int64_t billed_before_ns; /* the card's running total ahead of this launch */
    int64_t peers_slept_ns;   /* pacing_peers_slept_ns at the launch */
    bool first_of_its_kind;
    int64_t call_ns; /* spent on the host between the two events; timing_stop sets it */
};

struct timing;

/* The stream must not be capturing. NULL if the launch cannot be timed. */
struct timing *timing_start(struct timed_launch launch, CUstream stream);
void timing_stop(struct timing *timing, bool launched);

/* Hands each finished timing to `report`. */
void timings_collect(void (*report)(const struct timed_launch *launch, int64_t measured_ns));

struct backlog {
    bool exists;
    int unestimated;
    int64_t oldest_unestimated_age_ns;
    int64_t billed_before_ns; /* of the oldest unfinished launch */
};
struct backlog timings_backlog(int card);

/* Around a call that may destroy a context, and its events with it. `destroyed` is NULL if it did not. */
void timings_pause(void);
void timings_resume(CUcontext destroyed);

#endif
