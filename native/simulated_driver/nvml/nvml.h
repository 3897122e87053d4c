/* What the files of the simulated NVML share. */
#ifndef SIMULATED_NVML_H
#define SIMULATED_NVML_H

#include "../kernel/mig.h"
#include "nvml_abi.h"

struct nvmlDevice_st {
    int card; /* the machine's index; the handle's own position is the index that this process sees */
};

static const unsigned NOT_A_MIG_INSTANCE = 0xFFFFFFFF;

nvmlReturn_t check_initialized(void);
nvmlReturn_t find_card(nvmlDevice_t device, bool arguments_valid, struct card **card);
nvmlReturn_t find_card_or_instance(nvmlDevice_t device, bool arguments_valid, struct card **card);
nvmlReturn_t find_gpu_instance(nvmlGpuInstance_t handle, bool arguments_valid, struct gpu_instance **found);
nvmlDevice_t handle_of(const struct card *card);
nvmlReturn_t copy_text(const char *text, char *buffer, unsigned length);

/* Declares `card`, or returns what NVML says of a bad handle, bad arguments or a lost card. */
#define FIND_CARD(arguments_valid)                                                                           \
    struct card *card;                                                                                       \
    TRY(find_card(device, (arguments_valid), &card))

#define FIND_CARD_OR_INSTANCE(arguments_valid)                                                               \
    struct card *card;                                                                                       \
    TRY(find_card_or_instance(device, (arguments_valid), &card))

#define FIND_MIG_CARD(arguments_valid)                                                                       \
    FIND_CARD(arguments_valid);                                                                              \
    TRY(card->spec.profile_count ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED)

/* For utilisation, which a card in MIG mode does not measure. */
#define FIND_UNDIVIDED_CARD(arguments_valid)                                                                 \
    FIND_CARD(arguments_valid);                                                                              \
    TRY(card->mig.enabled ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS)

/* Declares the `instance` that `handle` names, its `card` and its `profile`. */
#define FIND_GPU_INSTANCE(arguments_valid)                                                                   \
    struct gpu_instance *instance;                                                                           \
    TRY(find_gpu_instance(handle, (arguments_valid), &instance));                                            \
    struct card *card = &machine->cards[instance->card];                                                     \
    __attribute__((unused)) const struct mig_profile *profile = &card->spec.profiles[instance->profile]

static inline nvmlReturn_t check_may_configure(void) {
    return has_capability(CONFIG_MINOR) ? NVML_SUCCESS : NVML_ERROR_NO_PERMISSION;
}

/* For what a card in MIG mode tells of all its instances together. */
static inline nvmlReturn_t check_may_monitor(const struct card *card) {
    return !card->mig.enabled || has_capability(MONITOR_MINOR) ? NVML_SUCCESS : NVML_ERROR_NO_PERMISSION;
}

static inline bool may_see_instance(const struct card *instance) {
    return has_capability(MONITOR_MINOR) || card_opens(index_of(instance));
}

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
