/* What a device is. */
#include "driver.h"

#include <stdio.h>

enum { LAST_ATTRIBUTE = 148 };

API CUresult cuDeviceGetCount(int *count) {
    ENTER();
    REQUIRE(count);
    *count = device_count;
    return CUDA_SUCCESS;
}

/* Declares `spec`, for a call that answers through `output`. */
#define ENTER_DEVICE(output)                                                                                 \
    ENTER();                                                                                                 \
    REQUIRE_DEVICE(device);                                                                                  \
    REQUIRE(output);                                                                                         \
    __attribute__((unused)) const struct card_spec *spec = &card_of(device)->spec

API CUresult cuDeviceGet(CUdevice *handle, int device) {
    ENTER_DEVICE(handle);
    *handle = device;
    return CUDA_SUCCESS;
}

API CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER_DEVICE(name && length > 0);
    snprintf(name, length, "%s", spec->name);
    return CUDA_SUCCESS;
}

static CUresult tell_uuid(CUuuid *uuid, const struct card_spec *spec) {
    const char *digits = spec->uuid + strlen("GPU-");
    for (size_t index = 0; index < sizeof uuid->bytes; index++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", (unsigned char *)&uuid->bytes[index]);
    }
    return CUDA_SUCCESS;
}

API CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    ENTER_DEVICE(uuid);
    return tell_uuid(uuid, spec);
}

/* Of an instance, the first version names the card. */
API CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    ENTER_DEVICE(uuid);
    const struct compute_instance *instance = &card_of(device)->instance;
    return tell_uuid(uuid, instance->exists ? &machine->cards[instance->parent].spec : spec);
}

API CUresult cuDeviceGetPCIBusId(char *bus_id, int length, CUdevice device) {
    ENTER_DEVICE(bus_id && length > 0);
    snprintf(bus_id, length, "0000:%02X:00.0", spec->pci_bus);
    return CUDA_SUCCESS;
}

API CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *bus_id) {
    ENTER();
    unsigned domain, bus, slot;
    REQUIRE(device && bus_id && sscanf(bus_id, "%x:%x:%x", &domain, &bus, &slot) == 3);
    for (*device = 0; *device < device_count; ++*device)
        if (!domain && !slot && card_of(*device)->spec.pci_bus == bus)
            return CUDA_SUCCESS;
    return CUDA_ERROR_INVALID_DEVICE;
}

API CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    ENTER_DEVICE(bytes);
    *bytes = (spec->memory_mib - spec->reserved_mib) * MIB;
    return CUDA_SUCCESS;
}

/* The first version's answer has 32 bits, and saturates. */
API CUresult cuDeviceTotalMem(unsigned *bytes, CUdevice device) {
    size_t all_bytes;
    TRY(cuDeviceTotalMem_v2(&all_bytes, device));
    return TELL(bytes, min_u64(all_bytes, UINT32_MAX));
}

API CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice device) {
    ENTER_DEVICE(major && minor);
    *major = (int)spec->capability_major;
    *minor = (int)spec->capability_minor;
    return CUDA_SUCCESS;
}

API CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer) {
    ENTER_DEVICE(can_access);
    REQUIRE_DEVICE(peer);
    *can_access = false;
    return CUDA_SUCCESS;
}

/* There are no links between cards, so every attribute of one reads 0. */
API CUresult cuDeviceGetP2PAttribute(int *value, int attribute, CUdevice device, CUdevice peer) {
    ENTER_DEVICE(value && attribute >= CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK &&
                 attribute <= CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED);
    REQUIRE_DEVICE(peer);
    REQUIRE_OR(peer != device, CUDA_ERROR_INVALID_DEVICE);
    *value = 0;
    return CUDA_SUCCESS;
}

API CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device) {
    ENTER_DEVICE(value && attribute >= 1 && attribute <= LAST_ATTRIBUTE);
    /* By CUdevice_attribute's numbers. What is not listed is not simulated, and reads 0. */
    const unsigned attributes[LAST_ATTRIBUTE + 1] = {
        [1] = 1024, /* threads in a block */
        [2] = 1024, /* a block's x, y and z */
        [3] = 1024,
        [4] = 64,
        [5] = INT32_MAX, /* a grid's x, y and z */
        [6] = 65535,
        [7] = 65535,
        [8] = 48 << 10,   /* shared memory of a block */
        [9] = 64 << 10,   /* constant memory */
        [10] = 32,        /* warp size */
        [11] = INT32_MAX, /* widest pitch */
        [12] = 65536,     /* registers of a block */
        [13] = spec->sm_clock_mhz * 1000,
        [14] = 512, /* texture alignment */
        [16] = spec->multiprocessors,
        [19] = true, /* maps host memory */
        [20] = card_of(device)->compute_mode,
        [32] = true, /* ECC */
        [33] = spec->pci_bus,
        [36] = spec->memory_clock_mhz * 1000,
        [37] = spec->memory_bus_bits,
        [38] = spec->l2_cache_kib << 10,
        [39] = spec->threads_per_multiprocessor,
        [41] = true, /* unified addressing */
        [51] = 32,   /* texture pitch alignment */
        [75] = spec->capability_major,
        [76] = spec->capability_minor,
        [81] = 48 << 10, /* shared memory of a multiprocessor */
        [82] = 65536,    /* registers of a multiprocessor */
        [83] = true,     /* managed memory */
        [89] = true,     /* concurrent managed access */
        [90] = true,     /* preemption */
        [91] = true,     /* host pointers to registered memory */
        [95] = true,     /* cooperative launch */
        [96] = true,     /* the same on several devices */
        [97] = 48 << 10, /* shared memory of a block, on request */
        [99] = true,     /* registers host memory */
        [102] = true,    /* virtual memory management */
        [103] = true,    /* exports file descriptors */
        [106] = 16,      /* blocks on a multiprocessor */
        [115] = true,    /* memory pools */
        [119] = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        [139] = spec->pci_device_id,
        [140] = spec->pci_subsystem_id,
    };
    *value = (int)attributes[attribute];
    return CUDA_SUCCESS;
}

/* The structure's fields are the first attributes, in their order. */
API CUresult cuDeviceGetProperties(CUdevprop *properties, CUdevice device) {
    int fields[sizeof *properties / sizeof(int)];
    for (size_t index = 0; index < COUNT_OF(fields); index++)
        TRY(cuDeviceGetAttribute(&fields[index], (int)index + 1, device));
    REQUIRE(properties);
    memcpy(properties, fields, sizeof fields);
    return CUDA_SUCCESS;
}
