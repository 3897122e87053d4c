"""The JSON of `gpupool status`. Fields may be added, and never change."""

from typing import Self

import msgspec

from gpupool.model.card import Card
from gpupool.model.enforcement import Layer, TenantState
from gpupool.model.grant import CardShare, ContainerGrant
from gpupool.scheduling.booking import Booking


class TenantRow(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    pod: str
    container: str
    memory_mib: int
    compute_percent: int | None
    whole: bool
    # None until the agent has served the container, and while the agent is silent.
    enforcement: Layer | None
    overrun: str | None

    @classmethod
    def of(
        cls, namespace: str, pod: str, grant: ContainerGrant, share: CardShare, state: TenantState | None
    ) -> Self:
        return cls(
            namespace=namespace,
            pod=pod,
            container=grant.container,
            memory_mib=share.memory_mib,
            compute_percent=share.compute_percent,
            whole=grant.whole,
            enforcement=state.layer if state else None,
            overrun=state.overrun if state else None,
        )


class CardRow(msgspec.Struct, frozen=True, kw_only=True):
    node: str
    index: int
    uuid: str
    model: str
    # None while the node's agent is silent.
    healthy: bool | None
    unhealthy_reason: str | None
    memory_mib: int
    unaccounted_mib: int
    booked_memory_mib: int
    booked_compute_percent: int
    tenants: list[TenantRow]


class PendingPod(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    pod: str
    reason: str


class Report(msgspec.Struct, frozen=True, kw_only=True):
    cards: list[CardRow]
    pending: list[PendingPod] = []
    notes: list[str] = []


def card_row(
    node: str, card: Card, booked: Booking, tenants: list[TenantRow], *, current: bool = True
) -> CardRow:
    return CardRow(
        node=node,
        index=card.index,
        uuid=card.uuid,
        model=card.model,
        healthy=card.healthy if current else None,
        unhealthy_reason=card.unhealthy_reason,
        # A whole card's tenant has all of it, whatever a display server holds.
        memory_mib=card.memory_mib if booked.whole_tenants else card.grantable_mib,
        unaccounted_mib=card.unaccounted_mib,
        booked_memory_mib=booked.memory_mib,
        booked_compute_percent=booked.compute_percent,
        tenants=tenants,
    )
