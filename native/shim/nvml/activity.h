/* Who used a card, by NVML's samples of it.
 *
 * The driver measures the card's busy time exactly, in periods of 1/6 s to 1 s. Its split by process is
 * rough: a whole period goes to the process that was running at the sampling instant, or to nobody. */
#ifndef GPUPOOL_NVML_ACTIVITY_H
#define GPUPOOL_NVML_ACTIVITY_H

#include <stdbool.h>
#include <stdint.h>

struct activity {
    int64_t until_ns; /* on the wall clock, as NVML's timestamps are */
    int64_t length_ns;
    int periods;
    int64_t busy_ns;
    int64_t own_ns;        /* put down to this process */
    int64_t siblings_ns;   /* to the tenant's others */
    int64_t neighbours_ns; /* to anyone else */
    bool hides_neighbour;  /* there is one, whose time cannot be told from ours */
};

/* On a full card somebody is running at every instant, so all of its time is put down to someone. */
static inline bool is_saturated(const struct activity *activity) {
    return activity->busy_ns * 100 >= activity->length_ns * 95;
}

/* The end of the last period before a wall-clock time; that time itself if NVML has none. */
int64_t activity_period_start_ns(int card, int64_t time_ns);
/* False if no period has ended since, or NVML cannot say. */
bool activity_since(int card, int64_t since_ns, struct activity *activity);

#endif
