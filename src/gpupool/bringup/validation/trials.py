"""Which validator pods a node's cards need, and which cards must be left out."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import msgspec

from gpupool.bringup.validation.outcome import ROOM_STEP, State, Step
from gpupool.kube.cordons import cordoned_cards
from gpupool.kube.nodes import Node
from gpupool.kube.pods import Pod
from gpupool.model import names, stored
from gpupool.model.card import Card, is_cordoned
from gpupool.model.request import ContainerRequest
from gpupool.scheduling.booking import Booking, obstacle
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.node_search import share_of
from gpupool.scheduling.settings import PlacementSettings

# A context takes up to 1 GiB of it on the largest cards.
SHARE_MIB = 1536
FULL = "no room beside its tenants"


class Trial(msgspec.Struct, frozen=True):
    """What one pod asks for."""

    resource: str
    uuids: tuple[str, ...]

    @property
    def share_mib(self) -> int | None:
        return SHARE_MIB if self.resource == names.SHARE_RESOURCE else None


def plan_trials(node: Node, cards: Sequence[Card], tenants: Iterable[Pod]) -> tuple[list[Trial], list[Step]]:
    name, whole_only = node.metadata.name, bool(node.pool and node.pool.whole)
    ledger, cordoned = _ledger(tenants), cordoned_cards(node.metadata.annotations)
    trials, left_out = [], []
    together: dict[str, list[str]] = {}
    for card in cards:
        whole = whole_only or bool(card.mig or card.exclusive)
        if cause := _why_not(card, cordoned, ledger.booked(name, card.uuid), whole):
            left_out.append(Step(ROOM_STEP, State.UNTESTED, cause, "NoRoom", (card.uuid,)))
        elif card.mig:  # CUDA shows a process one instance only
            trials.append(Trial(card.mig.resource, (card.uuid,)))
        else:
            resource = names.WHOLE_CARD_RESOURCE if whole else names.SHARE_RESOURCE
            together.setdefault(resource, []).append(card.uuid)
    return trials + [Trial(resource, (*uuids,)) for resource, uuids in together.items()], left_out


def _ledger(tenants: Iterable[Pod]) -> Ledger:
    ledger = Ledger()
    for pod in tenants:
        with suppress(stored.UnreadableError):  # the scheduler closes such a node, and will say so
            if grant := pod.booked_grant():
                ledger.hold(pod.metadata.uid, grant)
    return ledger


def _why_not(card: Card, cordoned: Collection[str], booked: Booking, whole: bool) -> str | None:
    if not card.healthy:
        return f"out of service ({card.unhealthy_reason})"
    if is_cordoned(card, cordoned):
        return "cordoned"
    if card.reshaping:
        return "waiting for a new MIG layout"
    asked = ContainerRequest(container="", gpus=1, whole=whole, memory_mib=None if whole else SHARE_MIB)
    added = Booking.of(share_of(card, asked), whole=whole, elastic=False)
    return FULL if obstacle(card, booked + added, PlacementSettings()) else None
