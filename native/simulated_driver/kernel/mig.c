/* Where instances fit, and their entries. */
#include "mig.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The card has one optical flow engine, so one instance at most has the media extensions. */
bool mig_fits(const struct card *card, int index, unsigned start) {
    const struct mig_profile *wanted = &card->spec.profiles[index];
    if (start % wanted->memory_slices || start / wanted->memory_slices >= wanted->placements)
        return false;
    for (int id = 0; id < GPU_INSTANCE_IDS; id++) {
        const struct gpu_instance *other = &card->mig.gpu_instances[id];
        const struct mig_profile *profile = &card->spec.profiles[other->profile];
        bool overlaps =
            start < other->start + profile->memory_slices && other->start < start + wanted->memory_slices;
        if (other->exists && (overlaps || (profile->optical_flows && wanted->optical_flows)))
            return false;
    }
    return true;
}

/* IDs number the placements as a binary tree, from the whole card down. Mirrored in mig.py. */
struct gpu_instance *mig_add_gpu_instance(struct card *card, int profile, unsigned start) {
    if (!mig_fits(card, profile, start))
        return NULL;
    unsigned size = card->spec.profiles[profile].memory_slices;
    unsigned id = whole_profile(card)->memory_slices / size - 1 + start / size;
    card->mig.gpu_instances[id] = (struct gpu_instance){true, index_of(card), profile, start};
    return &card->mig.gpu_instances[id];
}

unsigned mig_free_slices(const struct card *card, int gpu_id) {
    unsigned slices = card->spec.profiles[card->mig.gpu_instances[gpu_id].profile].slices;
    FOR_INSTANCES(each, card) {
        slices -= each->instance.gpu_id == gpu_id ? each->instance.slices : 0;
    }
    return slices;
}

static int free_compute_id(const struct card *card, int gpu_id) {
    unsigned taken = 0;
    FOR_INSTANCES(each, card) {
        taken |= each->instance.gpu_id == gpu_id ? 1U << each->instance.id : 0;
    }
    return __builtin_ctz(~taken);
}

/* The same instance in the same place gets the same UUID again. Mirrored in mig.py. */
static void name_instance(struct card *entry, struct card_spec parent, struct mig_profile profile) {
    const struct compute_instance *own = &entry->instance;
    uint32_t key = profile.id << 16 | own->gpu_id << 8 | own->id << 4 | own->slices;
    char *rest, part[16] = "";
    uint32_t first = (uint32_t)strtoul(parent.uuid + strlen("GPU-"), &rest, 16) ^ key * 2654435761U;
    snprintf(entry->spec.uuid, sizeof entry->spec.uuid, "MIG-%08x%.28s", first, rest);
    if (own->slices < profile.slices)
        snprintf(part, sizeof part, "%uc.", own->slices & 7);
    snprintf(entry->spec.name, sizeof entry->spec.name, "%.32s MIG %.3s%.15s", parent.name, part,
             profile.name);
}

/* NULL when the GPU instance is full, or the machine is. */
struct card *mig_add_compute_instance(struct card *card, int gpu_id, unsigned slices) {
    int index = machine->physical_count;
    while (index < MAX_CARDS && machine->cards[index].instance.exists)
        index++;
    if (index == MAX_CARDS || slices > mig_free_slices(card, gpu_id))
        return NULL;
    struct compute_instance own = {false, index_of(card), gpu_id, free_compute_id(card, gpu_id), slices};
    struct card *entry = &machine->cards[index];
    *entry = (struct card){.spec = card->spec, .instance = own};
    const struct mig_profile *profile = profile_of(entry);
    entry->spec.memory_mib = profile->memory_mib;
    entry->spec.reserved_mib = entry->spec.profile_count = 0;
    entry->spec.multiprocessors = profile->multiprocessors * slices / profile->slices;
    name_instance(entry, card->spec, *profile);
    for (int process = 0; process < machine->process_end; process++) {
        machine->processes[process].holds[index] = false;
        memset(&machine->queues[process][index], 0, offsetof(struct queue, items));
    }
    entry->instance.exists = true;
    machine->card_count = (int)max_u64(machine->card_count, index + 1);
    return entry;
}

/* From cuInit on, even with no context, and so without being among NVML's processes. */
bool mig_is_held(const struct card *card) {
    machine_sweep();
    for (int process = 0; process < machine->process_end; process++)
        if (machine->processes[process].attached && machine->processes[process].holds[index_of(card)])
            return true;
    return false;
}

void mig_reset(struct card *card) {
    FOR_INSTANCES(each, card) {
        each->instance.exists = false;
    }
    memset(card->mig.gpu_instances, 0, sizeof card->mig.gpu_instances);
    card->mig.enabled = card->mig.pending;
}
