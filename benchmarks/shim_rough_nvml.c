/* An NVML that tells less than the simulated one, to see what that does to a cap. It offers just the calls
 * that the shim makes, and forwards them to the library at BEHIND. ROUGHNESS is one of:
 *
 *   ONE_PID   each sample goes wholly to whoever ran at one instant, as NVIDIA's kernel module records it
 *   OWN_ONLY  other processes are not listed, as if hidden by a PID namespace
 *   NODE_PIDS a container on drivers 535 to 565: ONE_PID, under PIDs that the list of processes lacks
 *   COARSE    ONE_PID, and a process's memory moves in steps of 32 MiB
 *   SILENT    there are no utilisation figures at all */
#include <dlfcn.h>
#include <stdint.h>
#include <unistd.h>

#include "nvml_abi.h"

enum { ONE_PID, OWN_ONLY, NODE_PIDS, COARSE, SILENT };

#define NEXT(function) ((__typeof__(&function))dlsym(dlopen(BEHIND, RTLD_NOW), #function))

nvmlReturn_t nvmlInit_v2(void) {
    return NEXT(nvmlInit_v2)();
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    return NEXT(nvmlDeviceGetHandleByUUID)(uuid, device);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    return NEXT(nvmlDeviceGetMemoryInfo_v2)(device, memory);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *list) {
    nvmlReturn_t result = NEXT(nvmlDeviceGetComputeRunningProcesses_v3)(device, count, list);
    for (unsigned i = 0; ROUGHNESS == COARSE && result == NVML_SUCCESS && i < *count; i++)
        list[i].usedGpuMemory &= ~0ULL << 25;
    for (unsigned i = 0; ROUGHNESS == NODE_PIDS && result == NVML_SUCCESS && i < *count; i++)
        if (list[i].pid == (unsigned)getpid()) {
            list[0] = list[i];
            *count = 1;
        }
    return result;
}

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, int type, uint64_t since_us, int *value_type,
                                  unsigned *count, void *samples) {
    return ROUGHNESS == SILENT
               ? NVML_ERROR_NOT_SUPPORTED
               : NEXT(nvmlDeviceGetSamples)(device, type, since_us, value_type, count, samples);
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *list,
                                             unsigned *count, uint64_t since_us) {
    nvmlReturn_t result = NEXT(nvmlDeviceGetProcessUtilization)(device, list, count, since_us);
    if (result != NVML_SUCCESS)
        return result;
    /* From the sample's time, so that every process draws the same instant. */
    unsigned instant = (unsigned)(list[0].timeStamp * UINT64_C(0x9e3779b97f4a7c15) >> 32) % 100, busy = 0;
    nvmlProcessUtilizationSample_t chosen = {0};
    for (unsigned i = 0; i < *count; busy += list[i++].smUtil)
        if (ROUGHNESS != OWN_ONLY ? instant - busy < list[i].smUtil : list[i].pid == (unsigned)getpid())
            chosen = list[i];
    if (ROUGHNESS == NODE_PIDS && chosen.pid)
        chosen.pid += 1 << 22;
    if (ROUGHNESS != OWN_ONLY)
        chosen.smUtil = busy < 100 ? busy : 100;
    list[0] = chosen;
    *count = chosen.pid != 0;
    return *count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}
