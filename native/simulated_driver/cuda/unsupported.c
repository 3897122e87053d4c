/* Entry points that exist so that a program, or the shim, gets an answer instead of a missing symbol. */
#include "driver.h"

/* The calls with 32-bit pointers, from before CUDA 3.2, do not work in a 64-bit context. */
#define THIRTY_TWO_BIT(name) ENTRY(name, (void), CUDA_ERROR_INVALID_CONTEXT)
THIRTY_TWO_BIT(cuMemAlloc)
THIRTY_TWO_BIT(cuMemAllocPitch)
THIRTY_TWO_BIT(cuMemFree)
THIRTY_TWO_BIT(cuMemGetInfo)
THIRTY_TWO_BIT(cuArrayCreate)
THIRTY_TWO_BIT(cuArray3DCreate)

/* The simulated machine has no graphics API, NVSwitch or peer access. */
#define NOT_SUPPORTED(name) ENTRY(name, (void), CUDA_ERROR_NOT_SUPPORTED)
NOT_SUPPORTED(cuImportExternalMemory)
NOT_SUPPORTED(cuMulticastCreate)
ENTRY(cuCtxEnablePeerAccess, (void), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)
