"""Refusals that come from MIG or from a node's pool, and the steps that would get round them."""

from collections import Counter
from collections.abc import Sequence

from gpupool.model.card import EXCLUSIVE_POOL, MigStrategy
from gpupool.model.names import WHOLE_CARD_RESOURCE
from gpupool.model.request import ContainerRequest
from gpupool.model.sizes import format_mib, some_of
from gpupool.scheduling.refusals.shortfall import Spot


def none_of_its_kind(container: ContainerRequest, spots: Sequence[Spot]) -> tuple[str, str, str]:
    """The code, the cause and the next step, where none of the cards that the pod accepts could serve it."""
    if container.mig_profile:
        reshape = "have a card reshaped with the Node label nvidia.com/mig.config"
        if not (offered := _instances(spots)):
            return "NoMatchingInstance", "No card is in MIG mode.", f"Ask for a share, or {reshape}"
        return "NoMatchingInstance", "No card has one.", f"Ask for {offered}, or {reshape}"
    if pooled := [spot for spot in spots if spot.card.pool and not spot.card.mig]:
        other = "a share with gpupool.io/memory" if container.whole else WHOLE_CARD_RESOURCE
        by_mode = all(spot.card.pool == EXCLUSIVE_POOL for spot in pooled)
        change = "`nvidia-smi -c DEFAULT` run there" if by_mode else "the label changed"
        step = f"Ask for {other}, or have {change}{free_instances(container, spots)}"
        return "WrongNodePool", f"{kept_for(container, pooled)}.", step
    cause = f"Every card is cut into MIG instances{'' if container.whole else ', which are not shared'}."
    step = f"Ask for {_instances(spots)}, or have a node labelled nvidia.com/mig.config=all-disabled"
    return "CardsInMigMode", cause, step


def kept_for(container: ContainerRequest, spots: Sequence[Spot]) -> str:
    labels = {spot.node: spot.card.pool.label for spot in spots if spot.card.pool}
    nodes = some_of(f"{node} ({label})" for node, label in sorted(labels.items()))
    return f"Kept for {'shares' if container.whole else 'whole cards'}: {nodes}"


def free_instances(container: ContainerRequest, spots: Sequence[Spot]) -> str:
    """One more step, if instances that it did not ask for are free and large enough."""
    least_mib = container.memory_mib or 0
    free = [
        spot
        for spot in spots
        if spot.card.healthy and not spot.booked.tenants and not spot.card.has_outside_user
        if spot.card.memory_mib >= least_mib
    ]
    offered = _instances(free, container.gpus)
    return f", or ask for a free MIG instance: {offered}" if offered else ""


def _instances(spots: Sequence[Spot], least_on_one_node: int = 1) -> str:
    counts = Counter(
        (spot.card.memory_mib, mig.resource, mig.strategy, mig.profile, spot.node)
        for spot in spots
        if (mig := spot.card.mig)
    )
    names: dict[str, str] = {}
    for (memory_mib, resource, strategy, profile, node), count in sorted(counts.items()):
        if count >= least_on_one_node:
            single = strategy is MigStrategy.SINGLE
            names.setdefault(resource, f"a {profile} on {node}" if single else format_mib(memory_mib))
    return some_of(f"{resource} ({what})" for resource, what in names.items())
