/* Entry points that exist so that a program, or the shim, gets an answer instead of a missing symbol. */
#include "driver.h"

#define SYMBOL(name, version) ENTRY(name, (void), CUDA_ERROR_INVALID_CONTEXT)
#include "thirty_two_bit.def"
#undef SYMBOL

#define SYMBOL(name, version) ENTRY(name, (void), CUDA_ERROR_NOT_SUPPORTED)
#include "unsupported.def"
#undef SYMBOL

/* No card can reach another's memory. */
ENTRY(cuCtxEnablePeerAccess, (void), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)
ENTRY(cuCtxDisablePeerAccess, (void), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
