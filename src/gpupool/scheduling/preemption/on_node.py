"""The least costly victims for one pod on one node: card by card, then for CPU and RAM, then for quota."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpupool.model.card import Card
from gpupool.model.grant import ContainerGrant, Grant
from gpupool.model.host import NO_HOST, Host
from gpupool.model.request import ContainerRequest
from gpupool.scheduling.allotting import covers
from gpupool.scheduling.booking import Booking, footprint, obstacle
from gpupool.scheduling.card_filter import accepts, takes
from gpupool.scheduling.claim import Stage
from gpupool.scheduling.node_search import hardest_first, share_of
from gpupool.scheduling.preemption.cover import Test, cheapest_cover, without_needless
from gpupool.scheduling.preemption.rights import Rights
from gpupool.scheduling.preemption.victims import Cost, Victim, cost_of
from gpupool.scheduling.quotas import STAYING
from gpupool.scheduling.settings import PlacementSettings


@dataclass(frozen=True)
class Choice:
    grant: Grant
    victims: tuple[Victim, ...]
    cost: Cost


class NodeChoice:
    """Pods that are leaving count as gone, and cost nothing."""

    def __init__(
        self,
        rights: Rights,
        node: str,
        settings: PlacementSettings,
        for_quota: Sequence[Victim],
        to_beat: Choice | None,
    ) -> None:
        """`for_quota` are victims in the claimant's namespace, on any node, that would lower its use."""
        self._rights, self._node, self._settings, self._for_quota = rights, node, settings, for_quota
        self._claim, self._to_beat, books = rights.claim, to_beat, rights.books
        self._cards = {card.uuid: card for card in books.ledger.cards(node)}
        self._booked = {uuid: books.ledger.booked(node, uuid) for uuid in self._cards}
        self._free_host = books.free_host(node)
        # What each possible victim gives back of this node's CPU and RAM.
        self._hosts: dict[Victim, Host] = {}
        for tenancy in books.on_node(node):
            if tenancy.stage is Stage.LEAVING:
                self._count_as_gone(tenancy.grant, tenancy.claim.host)
            elif (
                to_beat
                and tenancy.stage is Stage.BOUND
                and tenancy.claim.priority > to_beat.cost.top_priority
            ):
                continue
            elif tenancy.stage is not Stage.STUCK and (victim := rights.victim(tenancy)):
                self._hosts[victim] = self._hosts.get(victim, NO_HOST) + tenancy.claim.host
        if not any(card.model in rights.reclaimable_models for card in self._cards.values()):
            self._hosts = {victim: host for victim, host in self._hosts.items() if not victim.reclaimed}

    def cheapest(self) -> Choice | None:
        """What the cards alone cost is the least that an arrangement can, so most are never completed."""
        best = self._to_beat
        for grant, victims in sorted(self._arrangements(), key=lambda each: cost_of(each[1])):
            if best and cost_of(victims) >= best.cost:
                break
            choice = self._complete(grant, victims)
            if choice and (best is None or choice.cost < best.cost):
                best = choice
        return best

    def _count_as_gone(self, grant: Grant | None, host: Host) -> None:
        for uuid, booking in footprint(grant.containers if grant else ()).items():
            if uuid in self._booked:
                self._booked[uuid] -= booking
        self._free_host = self._free_host and self._free_host + host

    def _arrangements(self) -> Iterator[tuple[Grant, list[Victim]]]:
        """For a pod of one card, one for each card, since CPU, RAM or quota may decide between them."""
        request = self._claim.request
        usable = [card for card in self._cards.values() if card.healthy and accepts(request.cards, card)]
        groups: dict[int | None, list[Card]] = {}
        for card in usable:
            groups.setdefault(card.numa_node if request.cards.same_numa_node else None, []).append(card)
        one_card = len(request.containers) == 1 and request.containers[0].gpus == 1
        for cards in groups.values():
            starts = cards if one_card else [None, *self._under_wide_victims(cards)]
            yield from filter(None, (self._arrange(cards, start) for start in starts))

    def _under_wide_victims(self, cards: list[Card]) -> list[Card]:
        """One card of each victim that has several, which look dear when taken one at a time."""
        wide = (
            [card for card in cards if card.uuid in each.bookings]
            for each in self._hosts
            if len(each.bookings) > 1
        )
        return [held[0] for held in wide if len(held) > 1]

    def _arrange(self, cards: list[Card], start: Card | None) -> tuple[Grant, list[Victim]] | None:
        """Takes cards one at a time: `start`, and then each time the one that adds least to the cost."""
        chosen: dict[str, list[Card]] = {}
        victims: list[Victim] = []
        for container in hardest_first(self._claim.request):
            own = chosen[container.container] = []
            for taken in range(container.gpus):
                options, left = [], [start] if start else [each for each in cards if each not in own]
                left = [each for each in left if takes(each, container)]
                # With no card to spare, there is nothing to choose.
                for card in left[:1] if len(left) == container.gpus - taken else left:
                    trial = chosen | {container.container: [card]}
                    more = self._clear(card, footprint(self._grant(trial).containers)[card.uuid], victims)
                    if more is not None:
                        options.append((cost_of([*victims, *more]), card.index, more, card))
                if not options:
                    return None
                *_, more, card = min(options, key=lambda option: option[:2])
                own.append(card)
                victims, start = victims + more, None
        return self._grant(chosen), victims

    def _clear(self, card: Card, needed: Booking, chosen: list[Victim]) -> list[Victim] | None:
        tenants = [victim for victim in self._hosts if card.uuid in victim.bookings]
        if card.model not in self._rights.reclaimable_models:
            tenants = [victim for victim in tenants if not victim.reclaimed]
        return self._more(tenants, chosen, lambda victims: self._carries(card, needed, victims))

    def _complete(self, grant: Grant, victims: list[Victim]) -> Choice | None:
        rights, needed = self._rights, footprint(grant.containers)
        charge = rights.books.charge_of(grant) if rights.books.quotas.of(self._claim.namespace) else {}

        def within_ceilings(gone: Sequence[Victim]) -> bool:
            quotas = rights.books.quotas
            return not charge or not quotas.excess(
                self._claim.namespace, charge, STAYING, rights.own_refunds(gone)
            )

        def fits(gone: Sequence[Victim]) -> bool:
            cards_fit = all(self._carries(self._cards[uuid], each, gone) for uuid, each in needed.items())
            return cards_fit and self._has_host_room(gone) and within_ceilings(gone)

        for_cards = len(victims)
        for candidates, enough in ((self._hosts, self._has_host_room), (self._for_quota, within_ceilings)):
            if (more := self._more(list(candidates), victims, enough)) is None:
                return None
            victims = victims + more
        if len(victims) > for_cards or len(needed) > 1 or len(grant.containers) > 1:
            victims = without_needless(victims, fits)
        return Choice(grant, tuple(victims), cost_of(victims)) if rights.justify(victims, grant) else None

    def _more(self, candidates: list[Victim], chosen: list[Victim], enough: Test) -> list[Victim] | None:
        return cheapest_cover(
            [each for each in candidates if each not in chosen],
            lambda more: enough([*chosen, *more]),
            lambda more: self._rights.allow([*chosen, *more]),
        )

    def _carries(self, card: Card, needed: Booking, gone: Sequence[Victim]) -> bool:
        booked = self._booked[card.uuid]
        for victim in gone:
            if freed := victim.bookings.get(card.uuid):
                booked -= freed
        return obstacle(card, booked + needed, self._settings) is None

    def _has_host_room(self, gone: Sequence[Victim]) -> bool:
        if self._free_host is None:
            return True
        return covers(
            sum((self._hosts.get(each, NO_HOST) for each in gone), self._free_host), self._claim.host
        )

    def _grant(self, chosen: dict[str, list[Card]]) -> Grant:
        containers = self._claim.request.containers
        granted = (
            self._part(each, chosen[each.container]) for each in containers if each.container in chosen
        )
        return Grant(node=self._node, containers=tuple(granted))

    def _part(self, asked: ContainerRequest, cards: list[Card]) -> ContainerGrant:
        return ContainerGrant(
            container=asked.container,
            role=asked.role,
            whole=asked.whole,
            elastic=self._claim.request.elastic and not asked.whole,
            cards=tuple(share_of(card, asked) for card in sorted(cards, key=lambda card: card.index)),
        )
