/* Turns GPU time into waiting. Under a cap of P percent, each second earns the tenant P/100 s on the card.
 * All its processes pay from one clock in the ledger. */
#ifndef GPUPOOL_PACING_H
#define GPUPOOL_PACING_H

#include <stdint.h>

/* Charges GPU time, and sleeps until what was charged before it has been earned. */
void pacing_charge_and_wait(int card, int64_t gpu_ns);
/* Charges, or refunds if negative, without waiting. */
void pacing_adjust(int card, int64_t gpu_ns);

#endif
