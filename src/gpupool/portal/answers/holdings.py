"""What a group of pods is granted, and uses."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TypeVar

import msgspec

from gpupool.model.enforcement import ElasticState
from gpupool.overview.pacing import paced
from gpupool.overview.report import CardRow, Owner, TenantRow
from gpupool.portal.snapshot import Snapshot

Key = TypeVar("Key", bound=Hashable)


class Holding(msgspec.Struct, kw_only=True, gc=False):
    """Sums over shares, each a container on a card. 100% is one card's compute.

    `cards` counts each share as the larger of its parts of memory and compute.
    Figures of use leave out the `unmeasured_shares`. `elastic_memory_mib` is a part of `memory_mib`,
    and is not unused while its share has let go of the card. `waiting_shares` wait for their turn.
    """

    pods: int = 0
    pending_pods: int = 0
    cards: float = 0
    memory_mib: int = 0
    memory_used_mib: int | None = None
    memory_unused_mib: int | None = None
    compute_percent: int | None = None
    compute_used_percent: float | None = None
    unmeasured_shares: int = 0
    elastic_memory_mib: int = 0
    waiting_shares: int = 0

    def add(self, card: CardRow, tenant: TenantRow) -> None:
        compute = tenant.compute_percent
        self.cards += card.card_ratio * max(
            tenant.memory_mib / (card.total_memory_mib or 1), (compute or 0) / 100
        )
        self.memory_mib += tenant.memory_mib
        if tenant.elastic:
            self.elastic_memory_mib += tenant.memory_mib
            self.waiting_shares += tenant.state == ElasticState.WAITING
        if compute is not None:
            self.compute_percent = (self.compute_percent or 0) + round(compute * card.card_ratio)
        if (used_mib := tenant.memory_used_mib) is not None:
            self.memory_used_mib = (self.memory_used_mib or 0) + used_mib
            unused_mib = max(0, tenant.memory_mib - used_mib) if used_mib or tenant.holds_card else 0
            self.memory_unused_mib = (self.memory_unused_mib or 0) + unused_mib
        if tenant.compute_used_percent is not None:
            self.compute_used_percent = (self.compute_used_percent or 0) + tenant.compute_used_percent
        self.unmeasured_shares += used_mib is None or tenant.compute_used_percent is None


async def holdings_by(snapshot: Snapshot, key_of: Callable[[str, Owner], Key]) -> dict[Key, Holding]:
    holdings: defaultdict[Key, Holding] = defaultdict(Holding)
    remote: set[tuple[str, str]] = set()
    async for node in paced(snapshot.nodes):
        local: set[tuple[str, str]] = set()  # all of such a pod's shares are on one node
        for card in node.cards:
            for tenant in card.tenants:
                if tenant.owner:
                    holding = holdings[key_of(tenant.namespace, tenant.owner)]
                    holding.add(card, tenant)
                    counted = remote if tenant.remote else local
                    holding.pods += (tenant.namespace, tenant.pod) not in counted
                    counted.add((tenant.namespace, tenant.pod))
    async for pod in paced(snapshot.pending):
        if pod.owner:
            holdings[key_of(pod.namespace, pod.owner)].pending_pods += 1
    return holdings
