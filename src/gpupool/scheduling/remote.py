"""Gathers a pod's cards from several nodes, or from one that the pod does not run on."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Protocol

from msgspec.structs import replace

from gpupool.model.grant import Grant
from gpupool.model.request import Request, Role
from gpupool.scheduling.claim import Claim
from gpupool.scheduling.placer import Nodes

# The engine's client connects to no more servers than this. A test compares the two.
MAX_LEGS = 16
# No node has more, so no larger leg is looked for.
MAX_CARDS_OF_A_LEG = 64

FindLeg = Callable[[Request, Collection[str]], Grant | None]


class Reach(Protocol):
    def lenders(self, claim: Claim) -> frozenset[str]:
        """The nodes on which the pod may have a server. None if it may have no remote cards."""

    def hosts(self, claim: Claim, nodes: Nodes) -> list[str]:
        """Those of `nodes` on which it can run with remote cards, best first."""


class NoReach:
    def lenders(self, claim: Claim) -> frozenset[str]:
        return frozenset()

    def hosts(self, claim: Claim, nodes: Nodes) -> list[str]:
        return []


def cards_asked(request: Request) -> int:
    return request.containers[0].gpus


def cards_in(legs: Sequence[Grant]) -> int:
    return sum(len(leg.containers[0].cards) for leg in legs)


def part_of(request: Request, cards: int) -> Request:
    """What a server pod asks for. Its engine stays, whatever the role of the container that it serves."""
    asked = replace(request.containers[0], gpus=cards, role=Role.APP)
    return replace(request, containers=(asked,), remote=False, tunnelled=False)


def largest_leg(request: Request, most: int, nodes: Collection[str], find: FindLeg) -> Grant | None:
    """As many of the request's cards as any one node has room for, up to `most`."""
    best, fewest, trying = None, 1, min(most, MAX_CARDS_OF_A_LEG)
    most = trying
    while nodes and fewest <= most:
        if leg := find(part_of(request, trying), nodes):
            best, fewest = leg, trying + 1
        else:
            most = trying - 1
        trying = (fewest + most) // 2
    return best


def legs_for(
    request: Request, lenders: frozenset[str], find: FindLeg, first: Grant | None = None
) -> Iterator[Grant]:
    """The largest first, which takes the fewest nodes. They fall short of the request if room does."""
    legs = [first] if first else []
    yield from legs
    while len(legs) < (1 if request.cards.same_numa_node else MAX_LEGS):
        others = lenders.difference(leg.node for leg in legs)
        leg = largest_leg(request, cards_asked(request) - cards_in(legs), others, find)
        if leg is None:
            return
        legs.append(leg)
        yield leg
