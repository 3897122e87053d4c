/* CUDA reports the share as the card, so that frameworks size themselves to it. */
#include "core/cards.h"
#include "core/units.h"
#include "memory/account.h"

/* Never more free than the card has, which a process outside any share may have filled. */
#define HOOK_MEMORY_INFO(function, size_type)                                                                \
    HOOK(function, size_type *free_bytes, size_type *total_bytes) {                                          \
        size_type card_free, card_total;                                                                     \
        CUresult result = REAL(function)(&card_free, &card_total);                                           \
        if (result != CUDA_SUCCESS)                                                                          \
            return result;                                                                                   \
        struct usage usage = account_usage(current_place().card, card_total);                                \
        if (free_bytes)                                                                                      \
            *free_bytes = (size_type)MIN(usage.free_bytes, card_free);                                       \
        if (total_bytes)                                                                                     \
            *total_bytes = (size_type)usage.total_bytes;                                                     \
        return result;                                                                                       \
    }

HOOK_MEMORY_INFO(cuMemGetInfo_v2, size_t)
HOOK_MEMORY_INFO(cuMemGetInfo, unsigned)

#define HOOK_TOTAL_MEMORY(function, size_type)                                                               \
    HOOK(function, size_type *bytes, CUdevice device) {                                                      \
        CUresult result = REAL(function)(bytes, device);                                                     \
        if (result == CUDA_SUCCESS)                                                                          \
            *bytes = (size_type)account_usage(card_of_device(device), *bytes).total_bytes;                   \
        return result;                                                                                       \
    }

HOOK_TOTAL_MEMORY(cuDeviceTotalMem_v2, size_t)
HOOK_TOTAL_MEMORY(cuDeviceTotalMem, unsigned)
