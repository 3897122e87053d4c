/* NVML lists the granted cards only, in the order of the limits, whatever device nodes are open. */
#include "nvml/device_list.h"

#include "core/share.h"

int card_of_nvml_device(nvmlDevice_t device) {
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    return driver.nvmlDeviceGetUUID(device, uuid, sizeof uuid) == NVML_SUCCESS ? share_card_of_uuid(uuid)
                                                                               : NO_CARD;
}

static nvmlReturn_t count_cards(bool for_driver, nvmlReturn_t result, unsigned *count) {
    if (result == NVML_SUCCESS && !for_driver)
        *count = (unsigned)share.first.card_count;
    return result;
}

HOOK(nvmlDeviceGetCount, unsigned *count) {
    return count_cards(CALLED_BY_NVML(), REAL(nvmlDeviceGetCount)(count), count);
}

HOOK(nvmlDeviceGetCount_v2, unsigned *count) {
    return count_cards(CALLED_BY_NVML(), REAL(nvmlDeviceGetCount_v2)(count), count);
}

static nvmlReturn_t device_at(unsigned index, nvmlDevice_t *device) {
    if (index >= (unsigned)share.first.card_count)
        return NVML_ERROR_INVALID_ARGUMENT;
    return driver.nvmlDeviceGetHandleByUUID(share.first.cards[index].uuid, device);
}

HOOK(nvmlDeviceGetHandleByIndex, unsigned index, nvmlDevice_t *device) {
    return CALLED_BY_NVML() ? REAL(nvmlDeviceGetHandleByIndex)(index, device) : device_at(index, device);
}

HOOK(nvmlDeviceGetHandleByIndex_v2, unsigned index, nvmlDevice_t *device) {
    return CALLED_BY_NVML() ? REAL(nvmlDeviceGetHandleByIndex_v2)(index, device) : device_at(index, device);
}

HOOK(nvmlDeviceGetIndex, nvmlDevice_t device, unsigned *index) {
    nvmlReturn_t result = REAL(nvmlDeviceGetIndex)(device, index);
    int card = result == NVML_SUCCESS && !CALLED_BY_NVML() ? card_of_nvml_device(device) : NO_CARD;
    if (card != NO_CARD)
        *index = (unsigned)card;
    return result;
}

#define HOOK_LOOKUP(function)                                                                                \
    HOOK(function, const void *name, nvmlDevice_t *device) {                                                 \
        nvmlReturn_t result = REAL(function)(name, device);                                                  \
        bool hidden =                                                                                        \
            result == NVML_SUCCESS && !CALLED_BY_NVML() && card_of_nvml_device(*device) == NO_CARD;          \
        return hidden ? NVML_ERROR_NOT_FOUND : result;                                                       \
    }

HOOK_LOOKUP(nvmlDeviceGetHandleByUUID)
HOOK_LOOKUP(nvmlDeviceGetHandleByUUIDV)
HOOK_LOOKUP(nvmlDeviceGetHandleBySerial)
HOOK_LOOKUP(nvmlDeviceGetHandleByPciBusId)
HOOK_LOOKUP(nvmlDeviceGetHandleByPciBusId_v2)
