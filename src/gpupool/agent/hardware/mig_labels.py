"""What MIG adds to GPU Feature Discovery's labels, or changes in them."""

from collections import Counter

from gpupool.agent.hardware.inventory import Inventory
from gpupool.agent.hardware.labels import as_labels
from gpupool.agent.hardware.mig_shapes import as_label
from gpupool.agent.hardware.nvml import CardFacts, InstanceFacts
from gpupool.model.card import MigStrategy


def mig_labels(inventory: Inventory) -> dict[str, str]:
    if inventory.strategy is None:
        return {}
    labels: dict[str, object] = {"mig.strategy": inventory.strategy.value}
    if inventory.why_not_single():
        model = next(card.model for card in inventory.cards.values() if card.mig_enabled)
        invalid = {"product": f"{model} MIG INVALID", "count": 0, "replicas": 0, "memory": 0}
        labels |= {f"gpu.{key}": value for key, value in (invalid | {"sharing-strategy": ""}).items()}
        return as_labels(labels)
    if all(card.mig_enabled for card in inventory.cards.values()):
        labels["gpu.replicas"] = 0
    instances = [(each, each.mig) for each in inventory.listed().values() if each.mig]
    counts = Counter(mig.profile for _, mig in instances)
    for facts, mig in instances:
        resource = "gpu" if inventory.strategy is MigStrategy.SINGLE else f"mig-{as_label(mig.profile)}"
        labels |= {f"{resource}.{key}": value for key, value in _described(facts, mig).items()}
        labels[f"{resource}.count"] = counts[mig.profile]
    return as_labels(labels)


def _described(facts: CardFacts, mig: InstanceFacts) -> dict[str, object]:
    return {
        "product": f"{facts.model} MIG {as_label(mig.profile)}",
        "replicas": 1,
        "sharing-strategy": "none",
        "memory": facts.total_mib,
        "multiprocessors": mig.multiprocessors,
        "slices.gi": mig.gpu_slices,
        "slices.ci": mig.compute_slices,
        **{f"engines.{engine}": count for engine, count in mig.engines.items()},
    }
