/* What the real NVML says of this process.
 *
 * Before driver 535 its list has the node's PIDs, which a container cannot match with its own. So the
 * process finds its entry by behaviour: it makes and frees a few allocations of random size, and sees whose
 * figure follows. From 535 the list has the container's PIDs, and no process from outside it. */
#ifndef GPUPOOL_NVML_SELF_H
#define GPUPOOL_NVML_SELF_H

#include "core/driver.h"
#include "core/units.h"

/* The most that self_identify holds at any moment. */
#define PROBE_BYTES (8 * MIB)

/* Loads NVML, so no lock may be held: a library's constructor that wanted it would hold the loader's. */
void self_connect(int card);
/* NULL before self_connect, and where there is no NVML. */
nvmlDevice_t self_device(int card);

/* Needs a current context on the card. Gives up for good after a few failures. */
void self_identify(int card);
bool self_tried_to_identify(void);
/* 0 while unknown. */
unsigned self_nvml_pid(void);

/* Who else is on the card. Those whom the list leaves out show by the memory that they hold. */
enum company { COMPANY_UNKNOWN, COMPANY_NONE, COMPANY_LISTED, COMPANY_UNLISTED };
enum company self_company(int card);
/* False if NVML cannot say. */
bool self_used_bytes(int card, uint64_t *bytes);

#endif
