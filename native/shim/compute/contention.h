/* What other processes on a card do to the shim's two measurements: their time slices lengthen event
 * timings, and they make NVML's split by process a matter of chance. */
#ifndef GPUPOOL_CONTENTION_H
#define GPUPOOL_CONTENTION_H

#include "compute/costs.h"
#include "nvml/activity.h"

void contention_observe(int card, const struct activity *activity);
/* With no samples from NVML, launches probe whether someone else is on the card. True when one is due. */
bool contention_wants_probe(int card);
void contention_count_probe(int card, bool taken);
/* In place of `contention_observe`, each time that NVML has no sample. */
void contention_observe_probes(int card);
void contention_forget(int card);

/* Whether another tenant has used the card in the last samples. */
bool contention_has_neighbour(int card, int64_t within_ns);
/* The part of a launch's elapsed time that was probably its own. */
int64_t contention_own_part_ns(int card, const struct cost *cost, int64_t elapsed_ns);
/* False just after that part has changed, while work that was billed by the old one is still running. */
bool contention_is_steady(int card);
/* How far NVML's running total for this process may be off by chance alone. */
int64_t contention_noise_ns(int card);

#endif
