/* Start-up, versions and handles. */
#include "nvml.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { INTERNAL_TABLE_SLOTS = 512 };

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int users;
static struct nvmlDevice_st devices[MAX_CARDS], instances[MAX_CARDS];
static unsigned device_count;

static void monitor_devices(bool monitors) {
    machine_lock();
    for (unsigned index = 0; index < device_count; index++)
        machine->processes[own_process].monitors[devices[index].card] = monitors;
    machine_unlock();
}

static nvmlReturn_t find_devices(void) {
    if (!machine_attach())
        return NVML_ERROR_DRIVER_NOT_LOADED;
    enum node_access control = open_node("nvidiactl", CARD_MAJOR, CONTROL_MINOR);
    /* "Unknown Error" is what a real container reports once its device cgroup has lost the nodes. */
    if (control != NODE_OPENS)
        return control == NODE_MISSING ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_ERROR_UNKNOWN;
    device_count = 0;
    for (int card = 0; card < machine->physical_count; card++)
        if (card_opens(card))
            devices[device_count++].card = card;
    for (int card = 0; card < MAX_CARDS; card++)
        instances[card].card = card;
    monitor_devices(true);
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    (void)flags; /* they only excuse cards that fail to start, and none does */
    pthread_mutex_lock(&start_lock);
    nvmlReturn_t result = users ? NVML_SUCCESS : find_devices();
    users += result == NVML_SUCCESS;
    pthread_mutex_unlock(&start_lock);
    return result;
}

API nvmlReturn_t nvmlInit_v2(void) {
    return nvmlInitWithFlags(0);
}
API nvmlReturn_t nvmlInit(void) {
    return nvmlInitWithFlags(0);
}

API nvmlReturn_t nvmlShutdown(void) {
    pthread_mutex_lock(&start_lock);
    nvmlReturn_t result = check_initialized();
    if (result == NVML_SUCCESS && !--users)
        monitor_devices(false);
    pthread_mutex_unlock(&start_lock);
    return result;
}

nvmlReturn_t check_initialized(void) {
    return users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t find_card(nvmlDevice_t device, bool arguments_valid, struct card **card) {
    TRY(check_initialized());
    uintptr_t offset = (uintptr_t)device - (uintptr_t)devices;
    if (offset >= device_count * sizeof *devices || offset % sizeof *devices || !arguments_valid)
        return NVML_ERROR_INVALID_ARGUMENT;
    *card = &machine->cards[device->card];
    return (*card)->lost ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t find_card_or_instance(nvmlDevice_t device, bool arguments_valid, struct card **card) {
    uintptr_t offset = (uintptr_t)device - (uintptr_t)instances;
    if (offset >= sizeof instances || offset % sizeof *instances)
        return find_card(device, arguments_valid, card);
    TRY(check_initialized());
    *card = &machine->cards[device->card];
    if (!(*card)->instance.exists || !arguments_valid)
        return NVML_ERROR_INVALID_ARGUMENT;
    return (*card)->lost ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

/* NULL for a card that this process cannot open. */
nvmlDevice_t handle_of(const struct card *card) {
    for (unsigned index = 0; index < device_count; index++)
        if (devices[index].card == index_of(card))
            return &devices[index];
    return card->instance.exists ? &instances[index_of(card)] : NULL;
}

nvmlReturn_t copy_text(const char *text, char *buffer, unsigned length) {
    if (!buffer)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (strlen(text) >= length)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return NVML_SUCCESS;
}

API const char *nvmlErrorString(nvmlReturn_t result) {
#define RESULT_TEXT(name, value, text)                                                                       \
    if (result == name)                                                                                      \
        return text;
    NVML_RESULTS(RESULT_TEXT)
    return "Unknown Error";
}

API nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    TRY(check_initialized());
    return copy_text(machine->driver_version, version, length);
}

API nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned length) {
    TRY(check_initialized());
    char text[48];
    snprintf(text, sizeof text, "%d.%s", machine->cuda_version / 1000, machine->driver_version);
    return copy_text(text, version, length);
}

API nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
    TRY(check_initialized());
    if (!version)
        return NVML_ERROR_INVALID_ARGUMENT;
    *version = machine->cuda_version;
    return NVML_SUCCESS;
}

/* The real one asks libcuda, and fails where the loader finds none. */
API nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    TRY(nvmlSystemGetCudaDriverVersion(version));
    void *libcuda = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!libcuda)
        return NVML_ERROR_LIBRARY_NOT_FOUND;
    dlclose(libcuda);
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    TRY(check_initialized());
    if (!count)
        return NVML_ERROR_INVALID_ARGUMENT;
    *count = device_count;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetCount(unsigned *count) {
    return nvmlDeviceGetCount_v2(count);
}

API nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *handle) {
    nvmlDevice_t device = index < device_count ? &devices[index] : NULL;
    FIND_CARD(handle);
    *handle = device;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *handle) {
    return nvmlDeviceGetHandleByIndex_v2(index, handle);
}

API nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *handle) {
    TRY(check_initialized());
    if (!uuid)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned index = 0; index < device_count; index++) {
        const struct card *card = &machine->cards[devices[index].card];
        /* The real search asks each card in turn, so a lost one hides those after it. */
        if (card->lost || strcasecmp(uuid, card->spec.uuid) == 0)
            return nvmlDeviceGetHandleByIndex_v2(index, handle);
    }
    for (struct card *each = machine->cards; each < machine->cards + machine->card_count; each++)
        if (each->instance.exists && strcasecmp(uuid, each->spec.uuid) == 0 && handle_of(parent_of(each)) &&
            may_see_instance(each)) {
            nvmlDevice_t device = handle_of(each);
            FIND_CARD_OR_INSTANCE(handle);
            *handle = device;
            return NVML_SUCCESS;
        }
    return NVML_ERROR_NOT_FOUND;
}

API nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvmlDevice_t *handle) {
    TRY(check_initialized());
    unsigned domain, bus, slot;
    if (!bus_id || sscanf(bus_id, "%x:%x:%x", &domain, &bus, &slot) != 3)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned index = 0; index < device_count; index++)
        if (!domain && !slot && bus == machine->cards[devices[index].card].spec.pci_bus)
            return nvmlDeviceGetHandleByIndex_v2(index, handle);
    return NVML_ERROR_NOT_FOUND;
}

QUERY(nvmlDeviceGetIndex, unsigned, (unsigned)(device - devices))

/* NVIDIA's nvidia-smi will not start without this private table, but does without its entries. */
API nvmlReturn_t nvmlInternalGetExportTable(const void **table, const void *id) {
    static const void *const empty[INTERNAL_TABLE_SLOTS];
    if (!table || !id)
        return NVML_ERROR_INVALID_ARGUMENT;
    *table = empty;
    return NVML_SUCCESS;
}
