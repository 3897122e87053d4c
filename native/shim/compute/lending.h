/* How much of a card the tenant may use just now: its cap, or more while it borrows idle time. */
#ifndef GPUPOOL_LENDING_H
#define GPUPOOL_LENDING_H

#include "nvml/activity.h"

int percent_allowed(int card);

/* Nothing is borrowed until NVML has shown idle time, nor once it has stopped saying. */
void lending_observe(int card, const struct activity *activity);
void lending_end(int card);

#endif
