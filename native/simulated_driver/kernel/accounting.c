/* Who holds how much of each card's memory, and the cgroup limits on it. */
#include "mig.h"

static uint64_t capacity_bytes(int card) {
    const struct card_spec *spec = &machine->cards[card].spec;
    return (spec->memory_mib - spec->reserved_mib) * MIB;
}

static bool is_in_cgroup(const struct process *process, uint64_t cgroup) {
    for (uint32_t index = 0; process->attached && index < process->cgroup_count; index++)
        if (process->cgroups[index] == cgroup)
            return true;
    return false;
}

uint64_t cgroup_used_bytes(uint64_t cgroup, int card) {
    uint64_t used_bytes = 0;
    for (int process = 0; process < machine->process_end; process++)
        if (is_in_cgroup(&machine->processes[process], cgroup))
            used_bytes += machine->processes[process].used_bytes[card];
    return used_bytes;
}

static uint64_t room_bytes(struct memory_view view) {
    return view.total_bytes - view.used_bytes;
}

/* A GPU instance's compute instances share its memory, and a card's figure covers all its instances. */
static uint64_t taken_bytes(const struct card *card) {
    if (!card->instance.exists && !card->mig.enabled)
        return card->used_bytes;
    uint64_t bytes = 0;
    FOR_INSTANCES(each, card->mig.enabled ? card : parent_of(card)) {
        if (card->mig.enabled || each->instance.gpu_id == card->instance.gpu_id)
            bytes += each->used_bytes;
    }
    return bytes;
}

/* The card as this process sees it: the size of its tightest limit, and no more free than any allows. */
static struct memory_view own_view(int card) {
    struct memory_view view = {capacity_bytes(card), taken_bytes(&machine->cards[card]), false};
    for (struct cgroup_limit *limit = machine->limits; limit < machine->limits + machine->limit_count;
         limit++) {
        if (limit->card != card || !is_in_cgroup(&machine->processes[own_process], limit->cgroup))
            continue;
        uint64_t used_bytes = min_u64(cgroup_used_bytes(limit->cgroup, card), limit->hard_bytes);
        uint64_t free_bytes = min_u64(room_bytes(view), limit->hard_bytes - used_bytes);
        view.limited |= limit->hard_bytes < view.total_bytes;
        view.total_bytes = min_u64(view.total_bytes, limit->hard_bytes);
        view.used_bytes = view.total_bytes - free_bytes;
    }
    return view;
}

bool memory_charge(int card, uint64_t bytes) {
    machine_lock();
    bool fits = bytes <= room_bytes(own_view(card));
    if (!fits) {
        machine_sweep();
        fits = bytes <= room_bytes(own_view(card));
    }
    if (fits) {
        machine->processes[own_process].used_bytes[card] += bytes;
        machine->cards[card].used_bytes += bytes;
    }
    machine_unlock();
    return fits;
}

void memory_refund(int card, uint64_t bytes) {
    machine_lock();
    machine->processes[own_process].used_bytes[card] -= bytes;
    machine->cards[card].used_bytes -= bytes;
    machine_unlock();
}

/* Managed pages show as used, but never stand in an allocation's way: the driver would evict them. */
struct memory_view memory_view(int card) {
    machine_lock();
    machine_sweep();
    struct memory_view view = own_view(card);
    for (int process = 0; process < machine->process_end && !view.limited; process++)
        if (machine->processes[process].attached)
            view.used_bytes += min_u64(machine->processes[process].managed_bytes[card], room_bytes(view));
    machine_unlock();
    return view;
}

/* Returns the share's index, or -1. The charge has been made already. */
int share_create(int card, uint64_t bytes, uint64_t charged_bytes) {
    machine_lock();
    int share = 0;
    while (share < MAX_SHARES && machine->shares[share].serial)
        share++;
    if (share < MAX_SHARES && bytes <= SHARE_STRIDE &&
        hold_byte(liveness_file, SHARE_LOCK_BYTE(share), true)) {
        machine->share_end = (int)max_u64(machine->share_end, share + 1);
        machine->shares[share] =
            (struct share){++machine->share_serial, bytes, charged_bytes, card, own_process};
    } else {
        share = -1;
    }
    machine_unlock();
    return share;
}

bool share_join(int share, uint64_t serial) {
    if (share < 0 || share >= MAX_SHARES || !serial)
        return false;
    machine_lock();
    machine_sweep();
    bool joined =
        machine->shares[share].serial == serial && hold_byte(liveness_file, SHARE_LOCK_BYTE(share), true);
    machine_unlock();
    return joined;
}

void share_leave(int index) {
    struct share *share = &machine->shares[index];
    machine_lock();
    hold_byte(liveness_file, SHARE_LOCK_BYTE(index), false);
    if (share->exporter == own_process) {
        share->exporter = -1;
        if (share->card >= 0)
            machine->processes[own_process].used_bytes[share->card] -= share->charged_bytes;
    }
    machine_sweep();
    machine_unlock();
}
