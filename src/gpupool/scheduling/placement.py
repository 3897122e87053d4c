"""Best fit: a request goes to the cards that it leaves fullest, so that whole cards stay free."""

from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from typing import Annotated

import msgspec

from gpupool.model.card import Card
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from gpupool.model.request import ContainerRequest, Policy, Request, Role
from gpupool.scheduling.booking import NOTHING, footprint, obstacle, stages
from gpupool.scheduling.card_filter import accepts
from gpupool.scheduling.ledger import Ledger

# Fitting several containers is bin packing. Past this many tries, the node counts as full.
MAX_TRIES_PER_NODE = 500


class PlacementSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    node_policy: Policy = Policy.PACK
    card_policy: Policy = Policy.PACK
    compute_floor_percent: Annotated[int, msgspec.Meta(ge=1, le=100)] = 5


def place(
    ledger: Ledger, request: Request, nodes: Iterable[str], settings: PlacementSettings
) -> Grant | None:
    """The best Grant on any of `nodes`, or None. Books nothing."""
    fits = (_NodeSearch(ledger, request, node, settings).run() for node in nodes)
    grants = [grant for grant in fits if grant is not None]
    return min(grants, key=lambda grant: _node_rank(ledger, request, grant, settings), default=None)


def share_of(card: Card, container: ContainerRequest) -> CardShare:
    if container.whole:
        return CardShare(uuid=card.uuid, memory_mib=card.memory_mib, compute_percent=100)
    memory_mib = container.memory_on(card.nominal_mib)
    return CardShare(uuid=card.uuid, memory_mib=memory_mib, compute_percent=container.compute_percent)


def _node_rank(
    ledger: Ledger, request: Request, grant: Grant, settings: PlacementSettings
) -> tuple[float, float, str]:
    cards, taken = ledger.cards(grant.node), footprint(grant.containers)
    left_mib = {
        card.uuid: card.memory_mib
        - (ledger.booked(grant.node, card.uuid) + taken.get(card.uuid, NOTHING)).memory_mib
        for card in cards
    }
    left_on_node_mib = sum(left_mib.values())
    if (request.node_policy or settings.node_policy) is Policy.SPREAD:
        return -left_on_node_mib / sum(card.memory_mib for card in cards), 0, grant.node
    if (request.card_policy or settings.card_policy) is Policy.SPREAD:
        return left_on_node_mib, 0, grant.node
    return sum(left_mib[uuid] for uuid in taken), left_on_node_mib, grant.node


class _NodeSearch:
    """Gives each container its cards on one node, best first, going back when a later one is left out."""

    def __init__(self, ledger: Ledger, request: Request, node: str, settings: PlacementSettings) -> None:
        self._request, self._node = request, node
        self._floor_percent = settings.compute_floor_percent
        self._spread = (request.card_policy or settings.card_policy) is Policy.SPREAD
        usable = (card for card in ledger.cards(node) if card.healthy and accepts(request.cards, card))
        self._cards = {card.uuid: card for card in usable}
        self._booked = {uuid: ledger.booked(node, uuid) for uuid in self._cards}
        self._chosen: dict[str, ContainerGrant] = {}
        self._tries_left = MAX_TRIES_PER_NODE

    def run(self) -> Grant | None:
        # Init containers go last, to reuse the cards of those that stay; the rest go largest first.
        order = sorted(
            self._request.containers,
            key=lambda c: (c.role is Role.INIT, not c.whole, -c.gpus, -(c.memory_mib or 0)),
        )
        if not self._assign(order):
            return None
        return Grant(node=self._node, containers=tuple(self._in_start_order()))

    def _assign(self, containers: list[ContainerRequest]) -> bool:
        if not containers:
            return True
        container = containers[0]
        for cards in self._card_sets(container):
            if self._tries_left == 0:
                break
            self._tries_left -= 1
            self._choose(container, cards)
            if self._assign(containers[1:]):
                return True
        self._chosen.pop(container.container, None)
        return False

    def _card_sets(self, container: ContainerRequest) -> Iterator[tuple[Card, ...]]:
        own = footprint(self._in_start_order())

        def rank(card: Card) -> tuple[bool, int, int, int]:
            total = self._booked[card.uuid] + own.get(card.uuid, NOTHING)
            sign = -1 if self._spread else 1
            needs_another_card = container.role is Role.INIT and card.uuid not in own
            free_mib = card.grantable_mib - total.memory_mib
            return needs_another_card, sign * free_mib, -sign * total.compute_percent, card.index

        fitting = sorted((card for card in self._cards.values() if self._fits(container, card)), key=rank)
        groups: dict[int | None, list[Card]] = {}
        for card in fitting:
            groups.setdefault(card.numa_node if self._request.cards.same_numa_node else None, []).append(card)
        for group in groups.values():
            yield from islice(combinations(group, container.gpus), MAX_TRIES_PER_NODE)

    def _fits(self, container: ContainerRequest, card: Card) -> bool:
        self._choose(container, (card,))
        totals = [
            self._booked[card.uuid] + stage[card.uuid]
            for stage in stages(self._in_start_order())
            if card.uuid in stage
        ]
        del self._chosen[container.container]
        return not any(obstacle(card, total, self._floor_percent) for total in totals)

    def _choose(self, container: ContainerRequest, cards: tuple[Card, ...]) -> None:
        self._chosen[container.container] = ContainerGrant(
            container=container.container,
            role=container.role,
            whole=container.whole,
            cards=tuple(share_of(card, container) for card in sorted(cards, key=lambda card: card.index)),
        )

    def _in_start_order(self) -> list[ContainerGrant]:
        return [self._chosen[c.container] for c in self._request.containers if c.container in self._chosen]
