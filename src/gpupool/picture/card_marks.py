"""The cards that an agent reports, with what their Node says of them: its cordons and its pool."""

from typing import NamedTuple

from msgspec.structs import replace

from gpupool.kube.cordons import cordoned_cards
from gpupool.kube.nodes import Node
from gpupool.model.card import EXCLUSIVE_POOL, Card, NodePool, is_cordoned


class Marks(NamedTuple):
    cordoned: frozenset[str] = frozenset()
    pool: NodePool | None = None

    def put_on(self, card: Card) -> Card:
        """The Node has the word on cordons: the agent only repeats it, a moment later."""
        cordoned = is_cordoned(card, self.cordoned)
        if cordoned or card.reshaping:
            reason = card.unhealthy_reason or ("about to be reshaped" if card.reshaping else "cordoned")
            card = replace(card, cordoned=cordoned, healthy=False, unhealthy_reason=reason)
        elif card.cordoned:
            card = replace(card, cordoned=False)
        pool = EXCLUSIVE_POOL if card.exclusive else self.pool
        return replace(card, pool=pool) if pool else card


NO_MARKS = Marks()


def marks_of(node: Node) -> Marks:
    return Marks(cordoned_cards(node.metadata.annotations), node.pool)
