/* Compute instances: their profiles, and making and destroying them. */
#include "nvml.h"

#include <stdio.h>
#include <string.h>

/* By NVML's constants, which are also these profiles' IDs. */
static const unsigned SLICES[] = {1, 2, 3, 4, 7};

static nvmlReturn_t find_slices(const struct mig_profile *profile, unsigned id, unsigned *slices) {
    if (id > NVML_COMPUTE_INSTANCE_PROFILE_1_SLICE_REV1)
        return NVML_ERROR_INVALID_ARGUMENT;
    *slices = id < COUNT_OF(SLICES) ? SLICES[id] : 0;
    bool offered = *slices && *slices <= profile->slices && !(*slices == 3 && profile->slices == 4);
    return offered ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/* Declares what FIND_GPU_INSTANCE does, and the `slices` that `profile_id` names. */
#define FIND_SLICES(arguments_valid)                                                                         \
    FIND_GPU_INSTANCE(arguments_valid);                                                                      \
    unsigned slices;                                                                                         \
    TRY(find_slices(profile, profile_id, &slices))

API nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfoV(nvmlGpuInstance_t handle, unsigned profile_id,
                                                               unsigned engines,
                                                               nvmlComputeInstanceProfileInfo_v2_t *info) {
    FIND_SLICES(info && engines == NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED);
    if (info->version != NVML_VERSION_OF(nvmlComputeInstanceProfileInfo_v2_t, 2))
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *info = (nvmlComputeInstanceProfileInfo_v2_t){.version = info->version,
                                                  .id = profile_id,
                                                  .sliceCount = slices,
                                                  .instanceCount = profile->slices / slices,
                                                  .multiprocessorCount =
                                                      profile->multiprocessors * slices / profile->slices,
                                                  .sharedCopyEngineCount = profile->slices,
                                                  .sharedDecoderCount = profile->decoders,
                                                  .sharedJpegCount = profile->jpeg_decoders,
                                                  .sharedOfaCount = profile->optical_flows};
    if (slices < profile->slices)
        snprintf(info->name, sizeof info->name, "MIG %uc.%s", slices, profile->name);
    else
        snprintf(info->name, sizeof info->name, "MIG %s", profile->name);
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfo(nvmlGpuInstance_t handle, unsigned profile_id,
                                                              unsigned engines,
                                                              nvmlComputeInstanceProfileInfo_t *info) {
    nvmlComputeInstanceProfileInfo_v2_t named = {.version =
                                                     NVML_VERSION_OF(nvmlComputeInstanceProfileInfo_v2_t, 2)};
    TRY(nvmlGpuInstanceGetComputeInstanceProfileInfoV(handle, profile_id, engines, info ? &named : NULL));
    memcpy(info, (char *)&named + sizeof named.version, sizeof *info);
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlGpuInstanceGetComputeInstanceRemainingCapacity(nvmlGpuInstance_t handle,
                                                                    unsigned profile_id, unsigned *count) {
    FIND_SLICES(count);
    machine_lock();
    *count = mig_free_slices(card, id_of(instance)) / slices;
    machine_unlock();
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t handle, unsigned profile_id,
                                                      nvmlComputeInstance_t *created) {
    FIND_SLICES(created);
    machine_lock();
    struct card *entry = mig_add_compute_instance(card, id_of(instance), slices);
    machine_unlock();
    if (!entry)
        return NVML_ERROR_INSUFFICIENT_RESOURCES;
    make_capability_node(compute_instance_minor(entry));
    *created = (nvmlComputeInstance_t)entry;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlGpuInstanceGetComputeInstances(nvmlGpuInstance_t handle, unsigned profile_id,
                                                    nvmlComputeInstance_t *found, unsigned *count) {
    FIND_SLICES(found && count);
    *count = 0;
    machine_lock();
    FOR_INSTANCES(each, card) {
        if (each->instance.gpu_id == id_of(instance) && each->instance.slices == slices)
            found[(*count)++] = (nvmlComputeInstance_t)each;
    }
    machine_unlock();
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlGpuInstanceGetComputeInstanceById(nvmlGpuInstance_t handle, unsigned id,
                                                       nvmlComputeInstance_t *found) {
    FIND_GPU_INSTANCE(found);
    *found = NULL;
    machine_lock();
    FOR_INSTANCES(each, card) {
        if (each->instance.gpu_id == id_of(instance) && each->instance.id == (int)id)
            *found = (nvmlComputeInstance_t)each;
    }
    machine_unlock();
    return *found ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

static nvmlReturn_t find_entry(nvmlComputeInstance_t handle, bool arguments_valid, struct card **entry) {
    TRY(check_initialized());
    for (*entry = machine->cards; *entry < machine->cards + machine->card_count; ++*entry)
        if ((nvmlComputeInstance_t)*entry == handle && (*entry)->instance.exists && arguments_valid)
            return (*entry)->lost ? NVML_ERROR_GPU_IS_LOST : check_may_configure();
    return NVML_ERROR_INVALID_ARGUMENT;
}

API nvmlReturn_t nvmlComputeInstanceGetInfo_v2(nvmlComputeInstance_t handle,
                                               nvmlComputeInstanceInfo_t *info) {
    struct card *entry;
    TRY(find_entry(handle, info, &entry));
    const struct compute_instance *own = &entry->instance;
    unsigned profile_id = 0;
    while (SLICES[profile_id] != own->slices)
        profile_id++;
    *info = (nvmlComputeInstanceInfo_t){handle_of(parent_of(entry)),
                                        (nvmlGpuInstance_t)&parent_of(entry)->mig.gpu_instances[own->gpu_id],
                                        own->id,
                                        profile_id,
                                        {own->id * own->slices, own->slices}};
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlComputeInstanceDestroy(nvmlComputeInstance_t handle) {
    struct card *entry;
    TRY(find_entry(handle, true, &entry));
    machine_lock();
    bool in_use = mig_is_held(entry);
    entry->instance.exists = in_use;
    machine_unlock();
    return in_use ? NVML_ERROR_IN_USE : NVML_SUCCESS;
}
