/* MIG. A GPU instance owns a run of its card's memory slices, and each of its compute instances some of its
 * multiprocessors. A compute instance has an entry of its own among the machine's cards. */
#ifndef SIMULATED_MIG_H
#define SIMULATED_MIG_H

#include "machine.h"

/* The minors of /dev/nvidia-caps. Mirrored in mig.py. */
enum { CONFIG_MINOR = 1, MONITOR_MINOR = 2, FIRST_ACCESS_MINOR = 3, COMPUTE_IDS = 8 };

static inline unsigned gpu_instance_minor(const struct card *parent, int id) {
    return FIRST_ACCESS_MINOR + (parent->spec.minor * GPU_INSTANCE_IDS + id) * (1 + COMPUTE_IDS);
}
static inline struct card *parent_of(const struct card *instance) {
    return &machine->cards[instance->instance.parent];
}
static inline unsigned compute_instance_minor(const struct card *instance) {
    return gpu_instance_minor(parent_of(instance), instance->instance.gpu_id) + 1 + instance->instance.id;
}
static inline const struct mig_profile *profile_of(const struct card *instance) {
    const struct card *parent = parent_of(instance);
    return &parent->spec.profiles[parent->mig.gpu_instances[instance->instance.gpu_id].profile];
}
static inline int index_of(const struct card *card) {
    return (int)(card - machine->cards);
}
static inline int id_of(const struct gpu_instance *instance) {
    return (int)(instance - machine->cards[instance->card].mig.gpu_instances);
}

/* Declares `each`, for every compute instance of the card. */
#define FOR_INSTANCES(each, owner)                                                                           \
    for (struct card *each = machine->cards; each < machine->cards + machine->card_count; each++)            \
        if (each->instance.exists && parent_of(each) == (owner))

/* mig.c. These expect the lock. */
bool mig_fits(const struct card *card, int profile, unsigned start);
struct gpu_instance *mig_add_gpu_instance(struct card *card, int profile, unsigned start);
unsigned mig_free_slices(const struct card *card, int gpu_id);
struct card *mig_add_compute_instance(struct card *card, int gpu_id, unsigned slices);
bool mig_is_held(const struct card *card);
void mig_reset(struct card *card);

/* attach.c */
bool has_capability(unsigned minor);
void make_capability_node(unsigned minor);

#endif
