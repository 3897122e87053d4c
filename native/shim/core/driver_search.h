/* Finds the real library, which the loader no longer can: a stand-in holds its soname. */
#ifndef GPUPOOL_DRIVER_SEARCH_H
#define GPUPOOL_DRIVER_SEARCH_H

#include "stand_in/stand_in.h"

/* Returns a handle from dlopen, or NULL. */
void *open_real_library(enum library library);

#endif
