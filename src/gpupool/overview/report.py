"""The JSON of `gpupool status` and of the portal. Fields may be added, and never change.

A figure of use is None where it is unknown. `status` asks no agent, so it knows only what the GpuNodes say.
"""

from typing import Self

import msgspec

from gpupool.model.card import Card
from gpupool.model.enforcement import ElasticState, Layer, LinkState, TenantState
from gpupool.model.grant import CardShare, ContainerGrant
from gpupool.model.request import ContainerRequest
from gpupool.model.usage import CardMode, CardUsage, TenantUsage, UnaccountedUse
from gpupool.scheduling.booking import Booking
from gpupool.scheduling.kinds import part_of_card


class Owner(msgspec.Struct, frozen=True, order=True, gc=False):
    """What a pod belongs to: a Deployment, a Job or the like, or else the Pod itself."""

    kind: str
    name: str


class RemoteUse(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """How a pod reaches a card through the network. `link` is None once the pod has ended."""

    pod_node: str
    # None until it has been created.
    server_pod: str | None = None
    link: LinkState | None = None

    @property
    def is_broken(self) -> bool:
        return self.link is LinkState.UNREACHABLE

    def describe(self) -> str:
        state = "" if self.link is LinkState.CONNECTED else f", {self.link or 'ending'}"
        return f"remote from {self.pod_node}{state}"


class TenantRow(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One container on one card. Percentages are of the whole card.

    An `elastic` share has a `state` (active, idle, parked or waiting), unless that is unknown.
    Its `note` says what it waits for, or why it cannot be parked.
    """

    namespace: str
    pod: str
    container: str
    memory_mib: int
    compute_percent: int | None
    whole: bool
    # None until the agent has served the container, and while the agent is silent.
    enforcement: Layer | None
    overrun: str | None
    owner: Owner | None = None
    memory_used_mib: int | None = None
    compute_used_percent: float | None = None
    throttled_s: float | None = None
    refused_allocations: int | None = None
    elastic: bool = False
    state: str | None = None
    note: str | None = None
    remote: RemoteUse | None = None

    @property
    def holds_card(self) -> bool:
        """Whether it is known to keep others from its memory now."""
        return not self.elastic or self.state == ElasticState.ACTIVE or bool(self.memory_used_mib)

    @classmethod
    def of(
        cls,
        namespace: str,
        pod: str,
        grant: ContainerGrant,
        share: CardShare,
        state: TenantState | None,
        owner: Owner | None = None,
        usage: TenantUsage | None = None,
        remote: RemoteUse | None = None,
    ) -> Self:
        # The GpuNode is watched, so it is the fresher. Under an older CRD it has no states.
        standing = (state if state and state.state else usage) if grant.elastic else None
        return cls(
            namespace=namespace,
            pod=pod,
            container=grant.container,
            memory_mib=share.memory_mib,
            compute_percent=share.compute_percent,
            whole=grant.whole,
            enforcement=state.layer if state else None,
            overrun=state.overrun if state else None,
            owner=owner,
            memory_used_mib=usage.memory_used_mib if usage else None,
            compute_used_percent=usage.compute_used_percent if usage else None,
            throttled_s=usage.throttled_s if usage else None,
            refused_allocations=usage.refused_allocations if usage else None,
            elastic=grant.elastic,
            state=standing.state if standing else None,
            note=standing.note if standing else None,
            remote=remote,
        )


class Instance(msgspec.Struct, frozen=True, kw_only=True):
    """What makes a row a MIG instance. `card_ratio` is its part of its card, as quotas count it."""

    number: str
    profile: str
    resource: str
    card_uuid: str
    card_ratio: float

    @classmethod
    def of(cls, card: Card) -> Self | None:
        if not (mig := card.mig):
            return None
        return cls(
            number=mig.number,
            profile=mig.profile,
            resource=mig.resource,
            card_uuid=mig.parent_uuid,
            card_ratio=part_of_card(card),
        )


def card_name(index: int, mig: Instance | None) -> str:
    return f"card {index} instance {mig.number}" if mig else f"card {index}"


class CardRow(msgspec.Struct, frozen=True, kw_only=True):
    """A card and its tenants. `memory_mib` is what can be granted: the total less unaccounted use.

    The booked figures are reserved. Elastic shares come on top, and take turns, so they can pass the card.
    """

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
    mode: CardMode = CardMode.FREE
    total_memory_mib: int = 0
    memory_used_mib: int | None = None
    compute_used_percent: float | None = None
    temperature_celsius: int | None = None
    power_watts: float | None = None
    unaccounted: tuple[UnaccountedUse, ...] = ()
    # Whether that is more than the little that a display server holds.
    has_outside_user: bool = False
    elastic_memory_mib: int = 0
    elastic_compute_percent: int = 0
    cordoned: bool = False
    mig: Instance | None = None
    # It takes no new pods, since its MIG layout changes once it is empty.
    reshaping: bool = False

    @property
    def name(self) -> str:
        return f"{self.node} {card_name(self.index, self.mig)}"

    @property
    def kind(self) -> str:
        """A line has no room for both an instance's profile and its model."""
        return f"MIG {self.mig.profile}" if self.mig else self.model

    @property
    def card_ratio(self) -> float:
        return self.mig.card_ratio if self.mig else 1

    @property
    def elastic_tenants(self) -> list[TenantRow]:
        return [tenant for tenant in self.tenants if tenant.elastic] if self.elastic_memory_mib else []

    @property
    def held_memory_mib(self) -> int:
        """What is reserved, and the Grants of the elastic tenants whose turn it is."""
        if not self.elastic_memory_mib:
            return self.booked_memory_mib
        return self.booked_memory_mib + sum(t.memory_mib for t in self.elastic_tenants if t.holds_card)


class PendingPod(msgspec.Struct, frozen=True, kw_only=True):
    """A pod that waits for a card. `code` is None unless gpupool itself refused it."""

    namespace: str
    pod: str
    reason: str
    code: str | None = None
    owner: Owner | None = None
    created: str | None = None
    asks: tuple[ContainerRequest, ...] = ()


class Report(msgspec.Struct, frozen=True, kw_only=True):
    cards: list[CardRow]
    pending: list[PendingPod] = []
    notes: list[str] = []


def card_row(
    node: str,
    card: Card,
    booked: Booking,
    tenants: list[TenantRow],
    *,
    current: bool = True,
    usage: CardUsage | None = None,
) -> CardRow:
    shared_or_free = CardMode.SHARED if booked.tenants else CardMode.FREE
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
        mode=CardMode.WHOLE if booked.whole_tenants else shared_or_free,
        total_memory_mib=card.memory_mib,
        memory_used_mib=usage.memory_used_mib if usage else None,
        compute_used_percent=usage.compute_used_percent if usage else None,
        temperature_celsius=usage.temperature_celsius if usage else None,
        power_watts=usage.power_watts if usage else None,
        unaccounted=_unaccounted(card, usage) if current else (),
        has_outside_user=current and card.has_outside_user,
        elastic_memory_mib=booked.elastic_memory_mib,
        elastic_compute_percent=booked.elastic_compute_percent,
        cordoned=card.cordoned,
        mig=Instance.of(card),
        reshaping=current and bool(card.reshaping),
    )


def _unaccounted(card: Card, usage: CardUsage | None) -> tuple[UnaccountedUse, ...]:
    """The GpuNode has the latest word on who, and the agent's last answer has the exact figures."""
    measured = usage.unaccounted if usage else ()
    named = {(use.cause, use.owner) for use in measured}
    return measured + tuple(
        UnaccountedUse(cause=each.cause, owner=each.owner, memory_used_mib=each.memory_mib)
        for each in card.outsiders
        if (each.cause, each.owner) not in named
    )
