"""Chooses the cards for a request on one node. This is the exact test of what fits."""

from collections.abc import Container, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from gpupool.model.card import Card
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from gpupool.model.request import ContainerRequest, Policy, Request, Role
from gpupool.scheduling import links
from gpupool.scheduling.booking import NOTHING, Booking, footprint, free_memory_mib, obstacle, stages
from gpupool.scheduling.card_filter import accepts, takes
from gpupool.scheduling.kinds import kind_of
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.settings import PlacementSettings

# Fitting several containers is bin packing. Past this many dead ends, the node counts as full.
MAX_DEAD_ENDS_PER_NODE = 200


@dataclass
class Effort:
    """A bound on the work of the searches that share it, since all other pods wait meanwhile.

    A step is about 10 microseconds. A search that is under way when they run out stops at its next dead end.
    """

    steps_left: int = 5000


def fit_on_node(
    ledger: Ledger,
    request: Request,
    node: str,
    settings: PlacementSettings,
    cheapest: Container[int] = (),
    effort: Effort | None = None,
) -> Grant | None:
    """Books nothing. `cheapest` has the positions of the cards that the prices favour."""
    return _NodeSearch(ledger, request, node, settings, cheapest, effort or Effort()).run()


def share_of(card: Card, container: ContainerRequest) -> CardShare:
    if container.whole:
        return CardShare(uuid=card.uuid, memory_mib=card.memory_mib, compute_percent=100)
    memory_mib = container.memory_on(card.nominal_mib)
    return CardShare(uuid=card.uuid, memory_mib=memory_mib, compute_percent=container.compute_percent)


def hardest_first(request: Request) -> list[ContainerRequest]:
    """Init containers go last, to reuse the cards of those that stay."""
    return sorted(
        request.containers, key=lambda c: (c.role is Role.INIT, not c.whole, -c.gpus, -(c.memory_mib or 0))
    )


class _NodeSearch:
    """Gives each container its cards, best first, going back when a later one is left out.

    Cards are named by their position in the node's list.
    """

    def __init__(
        self,
        ledger: Ledger,
        request: Request,
        node: str,
        settings: PlacementSettings,
        cheapest: Container[int],
        effort: Effort,
    ) -> None:
        self._request, self._node, self._effort = request, node, effort
        self._settings = settings
        policy = request.card_policy or ledger.card_policy(node) or settings.card_policy
        self._spread = policy is Policy.SPREAD
        self._cheapest = cheapest if policy is Policy.PRICED else ()
        self._cards, self._strengths = ledger.cards(node), ledger.make(node).strengths
        self._booked = [ledger.booked(node, card.uuid) for card in self._cards]
        self._has_init = any(container.role is Role.INIT for container in request.containers)
        self._chosen: dict[str, ContainerGrant] = {}
        self._dead_ends_left = MAX_DEAD_ENDS_PER_NODE

    def run(self) -> Grant | None:
        if not self._assign(hardest_first(self._request)):
            return None
        return Grant(node=self._node, containers=tuple(self._in_start_order()))

    def _assign(self, containers: list[ContainerRequest]) -> bool:
        if not containers:
            return True
        container = containers[0]
        own = footprint(self._in_start_order()) if self._chosen else {}
        self._effort.steps_left -= len(self._cards) + len(self._chosen)
        failed: set[Hashable] = set()
        for positions in self._card_sets(container, own):
            if failed and self._likeness(positions, own) in failed:
                self._effort.steps_left -= 1
                continue
            self._choose(container, positions)
            if self._assign(containers[1:]):
                return True
            del self._chosen[container.container]
            failed.add(self._likeness(positions, own))
            self._dead_ends_left -= 1
            if self._dead_ends_left <= 0 or self._effort.steps_left <= 0:
                break
        return False

    def _likeness(self, positions: tuple[int, ...], own: dict[str, Booking]) -> Hashable:
        """Sets of cards with the same likeness leave the same room for the containers that follow."""

        def of_card(position: int) -> tuple[Any, ...]:
            card, booked = self._cards[position], self._booked[position]
            total = booked + own.get(card.uuid, NOTHING)
            # With init containers, what the pod takes from a card changes over time.
            apart = position if self._has_init and card.uuid in own else -1
            hardware = card.memory_mib, card.unaccounted_mib, card.has_outside_user, card.numa_node or 0
            # The pod's own loan grows with its next container, unlike the others.
            kind = kind_of(card).only or ""
            return apart, kind, *hardware, *msgspec.structs.astuple(total), booked.loans

        return tuple(sorted(map(of_card, positions)))

    def _card_sets(self, container: ContainerRequest, own: dict[str, Booking]) -> Iterator[tuple[int, ...]]:
        fitting = (each for each in self._ranked(container, own) if self._fits(container, each, own))
        if container.gpus == 1:
            yield from zip(fitting)
            return
        groups: dict[int | None, list[int]] = {}
        for position in fitting:
            numa_node = self._cards[position].numa_node if self._request.cards.same_numa_node else None
            groups.setdefault(numa_node, []).append(position)
        for group in groups.values():
            yield from links.best_connected(self._strengths, tuple(group), container.gpus)

    def _ranked(self, container: ContainerRequest, own: dict[str, Booking]) -> list[int]:
        sign, elastic = -1 if self._spread else 1, self._request.elastic
        gathers = elastic and not self._spread

        def rank(position: int) -> tuple[bool, bool, bool, bool, int, int]:
            card, total = self._cards[position], self._booked[position]
            alone = gathers and not total.loans
            if card.uuid in own:
                total += own[card.uuid]
            needs_another_card = container.role is Role.INIT and card.uuid not in own
            dearer = not own and position not in self._cheapest
            free_mib, compute = card.grantable_mib - total.memory_mib, total.compute_percent
            if total.loans:
                kept_mib = free_mib - free_memory_mib(card, total, self._settings)
                free_mib -= total.elastic_memory_mib if elastic else kept_mib
                compute += total.elastic_compute_percent
            return needs_another_card, card.has_outside_user, alone, dearer, sign * free_mib, -sign * compute

        empty = tuple(position for position, booked in enumerate(self._booked) if not booked.tenants)
        shared = [p for p, booked in enumerate(self._booked) if booked.tenants and not booked.whole_tenants]
        return sorted([*shared, *links.loneliest_first(self._strengths, empty)], key=rank)

    def _fits(self, container: ContainerRequest, position: int, own: dict[str, Booking]) -> bool:
        card, booked = self._cards[position], self._booked[position]
        if not card.healthy or not accepts(self._request.cards, card) or not takes(card, container):
            return False
        if self._has_init and card.uuid in own:
            self._effort.steps_left -= len(self._chosen)
            self._choose(container, (position,))
            added = [stage.get(card.uuid, NOTHING) for stage in stages(self._in_start_order())]
            del self._chosen[container.container]
        else:
            alone = Booking.of(
                share_of(card, container), whole=container.whole, elastic=self._request.elastic
            )
            added = [own[card.uuid].beside(alone) if card.uuid in own else alone]
        return not any(obstacle(card, booked + each, self._settings) for each in added if each.tenants)

    def _choose(self, container: ContainerRequest, positions: tuple[int, ...]) -> None:
        cards = sorted((self._cards[position] for position in positions), key=lambda card: card.index)
        self._chosen[container.container] = ContainerGrant(
            container=container.container,
            role=container.role,
            whole=container.whole,
            elastic=self._request.elastic and not container.whole,
            cards=tuple(share_of(card, container) for card in cards),
        )

    def _in_start_order(self) -> list[ContainerGrant]:
        return [self._chosen[c.container] for c in self._request.containers if c.container in self._chosen]
