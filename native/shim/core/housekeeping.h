/* The thread that does what must happen while the program makes no call, or only fast ones. */
#ifndef GPUPOOL_HOUSEKEEPING_H
#define GPUPOOL_HOUSEKEEPING_H

#include <stdbool.h>

/* Starts it, once for each process. The caller serialises. */
bool housekeeping_start(void);

#endif
