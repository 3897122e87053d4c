/* Turns estimates into GPU time, and keeps them honest against NVML.
 *
 * Event timings are prompt, but count a neighbour's time slices and the events' own cost. NVML counts
 * neither, but is late and coarse. So launches are billed by their timings, times a scale learnt from NVML,
 * and what is still off is refunded or charged when NVML's samples arrive. */
#ifndef GPUPOOL_BILLING_H
#define GPUPOOL_BILLING_H

#include <stdbool.h>
#include <stdint.h>

/* Bills launches that are about to be made, and waits for their turn. Returns the running total. */
int64_t billing_admit(int card, int64_t estimate_ns);
/* Bills the difference between a launch's timing and its estimate. */
void billing_amend(int card, int64_t difference_ns);

/* For the housekeeping thread. False while the card has no metered work. */
bool billing_tick(int card);

#endif
