"""A machine's cards and instances, and which of them a strategy serves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pynvml

from gpupool.agent.hardware.mig_calls import read_instances
from gpupool.agent.hardware.nvml import CardFacts
from gpupool.model.card import MigStrategy


@dataclass(frozen=True)
class Inventory:
    strategy: MigStrategy | None = None  # None: instances are not served
    cards: Mapping[str, CardFacts] = field(default_factory=dict)
    # By their card's UUID: the instances, and why they cannot be read.
    instances: Mapping[str, Sequence[CardFacts]] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)

    def rescanned(self, answering: Sequence[CardFacts], strategy: MigStrategy | None) -> "Inventory":
        """A card that stops answering stays, with its instances. May block."""
        instances, errors = dict(self.instances) if strategy else {}, {}
        for card in answering:
            try:
                instances[card.uuid] = read_instances(card) if card.mig_enabled and strategy else ()
            except pynvml.NVMLError as error:
                errors[card.uuid] = f"its MIG instances cannot be read: {error}"
        return Inventory(
            strategy, {**self.cards, **{card.uuid: card for card in answering}}, instances, errors
        )

    def listed(self) -> dict[str, CardFacts]:
        """Instances stand in for their card."""
        return {
            each.uuid: each
            for card in self.cards.values()
            for each in self.instances.get(card.uuid) or [card]
        }

    def why_unserved(self, facts: CardFacts) -> str | None:
        if not facts.mig_enabled:
            return None
        if self.strategy is None:
            return (
                "MIG is on, and instances are served only in a cluster whose MIG strategy is single or mixed"
            )
        if error := self.errors.get(facts.card_uuid):
            return error
        if facts.mig is None:
            return "MIG is on, with no instances; set the node's nvidia.com/mig.config"
        if cause := self.why_not_single():
            return f"the MIG strategy is single, but {cause}; use mixed, or give every card one profile"
        return None

    def why_not_single(self) -> str | None:
        """What makes the layout invalid under `single`, by the rules of NVIDIA's plugin."""
        cards = self.cards.values()
        if self.strategy is not MigStrategy.SINGLE or not any(card.mig_enabled for card in cards):
            return None
        for card in cards:
            if not self.instances.get(card.uuid):
                return f"card {card.index} has no instances"
        profiles = sorted({each.mig.profile for each in self.listed().values() if each.mig})
        return f"the node has {' and '.join(profiles)}" if len(profiles) > 1 else None
