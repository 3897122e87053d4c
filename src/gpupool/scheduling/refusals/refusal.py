"""Why a request does not fit: a reason code, the numbers, and the next step."""

from collections.abc import Collection, Mapping, Sequence

import msgspec

from gpupool.model.grant import Grant
from gpupool.model.request import CardFilter, ContainerRequest, Request
from gpupool.model.sizes import count_of, format_mib, some_of
from gpupool.scheduling.booking import Obstacle
from gpupool.scheduling.card_filter import accepts, accepts_model, takes
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.node_search import fit_on_node
from gpupool.scheduling.refusals import wrong_kind
from gpupool.scheduling.refusals.shortfall import Spot, fitting, shortfall, uncordoning
from gpupool.scheduling.settings import PlacementSettings

CODES = (
    *Obstacle,
    *("NoGpuNodes", "NodesNotServing", "NoMatchingCard", "TooFewCards", "CardsUnhealthy"),
    *("CardsCordoned", "NoCardsOnOneNumaNode", "ContainersDoNotFitTogether"),
    *("NoMatchingInstance", "NoFreeInstance", "CardsInMigMode", "CardsReshaping", "WrongNodePool"),
)


class Refusal(msgspec.Struct, frozen=True):
    code: str
    detail: str

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


def explain(
    ledger: Ledger,
    request: Request,
    nodes: Sequence[str],
    closed: Mapping[str, str],
    settings: PlacementSettings,
) -> Refusal:
    """For a request that fits on none of `nodes`. `closed` gives the reason for each GPU node left out."""
    refusal = _explain(ledger, request, nodes, settings)
    if not closed:
        return refusal
    left_out = some_of(f"{node} ({reason})" for node, reason in sorted(closed.items()))
    step = "Run `gpupool doctor --cluster`"
    if refusal.code == "NoGpuNodes":
        return Refusal("NodesNotServing", f"no GPU node takes pods now: {left_out}. {step}.")
    if not _has_its_kind(ledger, request, nodes) and _has_its_kind(ledger, request, closed):
        return Refusal("NodesNotServing", f"no node with such cards takes pods now: {left_out}. {step}.")
    return Refusal(refusal.code, f"{refusal.detail} Not considered: {left_out}.")


def _has_its_kind(ledger: Ledger, request: Request, nodes: Collection[str]) -> bool:
    def has_card_for(container: ContainerRequest) -> bool:
        cards = (card for node in nodes for card in ledger.cards(node))
        return any(accepts(request.cards, card) and takes(card, container) for card in cards)

    return all(map(has_card_for, request.containers))


def _explain(ledger: Ledger, request: Request, nodes: Sequence[str], settings: PlacementSettings) -> Refusal:
    spots = [
        Spot(node, card, ledger.booked(node, card.uuid)) for node in nodes for card in ledger.cards(node)
    ]
    if not spots:
        return Refusal(
            "NoGpuNodes",
            "no node that passes the pod's selectors, tolerations, CPU and memory has a card. "
            "Compare them with `kubectl get gpunodes`.",
        )
    accepted = [spot for spot in spots if accepts(request.cards, spot.card)]
    if not accepted:
        models = ", ".join(sorted({spot.card.model for spot in spots}))
        return Refusal("NoMatchingCard", f"no card has an allowed model and UUID. Allow one of: {models}.")
    for container in request.containers:
        alone = msgspec.structs.replace(request, containers=(container,))
        if _first_fit(ledger, alone, nodes, settings) is None:
            code, cause, step = _lack(container, request, accepted, settings)
            step += _other_models(ledger, alone, nodes, settings)
            if code != "CardsCordoned":
                usable = [spot for spot in accepted if takes(spot.card, container)]
                step += uncordoning(container, usable, settings, request.elastic)
            if not request.elastic and any(spot.booked.loans for spot in accepted):
                step += _as_elastic(ledger, request, nodes, settings)
            subject = f"container {container.container} asks" if len(request.containers) > 1 else "asks"
            return Refusal(
                code, f"{subject} {describe_ask(container, elastic=request.elastic)}. {cause} {step}."
            )
    asks = "; ".join(f"{container.container}: {describe_ask(container)}" for container in request.containers)
    together = " A pod's elastic shares must fit all at once." if request.elastic else ""
    return Refusal(
        "ContainersDoNotFitTogether",
        f"each container fits alone, but no node has room for all ({asks}).{together} "
        "Ask for less, or split the pod.",
    )


def _lack(
    container: ContainerRequest, request: Request, spots: list[Spot], settings: PlacementSettings
) -> tuple[str, str, str]:
    usable = [spot for spot in spots if takes(spot.card, container)]
    if not usable:
        return wrong_kind.none_of_its_kind(container, spots)
    code, cause, step = shortfall(container, request, usable, settings)
    others = [spot for spot in spots if not takes(spot.card, container)]
    pooled = [spot for spot in others if not (spot.card.mig or container.mig_profile)]
    if roomy := fitting(container, pooled, settings, request.elastic):
        cause += f" {wrong_kind.kept_for(container, roomy)}, where it would fit."
    return code, cause, step + wrong_kind.free_instances(container, others)


def _other_models(ledger: Ledger, request: Request, nodes: Sequence[str], settings: PlacementSettings) -> str:
    any_card = CardFilter(same_numa_node=request.cards.same_numa_node)
    grant = _first_fit(ledger, msgspec.structs.replace(request, cards=any_card), nodes, settings)
    if grant is None:
        return ""
    uuids = {share.uuid for share in grant.containers[0].cards}
    models = sorted({card.model for card in ledger.cards(grant.node) if card.uuid in uuids})
    if all(accepts_model(request.cards, model) for model in models):
        return f", or drop its choice of cards by UUID, since it fits on {grant.node}"
    return f", or allow the {' and '.join(models)} on {grant.node}, where it fits"


def _as_elastic(ledger: Ledger, request: Request, nodes: Sequence[str], settings: PlacementSettings) -> str:
    grant = _first_fit(ledger, msgspec.structs.replace(request, elastic=True), nodes, settings)
    return f', or make it elastic (gpupool.io/elastic: "true"), which fits on {grant.node}' if grant else ""


def _first_fit(
    ledger: Ledger, request: Request, nodes: Sequence[str], settings: PlacementSettings
) -> Grant | None:
    return next(filter(None, (fit_on_node(ledger, request, node, settings) for node in nodes)), None)


def describe_ask(container: ContainerRequest, *, elastic: bool = False) -> str:
    if container.mig_profile:
        return count_of(container.gpus, f"{container.mig_profile} MIG instance")
    if container.whole:
        return count_of(container.gpus, "whole card")
    if container.memory_mib is None:
        size = f"{container.memory_percent or container.implied_memory_percent or 100:.4g}% of the memory"
    elif container.memory_mib % 1024:
        size = f"{container.memory_mib} MiB"
    else:
        size = format_mib(container.memory_mib)
    if container.compute_percent is not None:
        size += f" and {container.compute_percent}% compute"
    if elastic:
        size += ", elastic,"
    return f"{size} on one card" if container.gpus == 1 else f"{size} on each of {container.gpus} cards"
