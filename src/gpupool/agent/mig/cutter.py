"""Compares cards with a config, and gives them its shape. Every call may block.

Nothing is stored: whatever a killed agent left half done differs from the config, and is done again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pynvml

from gpupool.agent.hardware import mig_calls
from gpupool.agent.hardware.mig_shapes import Profile, Shape, ShapeError
from gpupool.agent.hardware.nvml import CardFacts
from gpupool.agent.mig.configs import OFF, Config


@dataclass(frozen=True)
class Change:
    card: CardFacts
    shape: Shape


class Cutter:
    def __init__(self) -> None:
        # Kept, since an older driver tells them only in MIG mode. By the card's model.
        self._known: dict[str, tuple[Profile, ...]] = {}

    def changes(self, config: Config, cards: Sequence[CardFacts]) -> list[Change]:
        """Raises ShapeError unless every card that the config concerns can take its shape."""
        shapes = [(card, config.shape(card, self._profiles(card))) for card in cards]
        if not any(shape for _, shape in shapes):
            offers = {card.model: ", ".join(each.name for each in self._profiles(card)) for card in cards}
            told = "; ".join(f"the {model} has {names or 'no MIG'}" for model, names in offers.items())
            raise ShapeError(f"it applies to none of the node's cards: {told}.")
        return [Change(card, shape) for card, shape in shapes if shape and not self._has(card, shape)]

    def cut(self, config: Config, change: Change) -> None:
        card, shape = change.card, change.shape
        if shape.enabled and not self._profiles(card):
            shape = self._learn_shape(config, card)
        mig_calls.destroy_instances(card.uuid)
        mig_calls.set_mode(card.uuid, shape.enabled)
        mig_calls.create_instances(card.uuid, shape.parts)
        if not self._has(card, shape):  # or it would be cut again and again
            raise pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN)

    def _learn_shape(self, config: Config, card: CardFacts) -> Shape:
        """Turns MIG on to see the profiles, and off again if the config does not suit them."""
        mig_calls.set_mode(card.uuid, True)
        try:
            return config.shape(card, self._profiles(card)) or OFF
        except ShapeError:
            mig_calls.set_mode(card.uuid, False)
            raise

    def _has(self, card: CardFacts, shape: Shape) -> bool:
        if not card.mig_capable:
            return True
        present, other_mode_pending = mig_calls.read_shape(card.uuid, self._profiles(card))
        return present.is_like(shape) and not other_mode_pending

    def _profiles(self, card: CardFacts) -> tuple[Profile, ...]:
        if card.mig_capable and not self._known.get(card.model):
            self._known[card.model] = mig_calls.read_profiles(card.uuid)
        return self._known.get(card.model, ())
