"""The gpupool_* series of cards, containers and use without a Grant. See docs/reference/metrics.md."""

import re
from collections.abc import Sequence

from gpupool.agent.accounting.usage import Look
from gpupool.agent.containers.pods import LocalPod
from gpupool.agent.reporting.exposition import Exposition, Family, labels
from gpupool.model.card import Card
from gpupool.model.enforcement import ElasticState, Layer
from gpupool.model.grant import ContainerGrant
from gpupool.model.sizes import MIB
from gpupool.model.usage import CardMode, CardUsage, TenantUsage, UnaccountedUse
from gpupool.scheduling.booking import NOTHING, Booking
from gpupool.scheduling.kinds import part_of_card

HEALTHY = Family("gpupool_card_healthy", "Whether the card takes new tenants.")
UNHEALTHY = Family("gpupool_card_unhealthy_info", "Why the card takes no new tenants.")
INSTANCE = Family("gpupool_card_mig_info", "A MIG instance's profile, resource and card.")
RESHAPING = Family("gpupool_card_reshaping", "1 while it takes no pods, since its MIG layout is to change.")
MODE = Family("gpupool_card_mode", "Whether the card is held whole, shared or free.")
TOTAL = Family("gpupool_card_memory_total_bytes", "Memory, less the driver's reserve.")
GRANTABLE = Family("gpupool_card_grantable_memory_bytes", "Memory that can be granted.")
CARD_GRANTED = Family("gpupool_card_memory_granted_bytes", "Memory booked by pods, elastic shares aside.")
CARD_ELASTIC = Family(
    "gpupool_card_memory_elastic_bytes", "Memory granted to elastic shares, which take turns."
)
CARD_USED = Family("gpupool_card_memory_used_bytes", "Memory in use, by anyone.")
UNATTRIBUTED = Family("gpupool_card_memory_unattributed_bytes", "Memory in use by no traced process.")
CARD_COMPUTE_GRANTED = Family(
    "gpupool_card_compute_granted_ratio", "Compute booked by pods, elastic shares aside."
)
CARD_COMPUTE_ELASTIC = Family("gpupool_card_compute_elastic_ratio", "Compute granted to elastic shares.")
CARD_COMPUTE_USED = Family("gpupool_card_compute_used_ratio", "The part of the time in which a kernel ran.")

INFO = Family("gpupool_container_info", "A container's kind of Grant, and what holds it to that.")
REMOTE = Family("gpupool_container_remote_info", "A container that uses the card through the network.")
STATE = Family("gpupool_container_state", "Whether an elastic share is active, idle, parked or waiting.")
HOLDING = Family("gpupool_container_holding", "Whether an elastic share keeps its memory from others.")
GRANTED = Family("gpupool_container_memory_granted_bytes", "Memory granted on the card.")
USED = Family("gpupool_container_memory_used_bytes", "Memory that the container's processes hold.")
COMPUTE_GRANTED = Family("gpupool_container_compute_granted_ratio", "Compute granted on the card.")
COMPUTE_USED = Family("gpupool_container_compute_used_ratio", "The container's part of the card's time.")
CARD_PART = Family("gpupool_container_card_ratio", "The larger of the Grant's parts of memory and compute.")
THROTTLED = Family(
    "gpupool_container_throttled_seconds_total", "Time in which the cap held a launch back.", "counter"
)
REFUSED = Family(
    "gpupool_container_refused_allocations_total", "Allocations that the shim refused.", "counter"
)

UNACCOUNTED = Family("gpupool_unaccounted_memory_used_bytes", "Memory held without a Grant.")
UNACCOUNTED_COMPUTE = Family("gpupool_unaccounted_compute_used_ratio", "Compute used without a Grant.")


def add_pool_series(page: Exposition, node: str, look: Look, usages: Sequence[CardUsage]) -> None:
    grants = {tenant.key: tenant.grant for tenant in look.tenants}
    layers = {(state.pod_uid, state.container): state.layer for state in look.states}
    for card, usage in zip(look.cards, usages, strict=True):
        of_card = labels(node=node, uuid=card.uuid, gpu=card.index, model=card.model)
        _add_card(page, of_card, card, usage)
        _add_bookings(page, of_card, card, look.booked.get(card.uuid, NOTHING))
        # A server pod ends a moment after its tenant, whose name the next may already have.
        for use in {(use.namespace, use.pod, use.container): use for use in usage.tenants}.values():
            key = (use.pod_uid, use.container)
            own = f"{of_card},{labels(namespace=use.namespace, pod=use.pod, container=use.container)}"
            page.add(INFO, f"{own},{_info_labels(look.pods[use.pod_uid], grants[key], layers[key])}", 1)
            if served := (pod := look.pods[use.pod_uid]).served:
                page.add(REMOTE, f"{own},{labels(pod_node=served.node, server_pod=pod.metadata.name)}", 1)
            _add_grant(page, own, card, grants[key])
            _add_use(page, own, use)
            page.add(HOLDING, own, int(key in look.holding) if use.state else None)
        for each in usage.unaccounted:
            _add_unaccounted(page, of_card, each)


def _add_card(page: Exposition, of_card: str, card: Card, usage: CardUsage) -> None:
    page.add(HEALTHY, of_card, int(card.healthy))
    if card.unhealthy_reason:
        # Without its count of errors, so that one fault stays one series.
        reason = re.sub(r": \d+;", ";", card.unhealthy_reason)
        page.add(UNHEALTHY, f"{of_card},{labels(reason=reason)}", 1)
    if mig := card.mig:
        described = labels(instance_id=mig.number, profile=mig.profile, resource=mig.resource)
        page.add(INSTANCE, f"{of_card},{described},{labels(card_uuid=mig.parent_uuid)}", 1)
    page.add(RESHAPING, of_card, 1 if card.reshaping else None)
    for mode in CardMode:
        page.add(MODE, f"{of_card},{labels(mode=mode)}", int(mode is usage.mode))
    page.add(TOTAL, of_card, _bytes(card.memory_mib))
    page.add(GRANTABLE, of_card, _bytes(card.grantable_mib))
    page.add(CARD_USED, of_card, _bytes(usage.memory_used_mib))
    page.add(UNATTRIBUTED, of_card, _bytes(usage.unattributed_mib))
    page.add(CARD_COMPUTE_USED, of_card, _ratio(usage.compute_used_percent))


def _add_bookings(page: Exposition, of_card: str, card: Card, booked: Booking) -> None:
    page.add(CARD_GRANTED, of_card, _bytes(card.memory_mib if booked.whole_tenants else booked.memory_mib))
    page.add(CARD_COMPUTE_GRANTED, of_card, 1 if booked.whole_tenants else _ratio(booked.compute_percent))
    page.add(CARD_ELASTIC, of_card, _bytes(booked.elastic_memory_mib))
    page.add(CARD_COMPUTE_ELASTIC, of_card, _ratio(booked.elastic_compute_percent))


def _info_labels(pod: LocalPod, grant: ContainerGrant, layer: Layer) -> str:
    owner = pod.owner
    return labels(
        mode=CardMode.WHOLE if grant.whole else CardMode.SHARED,
        enforcement=layer,
        role=grant.role,
        workload=f"{owner.kind}/{owner.name}",
        dialect=pod.dialects().get(grant.container),
    )


def _add_grant(page: Exposition, own: str, card: Card, grant: ContainerGrant) -> None:
    share = next(share for share in grant.cards if share.uuid == card.uuid)
    compute = 1 if grant.whole else _ratio(share.compute_percent)
    page.add(GRANTED, own, _bytes(card.memory_mib if grant.whole else share.memory_mib))
    page.add(COMPUTE_GRANTED, own, compute)
    page.add(
        CARD_PART, own, part_of_card(card) * min(1, max(share.memory_mib / card.memory_mib, compute or 0))
    )


def _add_use(page: Exposition, own: str, use: TenantUsage) -> None:
    page.add(USED, own, _bytes(use.memory_used_mib))
    page.add(COMPUTE_USED, own, _ratio(use.compute_used_percent))
    page.add(THROTTLED, own, use.throttled_s)
    page.add(REFUSED, own, use.refused_allocations)
    for state in ElasticState if use.state else ():
        page.add(STATE, f"{own},{labels(state=state)}", int(state == use.state))


def _add_unaccounted(page: Exposition, of_card: str, use: UnaccountedUse) -> None:
    whose = labels(
        cause=use.cause, owner=use.owner, namespace=use.namespace, pod=use.pod, container=use.container
    )
    page.add(UNACCOUNTED, f"{of_card},{whose}", _bytes(use.memory_used_mib))
    page.add(UNACCOUNTED_COMPUTE, f"{of_card},{whose}", _ratio(use.compute_used_percent))


def _bytes(mib: int | None) -> int | None:
    return None if mib is None else mib * MIB


def _ratio(percent: float | None) -> float | None:
    return None if percent is None else percent / 100
