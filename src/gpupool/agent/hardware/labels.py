"""The node labels that NVIDIA's GPU Feature Discovery writes, so that existing selectors keep working."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from gpupool.agent.hardware.nvml import CardFacts

# The lowest compute capability of each family.
FAMILIES = {
    (3, 0): "kepler",
    (5, 0): "maxwell",
    (6, 0): "pascal",
    (7, 0): "volta",
    (7, 5): "turing",
    (8, 0): "ampere",
    (8, 9): "ada-lovelace",
    (9, 0): "hopper",
    (10, 0): "blackwell",
    (13, 0): "rubin",
    (14, 0): "undefined",
}
MODES_BY_PCI_CLASS = {"0x030000": "graphics", "0x030200": "compute"}
MAX_VALUE_LENGTH = 63


def node_labels(
    cards: Sequence[CardFacts],
    driver_version: str,
    cuda_version: tuple[int, int],
    machine: str,
    pci_classes: Iterable[str | None],
) -> dict[str, str]:
    """A label has room for one model, so a node of mixed cards is described by its most common one."""
    model, count = Counter(card.model for card in cards).most_common(1)[0]
    card = next(card for card in cards if card.model == model)
    major, minor, revision = [*driver_version.split("."), "", ""][:3]
    modes = {MODES_BY_PCI_CLASS.get(pci_class or "", "unknown") for pci_class in pci_classes}
    family = max((first for first in FAMILIES if first <= card.compute_capability), default=(14, 0))
    labels: dict[str, object] = {
        "gpu.present": "true",
        "gpu.product": model,
        "gpu.count": count,
        "gpu.memory": card.total_mib,
        "gpu.family": FAMILIES[family],
        "gpu.compute.major": card.compute_capability[0],
        "gpu.compute.minor": card.compute_capability[1],
        "gpu.machine": machine,
        "gpu.mode": modes.pop() if len(modes) == 1 else "unknown",
        "gpu.replicas": 1,
        "gpu.sharing-strategy": "none",
        "mig.capable": str(any(card.mig_capable for card in cards)).lower(),
        "mps.capable": "false",
        "cuda.driver-version.full": driver_version,
        "cuda.driver-version.major": major,
        "cuda.driver-version.minor": minor,
        "cuda.driver-version.revision": revision,
        "cuda.driver.major": major,
        "cuda.driver.minor": minor,
        "cuda.driver.rev": revision,
        "cuda.runtime-version.full": "{}.{}".format(*cuda_version),
        "cuda.runtime-version.major": cuda_version[0],
        "cuda.runtime-version.minor": cuda_version[1],
        "cuda.runtime.major": cuda_version[0],
        "cuda.runtime.minor": cuda_version[1],
    }
    return as_labels(labels)


def as_labels(labels: Mapping[str, object]) -> dict[str, str]:
    return {f"nvidia.com/{name}": _label_value(str(value)) for name, value in labels.items()}


def _label_value(text: str) -> str:
    words = re.sub(r"[^A-Za-z0-9_. -]", "", text).split()
    return "-".join(words)[:MAX_VALUE_LENGTH].strip("-_.")
