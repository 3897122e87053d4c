/* How the cards reach each other. */
#include "nvml.h"

#include <stdio.h>

/* Without NVSwitches, a board joins four cards, each to the other three. */
enum { CARDS_PER_BOARD = 4, NO_PEER = -1, NVSWITCH_BUS = 0x07 };

API nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t device, nvmlDevice_t other, int *level) {
    FIND_CARD(level);
    struct card *peer;
    TRY(find_card(other, true, &peer));
    *level = peer == card                                       ? NVML_TOPOLOGY_INTERNAL
             : peer->spec.pcie_switch == card->spec.pcie_switch ? NVML_TOPOLOGY_SINGLE
             : peer->spec.numa_node == card->spec.numa_node     ? NVML_TOPOLOGY_NODE
                                                                : NVML_TOPOLOGY_SYSTEM;
    return NVML_SUCCESS;
}

static int direct_peer(int card, unsigned link) {
    int step = 1 + link % (CARDS_PER_BOARD - 1);
    int peer = card - card % CARDS_PER_BOARD + (card + step) % CARDS_PER_BOARD;
    bool present = peer < machine->physical_count &&
                   machine->cards[peer].spec.pci_device_id == machine->cards[card].spec.pci_device_id;
    return present ? peer : NO_PEER;
}

API nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, int *active) {
    FIND_CARD(active);
    if (link >= card->spec.nvlinks)
        return card->spec.nvlinks ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_NOT_SUPPORTED;
    *active = card->spec.nvswitch || direct_peer(device->card, link) != NO_PEER;
    return NVML_SUCCESS;
}

static nvmlReturn_t check_active(nvmlDevice_t device, unsigned link) {
    int active;
    TRY(nvmlDeviceGetNvLinkState(device, link, &active));
    return active ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

API nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link, int *type) {
    FIND_CARD(type);
    TRY(check_active(device, link));
    *type = card->spec.nvswitch ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU;
    return NVML_SUCCESS;
}

API nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    FIND_CARD(pci);
    TRY(check_active(device, link));
    unsigned bus =
        card->spec.nvswitch ? NVSWITCH_BUS : machine->cards[direct_peer(device->card, link)].spec.pci_bus;
    *pci = (nvmlPciInfo_t){.bus = bus};
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", bus);
    return NVML_SUCCESS;
}
