/* The command line and the three outputs: the table, the list and the query. */
#include "smi.h"

#include <dlfcn.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NVIDIA's exit statuses. */
enum {
    BAD_ARGUMENT = 2,
    NOT_FOUND = 6,
    NO_DRIVER = 9,
    NO_LIBRARY = 12,
    NO_FUNCTION = 13,
    CARD_LOST = 15,
    OTHER_ERROR = 255
};
enum { MAX_DEVICES = 64, MAX_COLUMNS = 64, MAX_LISTED_PROCESSES = 1024 };

static const char USAGE[] = "gpupool's simulated nvidia-smi.\n"
                            "usage: nvidia-smi [-i INDEX|UUID[,...]] [-L | --query-gpu=FIELD,... "
                            "--format=csv[,noheader][,nounits]]\n";
static const char RULE[] =
    "+------------------------------------------------------------------------------------------+";

static void *library;
static nvmlDevice_t devices[MAX_DEVICES];
static unsigned device_count;
static int exit_status;

#define QUIT(status, ...) (printf(__VA_ARGS__), exit(status))

void *nvml_function(const char *name) {
    void *function = dlsym(library, name);
    if (!function)
        QUIT(NO_FUNCTION, "libnvidia-ml.so.1 has no %s.\n", name);
    return function;
}

static const char *describe(nvmlReturn_t result) {
    return ((const char *(*)(nvmlReturn_t))nvml_function("nvmlErrorString"))(result);
}

static void start_nvml(void) {
    if (!(library = dlopen("libnvidia-ml.so.1", RTLD_NOW)))
        QUIT(NO_LIBRARY, "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system: %s\n", dlerror());
    nvmlReturn_t result = NVML(nvmlInitWithFlags, (unsigned), 0);
    if (result != NVML_SUCCESS)
        QUIT(result == NVML_ERROR_DRIVER_NOT_LOADED ? NO_DRIVER : OTHER_ERROR,
             "Failed to initialize NVML: %s\n", describe(result));
}

static void add_device(const char *id) {
    char *end;
    nvmlDevice_t device;
    unsigned index = (unsigned)strtoul(id, &end, 10);
    nvmlReturn_t result =
        *end ? NVML(nvmlDeviceGetHandleByUUID, (const char *, nvmlDevice_t *), id, &device)
             : NVML(nvmlDeviceGetHandleByIndex_v2, (unsigned, nvmlDevice_t *), index, &device);
    if (result == NVML_SUCCESS && device_count < MAX_DEVICES)
        devices[device_count++] = device;
    if (result == NVML_ERROR_GPU_IS_LOST) {
        printf("Unable to determine the device handle for GPU %s: %s\n", id, describe(result));
        exit_status = CARD_LOST;
    }
}

static void select_devices(char *ids) {
    unsigned count = 0;
    if (!ids)
        NVML(nvmlDeviceGetCount_v2, (unsigned *), &count);
    for (unsigned index = 0; index < count; index++) {
        char id[16];
        snprintf(id, sizeof id, "%u", index);
        add_device(id);
    }
    while (ids)
        add_device(strsep(&ids, ","));
    if (!device_count)
        QUIT(exit_status ? exit_status : NOT_FOUND, "No devices were found\n");
}

struct text {
    char value[TEXT_BYTES];
};

static struct text show(nvmlDevice_t device, const char *name) {
    struct text text;
    const struct field *field = find_field(name);
    if (field->read(device, field, text.value) != NVML_SUCCESS)
        strcpy(text.value, "N/A");
    return text;
}

static void print_instances(nvmlDevice_t device) {
    nvmlDevice_t instance;
    for (unsigned index = 0;
         NVML(nvmlDeviceGetMigDeviceHandleByIndex, (nvmlDevice_t, unsigned, nvmlDevice_t *), device, index,
              &instance) == NVML_SUCCESS;
         index++) {
        struct text name = show(instance, "name");
        const char *profile = strstr(name.value, "MIG ");
        printf("  %-15s Device %2u: (UUID: %s)\n", profile ? profile : "MIG", index,
               show(instance, "uuid").value);
    }
}

static void print_list(void) {
    for (nvmlDevice_t *device = devices; device < devices + device_count; device++) {
        printf("GPU %s: %s (UUID: %s)\n", show(*device, "index").value, show(*device, "name").value,
               show(*device, "uuid").value);
        print_instances(*device);
    }
}

static void print_processes(nvmlDevice_t device) {
    static nvmlProcessInfo_t processes[MAX_LISTED_PROCESSES];
    unsigned count = MAX_LISTED_PROCESSES;
    if (NVML(nvmlDeviceGetComputeRunningProcesses_v3, (nvmlDevice_t, unsigned *, nvmlProcessInfo_t *), device,
             &count, processes) != NVML_SUCCESS)
        return;
    for (unsigned index = 0; index < count; index++)
        printf("| %3s  %-10u %69lluMiB |\n", show(device, "index").value, processes[index].pid,
               processes[index].usedGpuMemory >> 20);
}

static void print_table(void) {
    int cuda = 0;
    NVML(nvmlSystemGetCudaDriverVersion, (int *), &cuda);
    printf("%s\n| NVIDIA-SMI (simulated by gpupool)     Driver Version: %-14s CUDA Version: %3d.%d |\n%s\n",
           RULE, show(NULL, "driver_version").value, cuda / 1000, cuda % 1000 / 10, RULE);
    printf("| GPU  %-22s %-16s %4s %9s %19s %8s |\n", "Name", "Bus-Id", "Temp", "Power", "Memory-Usage",
           "GPU-Util");
    for (nvmlDevice_t *device = devices; device < devices + device_count; device++)
        printf("| %3s  %-22s %-16s %3sC %8sW %5sMiB / %5sMiB %7s%% |\n", show(*device, "index").value,
               show(*device, "name").value, show(*device, "pci.bus_id").value,
               show(*device, "temperature.gpu").value, show(*device, "power.draw").value,
               show(*device, "memory.used").value, show(*device, "memory.total").value,
               show(*device, "utilization.gpu").value);
    printf("%s\n| GPU  %-10s %72s |\n", RULE, "PID", "Process Memory");
    for (unsigned index = 0; index < device_count; index++)
        print_processes(devices[index]);
    puts(RULE);
}

static void print_cell(nvmlDevice_t device, const struct field *field, bool units) {
    char text[TEXT_BYTES];
    units = units && field->unit;
    if (!device)
        printf(field->unit ? "%s [%s]" : "%s", field->name, field->unit);
    else if (field->read(device, field, text) != NVML_SUCCESS)
        printf("[N/A]");
    else
        printf(units ? "%s %s" : "%s", text, field->unit);
}

static void print_query(char *names, const char *format) {
    if (!format || !strstr(format, "csv"))
        QUIT(BAD_ARGUMENT, "--query-gpu needs --format=csv.\n");
    const struct field *columns[MAX_COLUMNS];
    int count = 0;
    while (names && count < MAX_COLUMNS) {
        const char *name = strsep(&names, ",");
        if (!(columns[count++] = find_field(name + strspn(name, " "))))
            QUIT(BAD_ARGUMENT, "Field \"%s\" is not a valid field to query. See --help-query-gpu.\n", name);
    }
    for (int row = strstr(format, "noheader") ? 0 : -1; row < (int)device_count; row++)
        for (int column = 0; column < count; column++) {
            print_cell(row < 0 ? NULL : devices[row], columns[column], !strstr(format, "nounits"));
            fputs(column + 1 < count ? ", " : "\n", stdout);
        }
}

static void print_fields(void) {
    for (const struct field *field = FIELDS; field->name; field++)
        puts(field->name);
}

int main(int count, char **arguments) {
    static const struct option options[] = {{"list-gpus", 0, NULL, 'L'},
                                            {"id", 1, NULL, 'i'},
                                            {"query-gpu", 1, NULL, 'Q'},
                                            {"format", 1, NULL, 'F'},
                                            {"help", 0, NULL, 'h'},
                                            {"help-query-gpu", 0, NULL, 'H'},
                                            {0}};
    char *ids = NULL, *query = NULL, *format = NULL;
    bool list = false;
    for (int option; (option = getopt_long(count, arguments, "Li:h", options, NULL)) != -1;) {
        switch (option) {
        case 'L':
            list = true;
            break;
        case 'i':
            ids = optarg;
            break;
        case 'Q':
            query = optarg;
            break;
        case 'F':
            format = optarg;
            break;
        case 'H':
            print_fields();
            return 0;
        default:
            fputs(USAGE, stdout);
            return option == 'h' ? 0 : BAD_ARGUMENT;
        }
    }
    if (optind < count)
        QUIT(BAD_ARGUMENT, "%s", USAGE);
    start_nvml();
    select_devices(ids);
    if (query)
        print_query(query, format);
    else if (list)
        print_list();
    else
        print_table();
    return exit_status;
}
