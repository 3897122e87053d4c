#ifndef GPUPOOL_NVML_DEVICE_LIST_H
#define GPUPOOL_NVML_DEVICE_LIST_H

#include "core/driver.h"

/* In a hook: NVML is calling itself, and must get the truth. */
#define CALLED_BY_NVML() driver_is_nvml_caller(__builtin_return_address(0))

int card_of_nvml_device(nvmlDevice_t device);

#endif
