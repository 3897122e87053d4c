"""Why a request does not fit: a reason code, the numbers, and the next step."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec

from gpupool.model.card import SLOTS_PER_CARD, Card
from gpupool.model.grant import Grant
from gpupool.model.request import CardFilter, ContainerRequest, Request
from gpupool.model.sizes import count_of, format_mib
from gpupool.scheduling.booking import Booking, Obstacle, free_compute_percent, free_memory_mib, obstacle
from gpupool.scheduling.card_filter import accepts
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.node_search import fit_on_node, share_of
from gpupool.scheduling.settings import PlacementSettings

NAMES_SHOWN = 3
CODES = (
    *Obstacle,
    *("NoGpuNodes", "NodesNotServing", "NoMatchingCard", "TooFewCards", "CardsUnhealthy"),
    *("NoCardsOnOneNumaNode", "ContainersDoNotFitTogether"),
)


class Refusal(msgspec.Struct, frozen=True):
    code: str
    detail: str

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class _Spot(msgspec.Struct, frozen=True):
    node: str
    card: Card
    booked: Booking

    def __str__(self) -> str:
        return f"{self.node} card {self.card.index}"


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
    left_out = _some(f"{node} ({reason})" for node, reason in sorted(closed.items()))
    if refusal.code == "NoGpuNodes":
        return Refusal("NodesNotServing", f"no GPU node takes pods now: {left_out}. Read the agents' logs.")
    return Refusal(refusal.code, f"{refusal.detail} Not considered: {left_out}.")


def _explain(ledger: Ledger, request: Request, nodes: Sequence[str], settings: PlacementSettings) -> Refusal:
    spots = [
        _Spot(node, card, ledger.booked(node, card.uuid)) for node in nodes for card in ledger.cards(node)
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
            code, cause, step = _shortfall(container, request, accepted, settings)
            step += _other_models(ledger, alone, nodes, settings)
            if not request.elastic and any(spot.booked.loans for spot in accepted):
                step += _as_elastic(ledger, request, nodes, settings)
            subject = f"container {container.container} asks" if len(request.containers) > 1 else "asks"
            return Refusal(
                code, f"{subject} {_describe(container, elastic=request.elastic)}. {cause} {step}."
            )
    asks = "; ".join(f"{container.container}: {_describe(container)}" for container in request.containers)
    together = " A pod's elastic shares must fit all at once." if request.elastic else ""
    return Refusal(
        "ContainersDoNotFitTogether",
        f"each container fits alone, but no node has room for all ({asks}).{together} "
        "Ask for less, or split the pod.",
    )


def _shortfall(
    container: ContainerRequest, request: Request, spots: list[_Spot], settings: PlacementSettings
) -> tuple[str, str, str]:
    """The code, the cause and the next step, from the first test that leaves too few cards on any node."""

    def passing(*tolerated: Obstacle) -> list[_Spot]:
        return [
            spot
            for spot in spots
            if _obstacle(spot, container, settings, request.elastic) in (None, *tolerated)
        ]

    def enough(candidates: list[_Spot]) -> bool:
        return _most_on_one_node(candidates) >= container.gpus

    if not enough(spots):
        most = _most_on_one_node(spots)
        return "TooFewCards", f"No node has more than {most} that it accepts.", f"Ask for {most} or fewer"
    bad = [spot for spot in spots if not spot.card.healthy]
    spots = [spot for spot in spots if spot.card.healthy]
    if not enough(spots):
        causes = _some(f"{spot} ({spot.card.unhealthy_reason})" for spot in bad)
        return "CardsUnhealthy", f"Out of service: {causes}.", "Reset or replace the cards"
    if request.cards.same_numa_node and enough(passing()):
        return "NoCardsOnOneNumaNode", "The cards that fit are on different NUMA nodes.", "Drop numa-bind"
    if container.whole:
        cause = f"The most on one node that nobody uses is {_most_on_one_node(passing())}."
        return Obstacle.TAKEN, cause, "Wait for a tenant to end, or ask for a share with gpupool.io/memory"
    with_memory = passing(Obstacle.COMPUTE, Obstacle.TENANTS)
    if not enough(with_memory):
        return Obstacle.MEMORY, *_memory_shortfall(container, spots, settings, request.elastic)
    if not enough(passing(Obstacle.TENANTS)):
        return Obstacle.COMPUTE, *_compute_shortfall(container, with_memory, settings, request.elastic)
    return (
        Obstacle.TENANTS,
        f"The cards that fit have {SLOTS_PER_CARD} tenants each.",
        "Wait for a tenant to end",
    )


def _memory_shortfall(
    container: ContainerRequest, spots: list[_Spot], settings: PlacementSettings, elastic: bool
) -> tuple[str, str]:
    free = [(max(0, free_memory_mib(spot.card, spot.booked, settings, elastic)), spot) for spot in spots]
    free_mib, spot = _best_on_one_node(free, container.gpus)
    unreserved_mib = free_memory_mib(spot.card, spot.booked.reserved, settings)
    lent = _lent(spot.booked.elastic_memory_mib, unreserved_mib, format_mib, settings)
    cause = f"The most free is {format_mib(free_mib)}, on {spot}{lent}."
    if all(share_of(spot.card, container).memory_mib > spot.card.memory_mib for spot in spots):
        largest = format_mib(max(spot.card.memory_mib for spot in spots))
        return f"{cause} No card is that large, even empty.", f"Ask for {largest} or less"
    step = _ask_less_or_wait(format_mib(free_mib) if free_mib else None)
    return cause, step + _higher_ratio(container, spots, settings, elastic)


def _compute_shortfall(
    container: ContainerRequest, spots: list[_Spot], settings: PlacementSettings, elastic: bool
) -> tuple[str, str]:
    free = [(max(0, free_compute_percent(spot.booked, settings, elastic)), spot) for spot in spots]
    free_percent, spot = _best_on_one_node(free, container.gpus)
    unreserved_percent = free_compute_percent(spot.booked.reserved, settings)
    lent = _lent(spot.booked.elastic_compute_percent, unreserved_percent, "{}%".format, settings)
    cause = f"Of the cards with the memory, the most unbooked compute is {free_percent}%, on {spot}{lent}."
    if container.compute_percent is None:
        cause += f" A share with no compute figure needs {settings.compute_floor_percent}%."
    step = _ask_less_or_wait(f"{free_percent}% compute" if free_percent else None)
    return cause, step + _higher_ratio(container, spots, settings, elastic)


def _lent(lent: int, unreserved: int, amount: Callable[[int], str], settings: PlacementSettings) -> str:
    if not lent:
        return ""
    return (
        f", where elastic shares of {amount(lent)} take turns in {amount(max(0, unreserved))} "
        f"(the ratio is {settings.oversubscription_ratio:g})"
    )


def _higher_ratio(
    container: ContainerRequest, spots: list[_Spot], settings: PlacementSettings, elastic: bool
) -> str:
    if not elastic:
        return ""
    highest = msgspec.structs.replace(settings, oversubscription_ratio=SLOTS_PER_CARD)
    fitting = [spot for spot in spots if _obstacle(spot, container, highest, elastic) is None]
    helps = _most_on_one_node(fitting) >= container.gpus
    return ", or have placement.oversubscriptionRatio raised" if helps else ""


def _ask_less_or_wait(amount: str | None) -> str:
    return f"Ask for {amount} or less, or wait for a tenant to end" if amount else "Wait for a tenant to end"


def _other_models(ledger: Ledger, request: Request, nodes: Sequence[str], settings: PlacementSettings) -> str:
    any_card = CardFilter(same_numa_node=request.cards.same_numa_node)
    grant = _first_fit(ledger, msgspec.structs.replace(request, cards=any_card), nodes, settings)
    if grant is None:
        return ""
    uuids = {share.uuid for share in grant.containers[0].cards}
    models = sorted({card.model for card in ledger.cards(grant.node) if card.uuid in uuids})
    return f", or allow the {' and '.join(models)} on {grant.node}, where it fits"


def _as_elastic(ledger: Ledger, request: Request, nodes: Sequence[str], settings: PlacementSettings) -> str:
    grant = _first_fit(ledger, msgspec.structs.replace(request, elastic=True), nodes, settings)
    return f', or make it elastic (gpupool.io/elastic: "true"), which fits on {grant.node}' if grant else ""


def _first_fit(
    ledger: Ledger, request: Request, nodes: Sequence[str], settings: PlacementSettings
) -> Grant | None:
    return next(filter(None, (fit_on_node(ledger, request, node, settings) for node in nodes)), None)


def _obstacle(
    spot: _Spot, container: ContainerRequest, settings: PlacementSettings, elastic: bool
) -> Obstacle | None:
    added = Booking.of(share_of(spot.card, container), whole=container.whole, elastic=elastic)
    return obstacle(spot.card, spot.booked + added, settings)


def _most_on_one_node(spots: list[_Spot]) -> int:
    return max(Counter(spot.node for spot in spots).values(), default=0)


def _best_on_one_node(amounts: list[tuple[int, _Spot]], cards: int) -> tuple[int, _Spot]:
    """The largest amount that `cards` cards of one node all have, and the tightest of those cards."""
    seen: Counter[str] = Counter()
    for amount, spot in sorted(amounts, key=lambda pair: -pair[0]):
        seen[spot.node] += 1
        if seen[spot.node] == cards:
            return amount, spot
    raise ValueError(f"no node has {cards} cards")


def _describe(container: ContainerRequest, *, elastic: bool = False) -> str:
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


def _some(items: Iterable[str]) -> str:
    names = list(items)
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
