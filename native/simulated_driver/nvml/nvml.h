/* What the files of the simulated NVML share. */
#ifndef SIMULATED_NVML_H
#define SIMULATED_NVML_H

#include "../kernel/machine.h"
#include "nvml_abi.h"

struct nvmlDevice_st {
    int card; /* the machine's index; the handle's own position is the index that this process sees */
};

static const unsigned NOT_A_MIG_INSTANCE = 0xFFFFFFFF;

nvmlReturn_t check_initialized(void);
nvmlReturn_t find_card(nvmlDevice_t device, bool arguments_valid, struct card **card);
nvmlReturn_t copy_text(const char *text, char *buffer, unsigned length);

/* Declares `card`, or returns what NVML says of a bad handle, bad arguments or a lost card. */
#define FIND_CARD(arguments_valid)                                                                           \
    struct card *card;                                                                                       \
    TRY(find_card(device, (arguments_valid), &card))

/* A query with one answer, which only the cards that meet `supported` give. */
#define QUERY_IF(supported, name, type, answer)                                                              \
    API nvmlReturn_t name(nvmlDevice_t device, type *value) {                                                \
        FIND_CARD(value);                                                                                    \
        if (!(supported))                                                                                    \
            return NVML_ERROR_NOT_SUPPORTED;                                                                 \
        *value = (answer);                                                                                   \
        return NVML_SUCCESS;                                                                                 \
    }
#define QUERY(name, type, answer) QUERY_IF(true, name, type, answer)

#endif
