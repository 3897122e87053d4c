/* What a card is: facts that do not change while the machine runs. */
#include "nvml.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { BRAND_TESLA = 2, BRAND_NVIDIA = 14, PCI_CLASS_DISPLAY = 3, PCI_SUBCLASS_3D = 2, PCIE_LANES = 16 };

API nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    FIND_CARD_OR_INSTANCE(true);
    return copy_text(card->spec.name, name, length);
}

API nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    FIND_CARD_OR_INSTANCE(true);
    return copy_text(card->spec.uuid, uuid, length);
}

QUERY(nvmlDeviceGetMinorNumber, unsigned, card->spec.minor)
QUERY(nvmlDeviceGetArchitecture, unsigned, card->spec.architecture)
QUERY(nvmlDeviceGetBrand, int, card->spec.architecture < NVML_DEVICE_ARCH_TURING ? BRAND_TESLA : BRAND_NVIDIA)
QUERY(nvmlDeviceGetBoardId, unsigned, card->spec.pci_bus << 8)
QUERY(nvmlDeviceGetMemoryBusWidth, unsigned, card->spec.memory_bus_bits)
QUERY(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, card->spec.pcie_generation)
QUERY(nvmlDeviceGetGpuMaxPcieLinkGeneration, unsigned, card->spec.pcie_generation)
QUERY(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, card->spec.pcie_generation)
QUERY(nvmlDeviceGetMaxPcieLinkWidth, unsigned, PCIE_LANES)
QUERY(nvmlDeviceGetCurrPcieLinkWidth, unsigned, PCIE_LANES)
QUERY(nvmlDeviceGetPersistenceMode, int, true)
QUERY(nvmlDeviceGetComputeMode, int, card->compute_mode)
QUERY(nvmlDeviceGetVirtualizationMode, int, 0) /* none */
QUERY(nvmlDeviceGetMultiGpuBoard, unsigned, false)
QUERY(nvmlDeviceGetDisplayMode, int, false)
QUERY(nvmlDeviceGetDisplayActive, int, false)
QUERY(nvmlDeviceGetAccountingMode, int, false)
/* This is the NUMA node of the card's own memory, which only coherent platforms such as Grace have. */
QUERY_IF(false, nvmlDeviceGetNumaNodeId, unsigned, 0)

API nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    FIND_CARD(major && minor);
    *major = (int)card->spec.capability_major;
    *minor = (int)card->spec.capability_minor;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    FIND_CARD(pci);
    *pci = (nvmlPciInfo_t){.bus = card->spec.pci_bus,
                           .pciDeviceId = card->spec.pci_device_id,
                           .pciSubSystemId = card->spec.pci_subsystem_id};
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", pci->bus & 0xFF);
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci->bus);
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetPciInfoExt(nvmlDevice_t device, nvmlPciInfoExt_v1_t *extended) {
    FIND_CARD(extended);
    if (extended->version != NVML_VERSION_OF(nvmlPciInfoExt_v1_t, 1))
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    nvmlPciInfo_t pci;
    TRY(nvmlDeviceGetPciInfo_v3(device, &pci));
    *extended = (nvmlPciInfoExt_v1_t){extended->version, pci.domain,      pci.bus,
                                      pci.device,        pci.pciDeviceId, pci.pciSubSystemId,
                                      PCI_CLASS_DISPLAY, PCI_SUBCLASS_3D, ""};
    memcpy(extended->busId, pci.busId, sizeof pci.busId);
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetMemoryAffinity(nvmlDevice_t device, unsigned words, unsigned long *nodes,
                                             unsigned scope) {
    FIND_CARD(words && nodes && scope <= 1);
    memset(nodes, 0, words * sizeof *nodes);
    nodes[0] = 1UL << card->spec.numa_node;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t device, unsigned words, unsigned long *cpus) {
    FIND_CARD(words && cpus);
    memset(cpus, 0, words * sizeof *cpus);
    for (uint64_t cpu = 0, end = min_u64(sysconf(_SC_NPROCESSORS_CONF), words * 64ULL); cpu < end; cpu++)
        cpus[cpu / 64] |= 1UL << cpu % 64;
    return NVML_SUCCESS;
}
