"""The other stack's containers, shown as tenants. Only to the scheduler are they use without a Grant."""

from collections.abc import Mapping, Sequence

from msgspec import UNSET
from msgspec.structs import replace

from gpupool.kube.gpu_nodes import GpuNodeStatus
from gpupool.model.card import Card, Guest
from gpupool.model.enforcement import Layer, TenantState
from gpupool.model.grant import CardShare, ContainerGrant
from gpupool.overview.pods import BoundPod
from gpupool.overview.report import Owner


def as_grants(on_card: Mapping[str, Sequence[Guest]]) -> list[tuple[Guest, ContainerGrant]]:
    """One for each container."""
    found: dict[tuple[str, str], tuple[Guest, list[CardShare]]] = {}
    for uuid, guests in on_card.items():
        for guest in guests:
            share = CardShare(uuid=uuid, memory_mib=guest.memory_mib, compute_percent=guest.compute_percent)
            found.setdefault((guest.pod_uid, guest.container), (guest, []))[1].append(share)
    return [
        (guest, ContainerGrant(container=guest.container, whole=guest.whole, cards=tuple(shares)))
        for guest, shares in found.values()
    ]


def without_guests(card: Card) -> Card:
    if not card.guests:
        return card
    promised_mib = sum(guest.memory_mib for guest in card.guests)
    return replace(card, guests=UNSET, unaccounted_mib=max(0, card.unaccounted_mib - promised_mib))


def state_of(pod_uid: str, container: str) -> TenantState:
    return TenantState(pod_uid=pod_uid, container=container, layer=Layer.OTHER_STACK)


def with_guests_as_tenants(
    status: GpuNodeStatus, pods: list[BoundPod]
) -> tuple[GpuNodeStatus, list[BoundPod]]:
    grants = as_grants({card.uuid: card.guests for card in status.cards if card.guests})
    if not (grants or status.observed):
        return status, pods
    # On a node that is not gpupool's, no pod is expected to have a Grant.
    by_uid = {pod.uid: replace(pod, problem=None) if status.observed else pod for pod in pods}
    for guest, grant in grants:
        pod = by_uid.get(guest.pod_uid) or _pod_of(guest)
        granted, doubt = (
            (*pod.granted, grant),
            guest.doubt and f"{guest.namespace}/{guest.pod}: {guest.doubt}",
        )
        by_uid[guest.pod_uid] = replace(pod, granted=granted, current=granted, problem=doubt)
    states = (*status.tenants, *(state_of(guest.pod_uid, guest.container) for guest, _ in grants))
    return replace(status, cards=tuple(map(without_guests, status.cards)), tenants=states), list(
        by_uid.values()
    )


def _pod_of(guest: Guest) -> BoundPod:
    """For one that asks by a key which gpupool's watches pass over."""
    return BoundPod(
        uid=guest.pod_uid,
        namespace=guest.namespace,
        name=guest.pod,
        node="",
        owner=Owner("Pod", guest.pod),
        granted=(),
        current=(),
        problem=None,
    )
