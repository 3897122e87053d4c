/* Memory figures, and the driver's own limit for a cgroup. */
#include "nvml.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static nvmlMemory_v2_t read_memory(const struct card *card) {
    struct memory_view view = memory_view((int)(card - machine->cards));
    uint64_t reserved_bytes = view.limited ? 0 : card->spec.reserved_mib * MIB;
    return (nvmlMemory_v2_t){NVML_VERSION_OF(nvmlMemory_v2_t, 2), view.total_bytes + reserved_bytes,
                             reserved_bytes, view.total_bytes - view.used_bytes, view.used_bytes};
}

API nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    FIND_CARD_OR_INSTANCE(memory);
    TRY(check_may_monitor(card));
    if (memory->version != NVML_VERSION_OF(nvmlMemory_v2_t, 2))
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *memory = read_memory(card);
    return NVML_SUCCESS;
}

/* The first version counts the driver's reserve as used. */
API nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    FIND_CARD_OR_INSTANCE(memory);
    TRY(check_may_monitor(card));
    nvmlMemory_v2_t detailed = read_memory(card);
    *memory = (nvmlMemory_t){detailed.total, detailed.free, detailed.used + detailed.reserved};
    return NVML_SUCCESS;
}

QUERY(nvmlDeviceGetBAR1MemoryInfo, nvmlBAR1Memory_t,
      ((nvmlBAR1Memory_t){card->spec.bar1_mib * MIB, (card->spec.bar1_mib - 1) * MIB, MIB}))

/* A cgroup is known by its inode, which is the same through every mount and namespace. */
static nvmlReturn_t find_cgroup(const char *path, uint64_t *cgroup) {
    if (!machine->offers_cgroup_limits)
        return NVML_ERROR_NOT_SUPPORTED;
    struct stat folder;
    struct statfs filesystem;
    if (stat(path, &folder) != 0 || !S_ISDIR(folder.st_mode) || statfs(path, &filesystem) != 0 ||
        (filesystem.f_type != CGROUP2_SUPER_MAGIC && filesystem.f_type != CGROUP_SUPER_MAGIC))
        return NVML_ERROR_OPERATING_SYSTEM;
    *cgroup = cgroup_key(folder.st_dev, folder.st_ino);
    return NVML_SUCCESS;
}

static struct cgroup_limit *find_limit(uint64_t cgroup, int card) {
    for (int index = 0; index < machine->limit_count; index++)
        if (machine->limits[index].cgroup == cgroup && machine->limits[index].card == card)
            return &machine->limits[index];
    return NULL;
}

static void remove_limit(struct cgroup_limit *limit) {
    for (machine->limit_count--; limit < machine->limits + machine->limit_count; limit++)
        limit[0] = limit[1];
}

/* Nothing tells us when a cgroup is removed, so a full table drops its oldest limit that holds no memory. */
static bool make_room_for_limit(void) {
    for (int index = 0; machine->limit_count == MAX_LIMITS && index < MAX_LIMITS; index++)
        if (!cgroup_used_bytes(machine->limits[index].cgroup, machine->limits[index].card))
            remove_limit(&machine->limits[index]);
    return machine->limit_count < MAX_LIMITS;
}

API nvmlReturn_t nvmlDeviceSetMemoryLimits_v1(nvmlDevice_t device, nvmlSetMemoryLimits_v1_t *wanted) {
    FIND_UNDIVIDED_CARD(wanted && wanted->nameSpace);
    uint64_t cgroup, total_bytes = card->spec.memory_mib * MIB;
    TRY(find_cgroup(wanted->nameSpace, &cgroup));
    if (geteuid() != 0)
        return NVML_ERROR_NO_PERMISSION;
    bool unlimited = wanted->hardLimit == NVML_DEVICE_MEMORY_LIMIT_MAX;
    if (wanted->softLimit > min_u64(wanted->hardLimit, total_bytes) ||
        (!unlimited && wanted->hardLimit > total_bytes))
        return NVML_ERROR_INVALID_ARGUMENT;
    machine_lock();
    struct cgroup_limit *previous = find_limit(cgroup, device->card);
    if (previous)
        remove_limit(previous);
    bool clears = unlimited && !wanted->softLimit, stored = !clears && make_room_for_limit();
    if (stored)
        machine->limits[machine->limit_count++] =
            (struct cgroup_limit){cgroup, wanted->softLimit, wanted->hardLimit, device->card};
    machine_unlock();
    return clears || stored ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

API nvmlReturn_t nvmlDeviceGetMemoryLimits_v1(nvmlDevice_t device, nvmlGetMemoryLimits_v1_t *answer) {
    FIND_CARD(answer && answer->nameSpace);
    uint64_t cgroup;
    TRY(find_cgroup(answer->nameSpace, &cgroup));
    machine_lock();
    machine_sweep();
    const struct cgroup_limit *limit = find_limit(cgroup, device->card);
    if (limit)
        *answer = (nvmlGetMemoryLimits_v1_t){answer->nameSpace, limit->soft_bytes, limit->hard_bytes,
                                             cgroup_used_bytes(cgroup, device->card)};
    machine_unlock();
    return limit ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}
