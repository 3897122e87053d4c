"""The pool at one moment. It never changes, so a reader can pause anywhere in it."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpupool.overview.join import NodeReport
from gpupool.overview.live import LiveView
from gpupool.overview.quotas import QuotaRow
from gpupool.overview.report import CardRow, PendingPod, TenantRow
from gpupool.overview.totals import Totals, totals_of


@dataclass(frozen=True)
class Snapshot:
    nodes: list[NodeReport]
    cards: list[CardRow]
    pending: list[PendingPod]
    troubles: list[str]
    totals: Totals
    cards_with_outside_users: int
    # By namespace. None where they cannot be read.
    quotas: dict[str, list[QuotaRow]] | None

    def shares(self) -> Iterator[tuple[CardRow, TenantRow]]:
        return ((card, tenant) for card in self.cards for tenant in card.tenants)


async def take_snapshot(view: LiveView) -> Snapshot:
    nodes = await view.nodes()
    cards = [card for node in nodes for card in node.cards]
    return Snapshot(
        nodes=nodes,
        cards=cards,
        pending=sorted(view.pending(), key=lambda pod: (pod.created or "", pod.namespace, pod.pod)),
        troubles=view.troubles(),
        totals=totals_of(cards),
        cards_with_outside_users=sum(card.has_outside_user for card in cards),
        quotas=view.quotas(),
    )
