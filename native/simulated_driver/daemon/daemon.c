/* What the daemon does to the machine's state. Python calls these, so the layout is declared only in C. */
#include "../kernel/mig.h"
#include "cuda_abi.h"
#include "nvml_abi.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { XID_DOUBLE_BIT_ECC = 48, XID_FALLEN_OFF_THE_BUS = 79 };

API uint64_t daemon_state_bytes(void) {
    return sizeof(struct machine);
}

API bool daemon_create(int file, const char *driver_version, int cuda_version, const char *device_folder,
                       bool device_nodes, bool offers_cgroup_limits) {
    if (ftruncate(file, SHARE_OFFSET(MAX_SHARES)) != 0 || !machine_map(file))
        return false;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    snprintf(machine->driver_version, sizeof machine->driver_version, "%s", driver_version);
    snprintf(machine->device_folder, sizeof machine->device_folder, "%s", device_folder);
    machine->cuda_version = cuda_version;
    machine->node_pid_namespace = own_pid_namespace();
    machine->device_nodes = device_nodes;
    machine->offers_cgroup_limits = offers_cgroup_limits;
    machine->sampled_at_ns = clock_ns(CLOCK_MONOTONIC);
    return pthread_mutex_init(&machine->lock, &attributes) == 0;
}

API bool daemon_add_card(const struct card_spec *spec, size_t spec_bytes) {
    if (spec_bytes != sizeof *spec || machine->card_count == MAX_CARDS)
        return false;
    machine->cards[machine->card_count++].spec = *spec;
    machine->physical_count++;
    return true;
}

API void daemon_enable_mig(int card) {
    machine->cards[card].mig.enabled = machine->cards[card].mig.pending = true;
}

/* Comes after every daemon_add_card. */
API bool daemon_add_instance(int index, int profile, unsigned start) {
    struct card *card = &machine->cards[index];
    struct gpu_instance *instance = mig_add_gpu_instance(card, profile, start);
    return instance && mig_add_compute_instance(card, id_of(instance), card->spec.profiles[profile].slices);
}

static int free_process(void) {
    for (int process = 0; process < MAX_PROCESSES; process++)
        if (!machine->processes[process].attached)
            return process;
    return -1;
}

/* Gives a process its entry, which lasts as long as `file` stays open. `cgroups` has (device, inode) pairs.
 */
API int daemon_attach(int file, uint32_t node_pid, const uint64_t *cgroups, uint32_t cgroup_count) {
    machine_lock();
    if (free_process() < 0)
        machine_sweep();
    int index = free_process();
    if (index >= 0 && hold_byte(file, index, true)) {
        struct process *process = &machine->processes[index];
        *process = (struct process){.attached = true, .node_pid = node_pid};
        for (; process->cgroup_count < min_u64(cgroup_count, MAX_CGROUPS); cgroups += 2)
            process->cgroups[process->cgroup_count++] = cgroup_key(cgroups[0], cgroups[1]);
        for (int card = 0; card < machine->card_count; card++)
            memset(&machine->queues[index][card], 0, offsetof(struct queue, items));
        machine->process_end = (int)max_u64(machine->process_end, index + 1);
    } else {
        index = -1;
    }
    machine_unlock();
    return index;
}

API void daemon_sample(void) {
    machine_lock();
    timeline_sample();
    machine_sweep();
    machine_unlock();
}

static void wake_event_waiters(void) {
    machine->fault_signal++;
    syscall(SYS_futex, &machine->fault_signal, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void raise_in_instance(int card, int gpu_instance, uint64_t type, uint64_t data) {
    machine->faults[machine->fault_count++ % FAULT_HISTORY] =
        (struct fault_event){card, gpu_instance, type, data};
    wake_event_waiters();
}

static void raise_event(int card, uint64_t type, uint64_t data) {
    raise_in_instance(card, -1, type, data);
}

static void kill_contexts(struct card *card, CUresult result) {
    card->fatal_result = result;
    __atomic_add_fetch(&card->fatal_faults, 1, __ATOMIC_RELEASE);
    FOR_INSTANCES(each, card) {
        kill_contexts(each, result);
    }
}

static void set_lost(struct card *card, bool lost) {
    card->lost = lost;
    FOR_INSTANCES(each, card) {
        each->lost = lost;
    }
}

API bool daemon_has_gpu_instance(int card, int id) {
    return id < GPU_INSTANCE_IDS && machine->cards[card].mig.gpu_instances[id].exists;
}

API void daemon_inject_instance_xid(int card, uint32_t xid, int gpu_instance) {
    machine_lock();
    raise_in_instance(card, gpu_instance, nvmlEventTypeXidCriticalError, xid);
    machine_unlock();
}

API void daemon_inject_passthrough(int card) {
    machine->cards[card].mig.passed_through = true;
}

API void daemon_inject_xid(int card, uint32_t xid) {
    machine_lock();
    raise_event(card, nvmlEventTypeXidCriticalError, xid);
    machine_unlock();
}

API void daemon_inject_ecc(int index) {
    struct card *card = &machine->cards[index];
    machine_lock();
    card->volatile_ecc_errors++;
    card->aggregate_ecc_errors++;
    card->repair_pending = true;
    kill_contexts(card, CUDA_ERROR_ECC_UNCORRECTABLE);
    raise_event(index, nvmlEventTypeDoubleBitEccError, 0);
    raise_event(index, nvmlEventTypeXidCriticalError, XID_DOUBLE_BIT_ECC);
    machine_unlock();
}

API void daemon_inject_lost(int card) {
    machine_lock();
    set_lost(&machine->cards[card], true);
    kill_contexts(&machine->cards[card], CUDA_ERROR_UNKNOWN);
    raise_event(card, nvmlEventTypeXidCriticalError, XID_FALLEN_OFF_THE_BUS);
    machine_unlock();
}

API void daemon_inject_checkpoint_rate(int card, uint32_t mib_per_s) {
    machine->cards[card].checkpoints.mib_per_s = mib_per_s;
}

API void daemon_inject_checkpoint_sparse(int card) {
    machine->cards[card].checkpoints.sparse = true;
}

API void daemon_inject_checkpoint_fails(int card) {
    machine->cards[card].checkpoints.fail = true;
}

API void daemon_inject_exclusive(int card) {
    machine->cards[card].compute_mode = COMPUTE_EXCLUSIVE_PROCESS;
}

API void daemon_inject_prohibited(int card) {
    machine->cards[card].compute_mode = COMPUTE_PROHIBITED;
}

API void daemon_inject_clear(int index) {
    struct card *card = &machine->cards[index];
    machine_lock();
    set_lost(card, false);
    card->repair_pending = card->mig.passed_through = false;
    card->volatile_ecc_errors = 0;
    card->compute_mode = COMPUTE_DEFAULT;
    card->checkpoints = (struct checkpoint_settings){0};
    wake_event_waiters();
    machine_unlock();
}

API void daemon_inject_reset(int index) {
    struct card *card = &machine->cards[index];
    machine_lock();
    kill_contexts(card, CUDA_ERROR_UNKNOWN);
    mig_reset(card);
    machine_unlock();
    daemon_inject_clear(index);
}
