/* The processes on a card. A container's list holds only its own, under the PIDs that they have there. */
#include "nvml.h"

#include <stdio.h>
#include <string.h>

enum { CUDA_OF_DRIVER_570 = 12080 };

static bool has_context(int process, int card) {
    return machine->processes[process].attached && machine->processes[process].contexts[card];
}

/* 0 for a process that the caller's PID namespace does not hold. */
static unsigned visible_pid(const struct process *process) {
    uint64_t callers = machine->processes[own_process].pid_namespace;
    if (!callers || !machine->node_pid_namespace || callers == machine->node_pid_namespace)
        return process->node_pid;
    return process->pid_namespace == callers ? process->inner_pid : 0;
}

/* Samples keep the node's PID for such a process, and before driver 570 for every process. */
static unsigned sampled_pid(const struct process *process) {
    return (machine->cuda_version >= CUDA_OF_DRIVER_570 ? visible_pid(process) : 0) ?: process->node_pid;
}

static unsigned add_processes(const struct card *card, nvmlProcessInfo_t *list, unsigned count) {
    unsigned gpu_id = card->instance.exists ? (unsigned)card->instance.gpu_id : NOT_A_MIG_INSTANCE;
    unsigned compute_id = card->instance.exists ? (unsigned)card->instance.id : NOT_A_MIG_INSTANCE;
    for (int index = 0; index < machine->process_end; index++) {
        const struct process *process = &machine->processes[index];
        if (has_context(index, index_of(card)) && visible_pid(process))
            list[count++] = (nvmlProcessInfo_t){visible_pid(process), process->used_bytes[index_of(card)],
                                                gpu_id, compute_id};
    }
    return count;
}

/* A process has one instance at most, so the list has room. */
static unsigned list_processes(const struct card *card, nvmlProcessInfo_t *list) {
    machine_lock();
    machine_sweep();
    unsigned count = card->mig.enabled ? 0 : add_processes(card, list, 0);
    FOR_INSTANCES(each, card) {
        count = add_processes(each, list, count);
    }
    machine_unlock();
    return count;
}

/* Each version's entry is a prefix of the next one's. */
static nvmlReturn_t compute_processes(nvmlDevice_t device, unsigned *count, void *entries,
                                      size_t entry_bytes) {
    FIND_CARD_OR_INSTANCE(count && (entries || !*count));
    TRY(check_may_monitor(card));
    nvmlProcessInfo_t list[MAX_PROCESSES];
    unsigned room = *count;
    *count = list_processes(card, list);
    if (*count > room)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < *count; index++)
        memcpy((char *)entries + index * entry_bytes, &list[index], entry_bytes);
    return NVML_SUCCESS;
}

static nvmlReturn_t no_processes(nvmlDevice_t device, unsigned *count) {
    FIND_CARD_OR_INSTANCE(count);
    *count = 0;
    return NVML_SUCCESS;
}

#define PROCESS_LISTS(version, entry)                                                                        \
    API nvmlReturn_t nvmlDeviceGetComputeRunningProcesses##version(nvmlDevice_t device, unsigned *count,     \
                                                                   entry *entries) {                         \
        return compute_processes(device, count, entries, sizeof(entry));                                     \
    }                                                                                                        \
    API nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses##version(nvmlDevice_t device, unsigned *count) {  \
        return no_processes(device, count);                                                                  \
    }                                                                                                        \
    API nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses##version(nvmlDevice_t device,                   \
                                                                      unsigned *count) {                     \
        return no_processes(device, count);                                                                  \
    }

PROCESS_LISTS(, nvmlProcessInfo_v1_t)
PROCESS_LISTS(_v2, nvmlProcessInfo_t)
PROCESS_LISTS(_v3, nvmlProcessInfo_t)

/* The mean of the kept samples that are newer than `since_us`. False if the process was idle in all. */
static bool mean_utilization(int process, int card, uint64_t since_us, nvmlProcessUtilizationSample_t *mean) {
    unsigned sum = 0, count = 0;
    *mean = (nvmlProcessUtilizationSample_t){.pid = sampled_pid(&machine->processes[process])};
    for (int sample = 0; sample < SAMPLE_HISTORY; sample++) {
        if (machine->sample_times_us[sample] <= since_us)
            continue;
        sum += machine->queues[process][card].samples_percent[sample];
        count++;
        mean->timeStamp = max_u64(mean->timeStamp, machine->sample_times_us[sample]);
    }
    mean->smUtil = count ? (sum + count / 2) / count : 0;
    return sum > 0;
}

API nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                                 unsigned *count, unsigned long long since_us) {
    FIND_UNDIVIDED_CARD(count);
    unsigned room = samples ? *count : 0, found = 0;
    machine_lock();
    for (int process = 0; process < machine->process_end; process++) {
        nvmlProcessUtilizationSample_t mean;
        if (has_context(process, device->card) && mean_utilization(process, device->card, since_us, &mean) &&
            found++ < room)
            samples[found - 1] = mean;
    }
    machine_unlock();
    *count = found;
    return !found ? NVML_ERROR_NOT_FOUND : found > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

/* Looked up in the caller's /proc, so inside a container a node's PID is not found, or is someone else. */
API nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *name, unsigned length) {
    TRY(check_initialized());
    if (!name || !length)
        return NVML_ERROR_INVALID_ARGUMENT;
    char path[40];
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return NVML_ERROR_NOT_FOUND;
    name[fread(name, 1, length - 1, file)] = '\0';
    fclose(file);
    return NVML_SUCCESS;
}
