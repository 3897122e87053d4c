/* MIG mode, and the device handles of instances. */
#include "nvml.h"

API nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    FIND_MIG_CARD(current && pending);
    *current = card->mig.enabled;
    *pending = card->mig.pending;
    return NVML_SUCCESS;
}

/* A reset needs the card to itself: no other user of NVML, and no event set, even the caller's. */
static bool is_monitored(int card) {
    for (int index = 0; index < machine->process_end; index++) {
        const struct process *process = &machine->processes[index];
        if (process->attached &&
            (process->event_sets[card] || (index != own_process && process->monitors[card])))
            return true;
    }
    return false;
}

/* Ampere is reset to change its mode; Hopper is not. */
static nvmlReturn_t activate_mode(struct card *card) {
    if (card->mig.pending == card->mig.enabled)
        return NVML_SUCCESS;
    bool resets = card->spec.architecture == NVML_DEVICE_ARCH_AMPERE, in_use = mig_is_held(card);
    for (int id = 0; id < GPU_INSTANCE_IDS; id++)
        in_use |= card->mig.gpu_instances[id].exists;
    if (in_use || (resets && is_monitored(index_of(card))))
        return NVML_ERROR_IN_USE;
    if (card->mig.passed_through)
        return NVML_ERROR_RESET_REQUIRED;
    mig_reset(card);
    return NVML_SUCCESS;
}

/* The call succeeds even if the mode only becomes the pending one. */
API nvmlReturn_t nvmlDeviceSetMigMode(nvmlDevice_t device, unsigned mode, nvmlReturn_t *activation) {
    FIND_MIG_CARD(activation && mode <= NVML_DEVICE_MIG_ENABLE);
    TRY(check_may_configure());
    machine_lock();
    card->mig.pending = mode;
    *activation = activate_mode(card);
    machine_unlock();
    return NVML_SUCCESS;
}

QUERY(nvmlDeviceGetMaxMigDeviceCount, unsigned, card->spec.profile_count ? whole_profile(card)->slices : 0)

/* Numbered in the order of their IDs, among those that the caller may see. */
API nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                     nvmlDevice_t *handle) {
    FIND_MIG_CARD(handle);
    if (index >= whole_profile(card)->slices)
        return NVML_ERROR_INVALID_ARGUMENT;
    struct card *by_id[GPU_INSTANCE_IDS * COMPUTE_IDS] = {0};
    machine_lock();
    FOR_INSTANCES(each, card) {
        by_id[each->instance.gpu_id * COMPUTE_IDS + each->instance.id] = each;
    }
    machine_unlock();
    for (size_t id = 0; id < COUNT_OF(by_id); id++)
        if (by_id[id] && may_see_instance(by_id[id]) && !index--) {
            *handle = handle_of(by_id[id]);
            return NVML_SUCCESS;
        }
    return NVML_ERROR_NOT_FOUND;
}

API nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned *answer) {
    FIND_CARD_OR_INSTANCE(answer);
    *answer = card->instance.exists;
    return NVML_SUCCESS;
}

#define INSTANCE_QUERY(name, type, answer)                                                                   \
    API nvmlReturn_t name(nvmlDevice_t device, type *value) {                                                \
        FIND_CARD_OR_INSTANCE(value);                                                                        \
        if (!card->instance.exists)                                                                          \
            return NVML_ERROR_NOT_SUPPORTED;                                                                 \
        *value = (answer);                                                                                   \
        return NVML_SUCCESS;                                                                                 \
    }

static nvmlDeviceAttributes_t attributes_of(const struct card *instance) {
    const struct mig_profile *profile = profile_of(instance);
    return (nvmlDeviceAttributes_t){.multiprocessorCount = instance->spec.multiprocessors,
                                    .sharedCopyEngineCount = profile->slices,
                                    .sharedDecoderCount = profile->decoders,
                                    .sharedJpegCount = profile->jpeg_decoders,
                                    .sharedOfaCount = profile->optical_flows,
                                    .gpuInstanceSliceCount = profile->slices,
                                    .computeInstanceSliceCount = instance->instance.slices,
                                    .memorySizeMB = profile->memory_mib};
}

INSTANCE_QUERY(nvmlDeviceGetGpuInstanceId, unsigned, card->instance.gpu_id)
INSTANCE_QUERY(nvmlDeviceGetComputeInstanceId, unsigned, card->instance.id)
INSTANCE_QUERY(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, nvmlDevice_t, handle_of(parent_of(card)))
INSTANCE_QUERY(nvmlDeviceGetAttributes_v2, nvmlDeviceAttributes_t, attributes_of(card))
