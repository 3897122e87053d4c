"""What one container lacks on the cards that it accepts, and what would help."""

from collections import Counter
from collections.abc import Callable

import msgspec

from gpupool.model.card import SLOTS_PER_CARD, Card
from gpupool.model.request import ContainerRequest, Request
from gpupool.model.sizes import format_mib, some_of
from gpupool.scheduling.booking import Booking, Obstacle, free_compute_percent, free_memory_mib, obstacle
from gpupool.scheduling.node_search import share_of
from gpupool.scheduling.settings import PlacementSettings


class Spot(msgspec.Struct, frozen=True):
    node: str
    card: Card
    booked: Booking

    def __str__(self) -> str:
        return f"{self.node} {self.card.name}"


def shortfall(
    container: ContainerRequest, request: Request, spots: list[Spot], settings: PlacementSettings
) -> tuple[str, str, str]:
    """The code, the cause and the next step, from the first test that leaves too few cards on any node."""

    def passing(*tolerated: Obstacle) -> list[Spot]:
        return [
            spot
            for spot in spots
            if _obstacle(spot, container, settings, request.elastic) in (None, *tolerated)
        ]

    def enough(candidates: list[Spot]) -> bool:
        return _most_on_one_node(candidates) >= container.gpus

    if not enough(spots):
        most = _most_on_one_node(spots)
        return "TooFewCards", f"No node has more than {most} that it accepts.", f"Ask for {most} or fewer"
    bad = [spot for spot in spots if not spot.card.healthy]
    spots = [spot for spot in spots if spot.card.healthy]
    if not enough(spots):
        cordoned = [spot for spot in bad if _only_cordoned(spot.card)]
        if enough(spots + cordoned):
            first = cordoned[0]
            step = f"Wait, or have an operator run `gpupool uncordon {first.node} {first.card.index}`"
            return "CardsCordoned", f"Cordoned: {some_of(map(str, cordoned))}.", step
        if reshaping := [spot for spot in bad if spot.card.reshaping]:
            nodes = some_of(dict.fromkeys(spot.node for spot in reshaping))
            cause = f"Cards on {nodes} get a new MIG layout once they are empty, and take no pods until then."
            return "CardsReshaping", cause, "Wait, or have the Node label nvidia.com/mig.config set back"
        causes = some_of(f"{spot} ({spot.card.unhealthy_reason})" for spot in bad)
        by_layout = all("MIG" in (spot.card.unhealthy_reason or "") for spot in bad)
        step = "Have the MIG layout or strategy changed" if by_layout else "Reset or replace the cards"
        return "CardsUnhealthy", f"Out of service: {causes}.", step
    if request.cards.same_numa_node and enough(passing()):
        return "NoCardsOnOneNumaNode", "The cards that fit are on different NUMA nodes.", "Drop numa-bind"
    if container.mig_profile:
        cause = f"The most on one node that nobody uses is {_most_on_one_node(passing())}."
        return "NoFreeInstance", cause, "Wait for a tenant to end"
    if container.whole:
        cause = f"The most on one node that nobody uses is {_most_on_one_node(passing())}."
        could_share = any(not (spot.card.mig or spot.card.pool) for spot in spots)
        as_share = ", or ask for a share with gpupool.io/memory" if could_share else ""
        return Obstacle.TAKEN, cause, f"Wait for a tenant to end{as_share}"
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


def uncordoning(
    container: ContainerRequest, spots: list[Spot], settings: PlacementSettings, elastic: bool
) -> str:
    """One more step, if a cordon is what keeps the container off cards that have room."""
    if not any(spot.card.cordoned for spot in spots):
        return ""
    roomy = [
        spot
        for spot in spots
        if (spot.card.healthy or _only_cordoned(spot.card))
        and not _obstacle(spot, container, settings, elastic)
    ]
    on_node = Counter(spot.node for spot in roomy)
    cordoned = [spot for spot in roomy if spot.card.cordoned and on_node[spot.node] >= container.gpus]
    return f", or have {some_of(map(str, cordoned))} uncordoned" if cordoned else ""


def fitting(
    container: ContainerRequest, spots: list[Spot], settings: PlacementSettings, elastic: bool
) -> list[Spot]:
    """Those that have the room, on nodes that have enough of them."""
    roomy = [
        each for each in spots if each.card.healthy and not _obstacle(each, container, settings, elastic)
    ]
    on_node = Counter(spot.node for spot in roomy)
    return [spot for spot in roomy if on_node[spot.node] >= container.gpus]


def _only_cordoned(card: Card) -> bool:
    return card.cordoned and card.unhealthy_reason == "cordoned"


def _memory_shortfall(
    container: ContainerRequest, spots: list[Spot], settings: PlacementSettings, elastic: bool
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
    container: ContainerRequest, spots: list[Spot], settings: PlacementSettings, elastic: bool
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
    container: ContainerRequest, spots: list[Spot], settings: PlacementSettings, elastic: bool
) -> str:
    if not elastic:
        return ""
    highest = msgspec.structs.replace(settings, oversubscription_ratio=SLOTS_PER_CARD)
    helps = fitting(container, spots, highest, elastic)
    return ", or have placement.oversubscriptionRatio raised" if helps else ""


def _ask_less_or_wait(amount: str | None) -> str:
    return f"Ask for {amount} or less, or wait for a tenant to end" if amount else "Wait for a tenant to end"


def _obstacle(
    spot: Spot, container: ContainerRequest, settings: PlacementSettings, elastic: bool
) -> Obstacle | None:
    added = Booking.of(share_of(spot.card, container), whole=container.whole, elastic=elastic)
    return obstacle(spot.card, spot.booked + added, settings)


def _most_on_one_node(spots: list[Spot]) -> int:
    return max(Counter(spot.node for spot in spots).values(), default=0)


def _best_on_one_node(amounts: list[tuple[int, Spot]], cards: int) -> tuple[int, Spot]:
    """The largest amount that `cards` cards of one node all have, and the tightest of those cards."""
    seen: Counter[str] = Counter()
    for amount, spot in sorted(amounts, key=lambda pair: -pair[0]):
        seen[spot.node] += 1
        if seen[spot.node] == cards:
            return amount, spot
    raise ValueError(f"no node has {cards} cards")
