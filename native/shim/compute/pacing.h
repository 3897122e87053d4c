/* Turns GPU time into waiting. Under a cap of P percent, each second earns the tenant P/100 s on the card.
 * All its processes pay from one clock in the ledger. */
#ifndef GPUPOOL_PACING_H
#define GPUPOOL_PACING_H

#include <stdbool.h>

#include "core/units.h"

/* Sleeping costs CPU time too, so small debts wait until they add up. */
#define SHORTEST_SLEEP_NS (10 * MS)

/* Charges GPU time, and sleeps until what was charged before it has been earned. */
void pacing_charge_and_wait(int card, int64_t gpu_ns);
/* Charges, or refunds if negative, without waiting. */
void pacing_adjust(int card, int64_t gpu_ns);

bool pacing_in_debt(int card);
/* The running total of delays on the share's other cards. */
int64_t pacing_peers_slept_ns(int card);

#endif
