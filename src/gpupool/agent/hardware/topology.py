"""How the cards of a machine reach each other, in the words of `nvidia-smi topo -m`. Every call may block."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pynvml

from gpupool.agent.hardware.nvml import CardFacts, pci_address
from gpupool.agent.hardware.nvml_calls import attempt, handle_of

PCI_DEVICES = Path("/sys/bus/pci/devices")
SELF, UNKNOWN = "X", ""
PCIE_LINKS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "PIX",  # two chips on one board
    pynvml.NVML_TOPOLOGY_SINGLE: "PIX",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "PXB",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "PHB",
    pynvml.NVML_TOPOLOGY_NODE: "NODE",
    pynvml.NVML_TOPOLOGY_SYSTEM: "SYS",
}
_NVSWITCH = "switch"
_NUMA_WORDS, _WORD_BITS = 4, 64


@dataclass(frozen=True)
class Position:
    numa_node: int | None
    links: tuple[str, ...]  # by the other card's index


def read_topology(cards: Sequence[CardFacts]) -> dict[str, Position]:
    """By UUID. What NVML does not tell stays unknown."""
    handles = {card.index: attempt(handle_of, card.uuid) for card in cards}
    nvlinks = {index: _nvlink_ends(handle) for index, handle in handles.items()}

    def link(card: CardFacts, other: CardFacts) -> str:
        if other is card:
            return SELF
        own, theirs = nvlinks[card.index], nvlinks[other.index]
        if count := own[other.pci_address] + min(own[_NVSWITCH], theirs[_NVSWITCH]):
            return f"NV{count}"
        level = attempt(pynvml.nvmlDeviceGetTopologyCommonAncestor, handles[card.index], handles[other.index])
        return PCIE_LINKS.get(level, UNKNOWN)

    positions = {}
    for card in cards:
        by_index = {other.index: link(card, other) for other in cards}
        links = tuple(by_index.get(index, UNKNOWN) for index in range(max(by_index) + 1))
        positions[card.uuid] = Position(_numa_node(card, handles[card.index]), links)
    return positions


def pci_attribute(card: CardFacts, name: str) -> str | None:
    try:
        return (PCI_DEVICES / card.pci_address / name).read_text().strip()
    except OSError:
        return None


def _nvlink_ends(handle: Any) -> Counter[str]:
    """How many active links lead to NVSwitches, and how many to each PCI address."""
    ends: Counter[str] = Counter()
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if not attempt(pynvml.nvmlDeviceGetNvLinkState, handle, link):
            continue
        kind = attempt(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
        if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            ends[_NVSWITCH] += 1
        elif remote := attempt(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link):
            ends[pci_address(remote)] += 1
    return ends


def _numa_node(card: CardFacts, handle: Any) -> int | None:
    """The kernel says -1 where it does not know. The driver is asked only if the kernel says nothing."""
    if (text := pci_attribute(card, "numa_node")) is not None:
        return int(text) if text.isdigit() else None
    words = attempt(pynvml.nvmlDeviceGetMemoryAffinity, handle, _NUMA_WORDS, pynvml.NVML_AFFINITY_SCOPE_NODE)
    nodes: int = sum(word << _WORD_BITS * position for position, word in enumerate(words or ()))
    return nodes.bit_length() - 1 if nodes.bit_count() == 1 else None
