"""The cards of the cluster and what is booked on them, and the CPU and RAM beside them."""

from collections.abc import Iterable, Iterator, KeysView
from contextlib import contextmanager
from typing import NamedTuple

from gpupool.model.card import Card
from gpupool.model.grant import CardShare, ContainerGrant, Grant
from gpupool.model.host import NO_HOST, Host
from gpupool.model.request import Policy
from gpupool.scheduling.booking import NOTHING, Booking, footprint
from gpupool.scheduling.kinds import kind_of
from gpupool.scheduling.links import Strengths, strengths_of


class Make(NamedTuple):
    """What nodes with the same cards have in common."""

    number: int
    strengths: Strengths
    card_count: int
    total_mib: int


NO_MAKE = Make(0, (), 0, 0)


class Ledger:
    """Records; it does not judge. A bound pod is a fact, even on a card that has since gone or shrunk."""

    def __init__(self) -> None:
        self._cards: dict[str, tuple[Card, ...]] = {}
        self._makes: dict[str, Make] = {}
        self._known_makes: dict[object, Make] = {}
        self._nodes_by_uuid: dict[str, str] = {}
        self._card_policies: dict[str, Policy | None] = {}
        self._grants: dict[str, Grant] = {}
        self._booked: dict[tuple[str, str], Booking] = {}
        self._hosts: dict[str, Host | None] = {}
        self._hosts_used: dict[str, Host] = {}
        self._hosts_held: dict[str, tuple[str, Host, bool]] = {}
        self._changed: dict[str, None] = {}
        # Grows and shrinks with the CPU that other schedulers' pods take on nodes that have cards.
        self.foreign_cpu_milli = 0

    def set_cards(self, node: str, cards: tuple[Card, ...]) -> None:
        self._changed[node] = None
        self._makes.pop(node, None)
        self._book_guests(node, cards)
        for card in self._cards.pop(node, ()):
            if self._nodes_by_uuid.get(card.uuid) == node:
                del self._nodes_by_uuid[card.uuid]
        if cards:
            self._cards[node] = cards
            self._nodes_by_uuid |= {card.uuid: node for card in cards}
            strengths, known = strengths_of(cards), self._known_makes
            key = strengths, *((kind_of(card), card.numa_node, card.healthy) for card in cards)
            make = Make(len(known) + 1, strengths, len(cards), sum(card.memory_mib for card in cards))
            self._makes[node] = known.setdefault(key, make)

    def _book_guests(self, node: str, cards: tuple[Card, ...]) -> None:
        """The compute that another stack promised. Its memory is already off what the cards can grant."""
        promised = tuple(
            CardShare(uuid=card.uuid, memory_mib=0, compute_percent=min(percent, 100))
            for card in cards
            if card.guests and (percent := sum(guest.compute_percent or 0 for guest in card.guests))
        )
        self.release(key := f"guests/{node}")
        if promised:
            self.hold(key, Grant(node=node, containers=(ContainerGrant(container="", cards=promised),)))

    def set_host(self, node: str, allocatable: Host | None, card_policy: Policy | None = None) -> None:
        """What the Node object says. None once it is gone."""
        if (allocatable, card_policy) != (self._hosts.get(node), self._card_policies.get(node)):
            self._changed[node] = None
            self._hosts[node], self._card_policies[node] = allocatable, card_policy
        if allocatable is None:
            self._hosts.pop(node, None)
            self._card_policies.pop(node, None)

    def cards(self, node: str) -> tuple[Card, ...]:
        return self._cards.get(node, ())

    def nodes(self) -> KeysView[str]:
        """Those that have cards."""
        return self._cards.keys()

    def nodes_of(self, uuids: Iterable[str]) -> set[str]:
        return {self._nodes_by_uuid[uuid] for uuid in uuids if uuid in self._nodes_by_uuid}

    def make(self, node: str) -> Make:
        return self._makes.get(node, NO_MAKE)

    def card_policy(self, node: str) -> Policy | None:
        return self._card_policies.get(node)

    def host(self, node: str) -> Host | None:
        return self._hosts.get(node)

    def host_used(self, node: str) -> Host:
        return self._hosts_used.get(node, NO_HOST)

    def booked(self, node: str, uuid: str) -> Booking:
        return self._booked.get((node, uuid), NOTHING)

    def grant(self, pod_uid: str) -> Grant | None:
        return self._grants.get(pod_uid)

    @property
    def grant_count(self) -> int:
        return len(self._grants)

    def take_changed_nodes(self) -> list[str]:
        """Those changed since the last call, so a ledger can have only one such reader."""
        changed, self._changed = self._changed, {}
        return list(changed)

    def hold(self, pod_uid: str, grant: Grant) -> None:
        """Books the Grant in place of whatever the pod held."""
        self.release(pod_uid)
        self._grants[pod_uid] = grant
        self._changed[grant.node] = None
        for uuid, booking in footprint(grant.containers).items():
            self._booked[grant.node, uuid] = self.booked(grant.node, uuid) + booking

    def release(self, pod_uid: str) -> bool:
        """Returns whether the pod held any card."""
        grant = self._grants.pop(pod_uid, None)
        if grant is None:
            return False
        self._changed[grant.node] = None
        for uuid, booking in footprint(grant.containers).items():
            left = self._booked.pop((grant.node, uuid)) - booking
            if left.tenants:
                self._booked[grant.node, uuid] = left
        return bool(grant.containers)

    def hold_host(self, pod_uid: str, node: str, host: Host) -> None:
        """A pod that holds no Grant, not even an empty one, counts as another scheduler's."""
        held = node, host, pod_uid not in self._grants and node in self._cards
        if self._hosts_held.get(pod_uid) == held:
            return
        self.release_host(pod_uid)
        self._hosts_held[pod_uid] = held
        self._hosts_used[node] = self.host_used(node) + host
        self.foreign_cpu_milli += host.cpu_milli * held[2]
        self._changed[node] = None

    def release_host(self, pod_uid: str) -> None:
        if held := self._hosts_held.pop(pod_uid, None):
            node, host, foreign = held
            if (left := self._hosts_used.pop(node, NO_HOST) - host) != NO_HOST:
                self._hosts_used[node] = left
            self.foreign_cpu_milli -= host.cpu_milli * foreign
            self._changed[node] = None

    @contextmanager
    def supposing(self, pod_uid: str, grant: Grant) -> Iterator[None]:
        """Books a Grant for the length of a what-if. The pod must hold nothing."""
        self.hold(pod_uid, grant)
        try:
            yield
        finally:
            self.release(pod_uid)
