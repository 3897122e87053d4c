"""What refuses a resize before the card's room is looked at: the pod's state, and ResourceQuotas."""

from collections.abc import Iterable, Sequence

import msgspec

from gpupool.dialects import alibaba, hami, native, nvidia, volcano
from gpupool.kube.objects import Object, Part
from gpupool.kube.pods import Pod
from gpupool.model import stored
from gpupool.model.card import Card
from gpupool.model.grant import ContainerGrant, Grant
from gpupool.model.request import Role
from gpupool.model.sizes import format_mib
from gpupool.picture.claims import request_of
from gpupool.scheduling.refusals.refusal import Refusal

MEMORY_KEYS = (
    *(native.MEMORY, nvidia.MILLICARDS, hami.MEMORY, hami.MEMORY_PERCENT),
    *(alibaba.MEMORY, volcano.MEMORY, volcano.MEMORY_PERCENT),
)
COMPUTE_KEYS = (native.COMPUTE, nvidia.MILLICARDS, hami.COMPUTE, alibaba.COMPUTE, volcano.COMPUTE)


class _QuotaSpec(Part, frozen=True):
    hard: dict[str, str] = msgspec.field(default_factory=dict)


class ResourceQuota(Object, frozen=True):
    spec: _QuotaSpec = _QuotaSpec()


def running_share(pod: Pod, container: str) -> tuple[Grant, str] | Refusal:
    """The pod's Grant and the container's name, which may be left out where the pod has one share."""
    if not pod.asks_for_cards:
        return Refusal("NoShare", "the pod asks for no GPU. Create it again with gpupool.io/memory.")
    if pod.metadata.deletion_timestamp or not pod.spec.node_name:
        state = "is being deleted" if pod.metadata.deletion_timestamp else "has no card yet"
        return Refusal("PodNotRunning", f"the pod {state}. Change its manifest, and create it again.")
    try:
        grant = pod.grant()
    except stored.UnreadableError as error:
        return Refusal("UnreadableGrant", f"{error}. Create the pod again.")
    if grant is None:
        return Refusal("NoGrant", "gpupool did not place this pod. Create it again.")
    if grant.legs or grant.serves:
        return Refusal("RemoteShare", "a share on remote cards has a fixed size. Create the pod again.")
    staying = [each for each in grant.containers if each.role is not Role.INIT] or grant.containers
    if not container and len(staying) > 1:
        names = ", ".join(each.container for each in grant.containers)
        return Refusal("SeveralContainers", f"the pod has several shares. Name a container: {names}.")
    container = container or staying[0].container
    own = grant.of(container)
    return (_not_running(pod, own) if own else None) or (grant, container)


def _not_running(pod: Pod, own: ContainerGrant) -> Refusal | None:
    """A container that is between restarts counts as running: too little memory may be why it ends."""
    states = {each.name: each.state for each in pod.status.init_container_statuses}
    state = states.get(own.container)
    if own.role is Role.INIT and pod.status.phase == "Running":
        return Refusal("ContainerFinished", f"the init container {own.container} has ended. Name another.")
    if pod.status.phase != "Running" and not (state and state.running is not None):
        return Refusal("PodNotRunning", f"{own.container} is not running. Try again once it has started.")
    return None


def resource_quota_refusal(
    quotas: Sequence[ResourceQuota], pod: Pod, old: ContainerGrant, new: ContainerGrant, cards: Iterable[Card]
) -> Refusal | None:
    """Kubernetes counts the pod as it was created, so under its quota a share may not grow past that."""
    try:
        asked = next(each for each in request_of(pod).containers if each.container == old.container)
    except (KeyError, StopIteration, stored.UnreadableError):
        return Refusal("UnreadableRequest", "the pod has no usable Request. Create it again.")
    nominal_mib = {card.uuid: card.nominal_mib for card in cards}
    for had, asks in zip(old.cards, new.cards, strict=True):
        first_mib, first_percent = asked.memory_on(nominal_mib[had.uuid]), asked.compute_percent or 0
        if asks.memory_mib > max(had.memory_mib, first_mib) and (limit := _limit(quotas, MEMORY_KEYS)):
            return _unseen_by(limit, format_mib(asks.memory_mib), format_mib(first_mib))
        grows = (asks.compute_percent or 0) > max(had.compute_percent or 0, first_percent)
        if grows and (limit := _limit(quotas, COMPUTE_KEYS)):
            return _unseen_by(limit, f"{asks.compute_percent}% compute", f"{first_percent}%")
    return None


def _limit(quotas: Sequence[ResourceQuota], keys: Sequence[str]) -> str | None:
    limits = (
        f"ResourceQuota {quota.metadata.name} limits requests.{key}"
        for quota in quotas
        for key in keys
        if f"requests.{key}" in quota.spec.hard
    )
    return next(limits, None)


def _unseen_by(limit: str, asks: str, created_with: str) -> Refusal:
    return Refusal(
        "ResourceQuotaApplies",
        f"asks {asks}, past the {created_with} that the pod was created with. {limit}, and cannot count a "
        "resize. Create the pod again at the new size, or have that limit replaced by a GpuQuota.",
    )
