/* The fields of --query-gpu, under NVIDIA's names. */
#include "smi.h"

#include <stdio.h>
#include <string.h>

enum { TOTAL, RESERVED, FREE, USED };

#define CALL(types, ...)                                                                                     \
    do {                                                                                                     \
        nvmlReturn_t result = ((nvmlReturn_t(*) types)nvml_function(field->function))(__VA_ARGS__);          \
        if (result != NVML_SUCCESS)                                                                          \
            return result;                                                                                   \
    } while (0)
#define ANSWER(...) (snprintf(text, TEXT_BYTES, __VA_ARGS__), NVML_SUCCESS)
#define READER(name) static nvmlReturn_t name(nvmlDevice_t device, const struct field *field, char *text)

READER(read_text) {
    CALL((nvmlDevice_t, char *, unsigned), device, text, TEXT_BYTES);
    return NVML_SUCCESS;
}

READER(read_driver_version) {
    (void)device;
    CALL((char *, unsigned), text, TEXT_BYTES);
    return NVML_SUCCESS;
}

READER(read_count) {
    (void)device;
    unsigned count;
    CALL((unsigned *), &count);
    return ANSWER("%u", count);
}

READER(read_number) {
    unsigned number;
    CALL((nvmlDevice_t, unsigned *), device, &number);
    return ANSWER("%u", number);
}

READER(read_selected) {
    unsigned number;
    CALL((nvmlDevice_t, int, unsigned *), device, field->argument, &number);
    return ANSWER("%u", number);
}

READER(read_watts) {
    unsigned milliwatts;
    CALL((nvmlDevice_t, unsigned *), device, &milliwatts);
    return ANSWER("%.2f", milliwatts / 1000.0);
}

READER(read_memory) {
    nvmlMemory_v2_t memory = {.version = NVML_VERSION_OF(nvmlMemory_v2_t, 2)};
    CALL((nvmlDevice_t, nvmlMemory_v2_t *), device, &memory);
    unsigned long long bytes[] = {memory.total, memory.reserved, memory.free, memory.used};
    return ANSWER("%llu", bytes[field->argument] >> 20);
}

READER(read_utilization) {
    nvmlUtilization_t rates;
    CALL((nvmlDevice_t, nvmlUtilization_t *), device, &rates);
    return ANSWER("%u", field->argument ? rates.memory : rates.gpu);
}

READER(read_bus_id) {
    nvmlPciInfo_t pci;
    CALL((nvmlDevice_t, nvmlPciInfo_t *), device, &pci);
    return ANSWER("%s", pci.busId);
}

READER(read_capability) {
    int major, minor;
    CALL((nvmlDevice_t, int *, int *), device, &major, &minor);
    return ANSWER("%d.%d", major, minor);
}

READER(read_mig_mode) {
    unsigned current, pending;
    CALL((nvmlDevice_t, unsigned *, unsigned *), device, &current, &pending);
    return ANSWER("%s", current ? "Enabled" : "Disabled");
}

READER(read_ecc_errors) {
    unsigned long long errors;
    CALL((nvmlDevice_t, int, int, unsigned long long *), device, NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
         field->argument, &errors);
    return ANSWER("%llu", errors);
}

const struct field FIELDS[] = {
    {"index", NULL, read_number, "nvmlDeviceGetIndex", 0},
    {"count", NULL, read_count, "nvmlDeviceGetCount_v2", 0},
    {"name", NULL, read_text, "nvmlDeviceGetName", 0},
    {"uuid", NULL, read_text, "nvmlDeviceGetUUID", 0},
    {"pci.bus_id", NULL, read_bus_id, "nvmlDeviceGetPciInfo_v3", 0},
    {"driver_version", NULL, read_driver_version, "nvmlSystemGetDriverVersion", 0},
    {"compute_cap", NULL, read_capability, "nvmlDeviceGetCudaComputeCapability", 0},
    {"mig.mode.current", NULL, read_mig_mode, "nvmlDeviceGetMigMode", 0},
    {"memory.total", "MiB", read_memory, "nvmlDeviceGetMemoryInfo_v2", TOTAL},
    {"memory.reserved", "MiB", read_memory, "nvmlDeviceGetMemoryInfo_v2", RESERVED},
    {"memory.free", "MiB", read_memory, "nvmlDeviceGetMemoryInfo_v2", FREE},
    {"memory.used", "MiB", read_memory, "nvmlDeviceGetMemoryInfo_v2", USED},
    {"utilization.gpu", "%", read_utilization, "nvmlDeviceGetUtilizationRates", 0},
    {"utilization.memory", "%", read_utilization, "nvmlDeviceGetUtilizationRates", 1},
    {"temperature.gpu", NULL, read_selected, "nvmlDeviceGetTemperature", 0},
    {"power.draw", "W", read_watts, "nvmlDeviceGetPowerUsage", 0},
    {"power.limit", "W", read_watts, "nvmlDeviceGetPowerManagementLimit", 0},
    {"clocks.current.sm", "MHz", read_selected, "nvmlDeviceGetClockInfo", NVML_CLOCK_SM},
    {"clocks.current.memory", "MHz", read_selected, "nvmlDeviceGetClockInfo", NVML_CLOCK_MEM},
    {"clocks.max.sm", "MHz", read_selected, "nvmlDeviceGetMaxClockInfo", NVML_CLOCK_SM},
    {"fan.speed", "%", read_number, "nvmlDeviceGetFanSpeed", 0},
    {"ecc.errors.uncorrected.volatile.total", NULL, read_ecc_errors, "nvmlDeviceGetTotalEccErrors",
     NVML_VOLATILE_ECC},
    {0},
};

const struct field *find_field(const char *name) {
    static const char *const aliases[][2] = {{"gpu_name", "name"},
                                             {"gpu_uuid", "uuid"},
                                             {"gpu_bus_id", "pci.bus_id"},
                                             {"clocks.sm", "clocks.current.sm"},
                                             {"clocks.mem", "clocks.current.memory"}};
    for (size_t index = 0; index < sizeof aliases / sizeof *aliases; index++)
        if (strcmp(name, aliases[index][0]) == 0)
            name = aliases[index][1];
    for (const struct field *field = FIELDS; field->name; field++)
        if (strcmp(name, field->name) == 0)
            return field;
    return NULL;
}
