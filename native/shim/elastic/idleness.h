/* For how long this process has left the card alone: no call begun or under way, and no kernel running. */
#ifndef GPUPOOL_IDLENESS_H
#define GPUPOOL_IDLENESS_H

#include <stdint.h>

/* 0 while it is busy. For one thread, which must ask several times a second. */
int64_t idleness_ns(void);
void idleness_end(void);

/* For the housekeeping thread: only NVML shows a kernel that outlasts its launch. */
void idleness_watch_cards(void);

#endif
