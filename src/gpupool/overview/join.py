"""The one join: a node's cards, its pods' Grants, and what its agent measured."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

import msgspec

from gpupool.kube.gpu_nodes import GpuNodeStatus, StagedStatus
from gpupool.kube.leases import Lease
from gpupool.model.card import Card
from gpupool.model.finding import Finding
from gpupool.model.pool_names import COMING_UP
from gpupool.model.usage import NodeUsage
from gpupool.overview.guests import with_guests_as_tenants
from gpupool.overview.pods import BoundPod, with_servers_merged
from gpupool.overview.report import CardRow, PendingPod, Report, TenantRow, card_row
from gpupool.scheduling.booking import NOTHING, Booking, footprint

# This machine's clock and the nodes' may differ.
CLOCK_SLACK_S = 20


class NodeReport(msgspec.Struct, frozen=True, kw_only=True):
    """A node and its cards. It is `serving` while it takes GPU pods."""

    name: str
    serving: bool
    driver_version: str | None
    findings: tuple[Finding, ...] | None
    cards: list[CardRow]
    notes: list[str]


def join_node(
    name: str,
    status: GpuNodeStatus | None,
    pods: Iterable[BoundPod],
    usage: NodeUsage | None,
    *,
    alive: bool,
) -> NodeReport:
    """`status` is None for a node that has GPU pods and no GpuNode."""
    notes = []
    serving = status is not None and status.ready and alive
    current = serving or bool(status and status.observed and alive)
    if status and current and not serving:
        notes.append(f"{name} is another stack's: {status.message}")
    elif isinstance(status, StagedStatus) and status.stage in COMING_UP:
        notes.append(f"{name} is at the stage {status.stage}: {status.stage_message}")
    elif status and not serving:
        why = "" if status.observed else status.message
        notes.append(f"{name} takes no GPU pods: {why or 'its agent is silent'}")
    if status and current and any(card.reshaping for card in status.cards):
        notes.append(f"{name} is getting a new MIG layout; see kubectl events --for node/{name}")
    status, pods = with_guests_as_tenants(status or GpuNodeStatus(), list(pods))
    pods = sorted(with_servers_merged(pods), key=lambda pod: (pod.namespace, pod.name))
    notes += [pod.problem for pod in pods if pod.problem]
    usage = usage if current else None
    tenants, booked = _tenants(pods, status if current else GpuNodeStatus(), usage), _booked(pods)
    measured = {card.uuid: card for card in usage.cards} if usage else {}
    cards = [
        card_row(
            name,
            card,
            booked.get(card.uuid, NOTHING),
            tenants.pop(card.uuid, []),
            current=current,
            usage=measured.get(card.uuid),
        )
        for card in sorted(status.cards, key=_position)
    ]
    for uuid, rows in tenants.items():
        notes += [f"{row.namespace}/{row.pod} holds {uuid}, which {name} no longer lists" for row in rows]
    return NodeReport(
        name=name,
        serving=serving,
        driver_version=status.driver_version or None,
        findings=status.findings,
        cards=cards,
        notes=notes,
    )


def whole_report(nodes: Iterable[NodeReport], pending: Iterable[PendingPod]) -> Report:
    report = Report(cards=[], pending=sorted(pending, key=lambda pod: (pod.namespace, pod.pod)))
    for node in nodes:
        report.cards.extend(node.cards)
        report.notes.extend(node.notes)
    return report


def live_agents(leases: Iterable[Lease], now: datetime) -> set[str]:
    return {lease.metadata.name for lease in leases if _is_fresh(lease, now)}


def _position(card: Card) -> tuple[int, ...]:
    return (card.index, card.mig.gpu_instance_id, card.mig.compute_instance_id) if card.mig else (card.index,)


def _is_fresh(lease: Lease, now: datetime) -> bool:
    life = timedelta(seconds=lease.spec.lease_duration_seconds + CLOCK_SLACK_S)
    return bool(lease.spec.holder_identity and lease.spec.renew_time and now < lease.spec.renew_time + life)


def _booked(pods: Iterable[BoundPod]) -> dict[str, Booking]:
    booked: dict[str, Booking] = {}
    for pod in pods:
        for uuid, booking in footprint(pod.granted).items():
            booked[uuid] = booked[uuid] + booking if uuid in booked else booking
    return booked


def _tenants(
    pods: Iterable[BoundPod], status: GpuNodeStatus, usage: NodeUsage | None
) -> dict[str, list[TenantRow]]:
    states = {(state.pod_uid, state.container): state for state in status.tenants}
    measured = {
        (card.uuid, tenant.pod_uid, tenant.container): tenant
        for card in (usage.cards if usage else ())
        for tenant in card.tenants
    }
    rows = defaultdict(list)
    for pod in pods:
        for container in pod.current:
            state = states.get((pod.uid, container.container))
            for share in container.cards:
                use = measured.get((share.uuid, pod.uid, container.container))
                rows[share.uuid].append(
                    TenantRow.of(pod.namespace, pod.name, container, share, state, pod.owner, use, pod.remote)
                )
    return rows
