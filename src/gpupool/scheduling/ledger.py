"""The cards of the cluster and what is booked on them."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpupool.model.card import Card
from gpupool.model.grant import Grant
from gpupool.scheduling.booking import NOTHING, Booking, footprint


class Ledger:
    """Records; it does not judge. A bound pod is a fact, even on a card that has since gone or shrunk."""

    def __init__(self) -> None:
        self._cards: dict[str, tuple[Card, ...]] = {}
        self._grants: dict[str, Grant] = {}
        self._booked: dict[tuple[str, str], Booking] = {}

    def set_cards(self, node: str, cards: tuple[Card, ...]) -> None:
        if cards:
            self._cards[node] = cards
        else:
            self._cards.pop(node, None)

    def cards(self, node: str) -> tuple[Card, ...]:
        return self._cards.get(node, ())

    def booked(self, node: str, uuid: str) -> Booking:
        return self._booked.get((node, uuid), NOTHING)

    def grant(self, pod_uid: str) -> Grant | None:
        return self._grants.get(pod_uid)

    def hold(self, pod_uid: str, grant: Grant) -> None:
        """Books the Grant in place of whatever the pod held."""
        self.release(pod_uid)
        self._grants[pod_uid] = grant
        for uuid, booking in footprint(grant.containers).items():
            self._booked[grant.node, uuid] = self.booked(grant.node, uuid) + booking

    def release(self, pod_uid: str) -> bool:
        """Returns whether the pod held anything."""
        grant = self._grants.pop(pod_uid, None)
        if grant is None:
            return False
        for uuid, booking in footprint(grant.containers).items():
            left = self._booked.pop((grant.node, uuid)) - booking
            if left.tenants:
                self._booked[grant.node, uuid] = left
        return True

    @contextmanager
    def supposing(self, pod_uid: str, grant: Grant) -> Iterator[None]:
        """Books a Grant for the length of a what-if. The pod must hold nothing."""
        self.hold(pod_uid, grant)
        try:
            yield
        finally:
            self.release(pod_uid)
