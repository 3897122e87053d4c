/* GPU instances: their profiles and placements, and making and destroying them. */
#include "nvml.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>

/* Before this release of CUDA's driver, a card tells its profiles only in MIG mode. */
enum { PROFILES_IN_ANY_MODE_FROM = 13000 };

static nvmlReturn_t check_tells_profiles(const struct card *card) {
    bool tells = card->mig.enabled || machine->cuda_version >= PROFILES_IN_ANY_MODE_FROM;
    return tells ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/* `kind` is one of NVML's constants. Every other call takes the ID that this one answers with. */
API nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned kind,
                                                      nvmlGpuInstanceProfileInfo_v2_t *info) {
    FIND_MIG_CARD(info && kind <= NVML_GPU_INSTANCE_PROFILE_1_SLICE_REV2);
    if (info->version != NVML_VERSION_OF(nvmlGpuInstanceProfileInfo_v2_t, 2))
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    TRY(check_tells_profiles(card));
    for (const struct mig_profile *each = card->spec.profiles; each <= whole_profile(card); each++) {
        if (each->kind != kind)
            continue;
        *info = (nvmlGpuInstanceProfileInfo_v2_t){.version = info->version,
                                                  .id = each->id,
                                                  .sliceCount = each->slices,
                                                  .instanceCount = each->optical_flows ? 1 : each->placements,
                                                  .multiprocessorCount = each->multiprocessors,
                                                  .copyEngineCount = each->slices,
                                                  .decoderCount = each->decoders,
                                                  .jpegCount = each->jpeg_decoders,
                                                  .ofaCount = each->optical_flows,
                                                  .memorySizeMB = each->memory_mib};
        snprintf(info->name, sizeof info->name, "MIG %s", each->name);
        return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_SUPPORTED;
}

API nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfo(nvmlDevice_t device, unsigned kind,
                                                     nvmlGpuInstanceProfileInfo_t *info) {
    nvmlGpuInstanceProfileInfo_v2_t named = {.version = NVML_VERSION_OF(nvmlGpuInstanceProfileInfo_v2_t, 2)};
    TRY(nvmlDeviceGetGpuInstanceProfileInfoV(device, kind, info ? &named : NULL));
    memcpy(info, (char *)&named + sizeof named.version, offsetof(nvmlGpuInstanceProfileInfo_t, memorySizeMB));
    info->memorySizeMB = named.memorySizeMB;
    return NVML_SUCCESS;
}

static nvmlReturn_t find_profile(const struct card *card, unsigned id, int *index) {
    TRY(check_may_configure());
    for (*index = 0; *index < (int)card->spec.profile_count; ++*index)
        if (card->spec.profiles[*index].id == id)
            return NVML_SUCCESS;
    return NVML_ERROR_INVALID_ARGUMENT;
}

/* Declares `card`, which is in MIG mode, and the `index` and `profile` that `profile_id` names. */
#define FIND_PROFILE(arguments_valid)                                                                        \
    FIND_MIG_CARD(arguments_valid);                                                                          \
    int index;                                                                                               \
    TRY(card->mig.enabled ? find_profile(card, profile_id, &index) : NVML_ERROR_NOT_SUPPORTED);              \
    __attribute__((unused)) const struct mig_profile *profile = &card->spec.profiles[index]

API nvmlReturn_t nvmlDeviceGetGpuInstancePossiblePlacements_v2(nvmlDevice_t device, unsigned profile_id,
                                                               nvmlGpuInstancePlacement_t *placements,
                                                               unsigned *count) {
    FIND_MIG_CARD(count);
    int index;
    TRY(check_tells_profiles(card));
    TRY(find_profile(card, profile_id, &index));
    const struct mig_profile *profile = &card->spec.profiles[index];
    *count = profile->placements;
    for (unsigned place = 0; placements && place < *count; place++)
        placements[place] =
            (nvmlGpuInstancePlacement_t){place * profile->memory_slices, profile->memory_slices};
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetGpuInstanceRemainingCapacity(nvmlDevice_t device, unsigned profile_id,
                                                           unsigned *count) {
    FIND_PROFILE(count);
    *count = 0;
    machine_lock();
    for (unsigned place = 0; place < profile->placements; place++)
        *count += mig_fits(card, index, place * profile->memory_slices);
    machine_unlock();
    *count = profile->optical_flows ? *count > 0 : *count;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t device, unsigned profile_id,
                                                          const nvmlGpuInstancePlacement_t *placement,
                                                          nvmlGpuInstance_t *created) {
    FIND_PROFILE(placement && created);
    unsigned size = profile->memory_slices;
    if (placement->size != size || placement->start % size || placement->start / size >= profile->placements)
        return NVML_ERROR_INVALID_ARGUMENT;
    machine_lock();
    struct gpu_instance *instance = mig_add_gpu_instance(card, index, placement->start);
    machine_unlock();
    if (!instance)
        return NVML_ERROR_INSUFFICIENT_RESOURCES;
    make_capability_node(gpu_instance_minor(card, id_of(instance)));
    *created = (nvmlGpuInstance_t)instance;
    return NVML_SUCCESS;
}

/* Takes the first place that is free, so the order of the calls decides whether a layout fits. */
API nvmlReturn_t nvmlDeviceCreateGpuInstance(nvmlDevice_t device, unsigned profile_id,
                                             nvmlGpuInstance_t *created) {
    FIND_PROFILE(created);
    for (unsigned place = 0; place < profile->placements; place++) {
        nvmlGpuInstancePlacement_t placement = {place * profile->memory_slices, profile->memory_slices};
        if (nvmlDeviceCreateGpuInstanceWithPlacement(device, profile_id, &placement, created) == NVML_SUCCESS)
            return NVML_SUCCESS;
    }
    return NVML_ERROR_INSUFFICIENT_RESOURCES;
}

API nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t device, unsigned profile_id,
                                           nvmlGpuInstance_t *instances, unsigned *count) {
    FIND_PROFILE(instances && count);
    *count = 0;
    machine_lock();
    for (int id = 0; id < GPU_INSTANCE_IDS; id++)
        if (card->mig.gpu_instances[id].exists && card->mig.gpu_instances[id].profile == index)
            instances[(*count)++] = (nvmlGpuInstance_t)&card->mig.gpu_instances[id];
    machine_unlock();
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetGpuInstanceById(nvmlDevice_t device, unsigned id, nvmlGpuInstance_t *instance) {
    FIND_MIG_CARD(instance);
    TRY(card->mig.enabled ? check_may_configure() : NVML_ERROR_NOT_SUPPORTED);
    if (id >= GPU_INSTANCE_IDS || !card->mig.gpu_instances[id].exists)
        return NVML_ERROR_NOT_FOUND;
    *instance = (nvmlGpuInstance_t)&card->mig.gpu_instances[id];
    return NVML_SUCCESS;
}

nvmlReturn_t find_gpu_instance(nvmlGpuInstance_t handle, bool arguments_valid, struct gpu_instance **found) {
    TRY(check_initialized());
    for (struct card *card = machine->cards; card < machine->cards + machine->physical_count; card++)
        for (*found = card->mig.gpu_instances; *found < card->mig.gpu_instances + GPU_INSTANCE_IDS; ++*found)
            if ((nvmlGpuInstance_t)*found == handle && (*found)->exists && arguments_valid)
                return card->lost ? NVML_ERROR_GPU_IS_LOST : check_may_configure();
    return NVML_ERROR_INVALID_ARGUMENT;
}

API nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t handle, nvmlGpuInstanceInfo_t *info) {
    FIND_GPU_INSTANCE(info);
    *info = (nvmlGpuInstanceInfo_t){
        handle_of(card), id_of(instance), profile->id, {instance->start, profile->memory_slices}};
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlGpuInstanceDestroy(nvmlGpuInstance_t handle) {
    FIND_GPU_INSTANCE(true);
    machine_lock();
    bool in_use = mig_free_slices(card, id_of(instance)) < profile->slices;
    instance->exists = in_use;
    machine_unlock();
    return in_use ? NVML_ERROR_IN_USE : NVML_SUCCESS;
}
