"""The worth of the room on a card, by the card's size and by the memory and compute that it has left."""

from collections.abc import Iterator, Mapping

import numpy as np

from gpupool.model.request import ContainerRequest
from gpupool.scheduling.offers import Floats, Indexes, Mask, Row
from gpupool.scheduling.pricing import tuning
from gpupool.scheduling.pricing.cutting import COMPUTE_LEVELS, MEMORY_LEVELS, CardSize, CuttingStock, Doubles
from gpupool.scheduling.pricing.survey import Survey

# These bound the work of one pricing. Rarer shares count as their nearest, and rarer leftovers are left out.
MAX_SHARES = 48
MAX_LEFTOVERS = 300
MAX_SIZES = 6
LEAST_FORECAST_PODS = 8

_WHOLE_CARD = ContainerRequest(container="", gpus=1, whole=True)


def plain_worth() -> Floats:
    """With nothing known of demand, room in one piece is worth more than the same room in two."""
    memory = np.linspace(0, 1, MEMORY_LEVELS + 1)[:, None]
    compute = np.linspace(0, 1, COMPUTE_LEVELS + 1)
    return ((0.8 * np.minimum(memory, compute) + 0.2 * memory) ** tuning.PLAIN_WORTH_POWER).astype(np.float32)


def learn_worth(survey: Survey, before: Mapping[int, Floats]) -> dict[int, Floats]:
    """A table for each of the commonest card sizes in MiB."""
    sizes_mib, size_of_kind = _common_sizes(survey)
    stock = np.bincount(size_of_kind, survey.kind_mix, len(sizes_mib)).astype(np.float64)
    shares, rates = _common_shares(survey, sizes_mib, stock)
    problem = CuttingStock(
        [
            CardSize(stock[size], shares[size], _leftovers(survey, size_of_kind[survey.offer_kinds] == size))
            for size in range(len(sizes_mib))
        ]
    )
    # One forecast gives all-or-nothing prices. The mean over several is what a leftover is likely to fetch.
    tables = np.mean([problem.worth(forecast) for forecast in _forecasts(survey, rates)], axis=0)
    tables += tuning.PLAIN_WORTH_PART * (plain_worth() - tables)
    return {
        size: table + tuning.LAST_WORTH_PART * (before.get(size, table) - table)
        for size, table in zip(sizes_mib, tables, strict=True)
    }


def _forecasts(survey: Survey, rates: Doubles) -> Iterator[Doubles]:
    """How many of each share may come, over short and long spans. Rates seen seldom are less certain."""
    chance = np.random.default_rng(survey.arrivals)
    evidence = rates * sum(survey.seen.values()) + 1
    pool_pods = survey.card_count / survey.cards_per_pod
    limits = tuning.SHORTEST_FORECAST * pool_pods, tuning.LONGEST_FORECAST * pool_pods
    pods = max(np.clip(survey.pods_until_full, *limits), LEAST_FORECAST_PODS)
    for number in range(tuning.FORECASTS):
        likely = rates * chance.gamma(evidence) / evidence
        # A little demand for every share gives each a price.
        yield chance.poisson(likely * pods * (2 * number + 1) / tuning.FORECASTS) + 1e-3


def nearest_size(sizes_mib: list[int], memory_mib: int) -> int:
    return min(range(len(sizes_mib)), key=lambda size: abs(sizes_mib[size] - memory_mib))


def _common_sizes(survey: Survey) -> tuple[list[int], Indexes]:
    sizes_mib, size_of_kind = np.unique(survey.kind_mib, return_inverse=True)
    commonest = np.argsort(-np.bincount(size_of_kind, survey.kind_mix), kind="stable")[:MAX_SIZES]
    kept = [int(size) for size in sizes_mib[commonest]]
    return kept, np.array([nearest_size(kept, kind.memory_mib) for kind in survey.kinds])


def _common_shares(survey: Survey, sizes_mib: list[int], stock: Doubles) -> tuple[Indexes, Doubles]:
    """The levels of each share on each size, and how many of it come with a pod. The whole card is last."""
    asked: dict[ContainerRequest, float] = {}
    for shape, rate in zip(survey.seen, survey.rates.tolist(), strict=True):
        for container in shape.containers:
            asked[container] = asked.get(container, 0) + rate * container.gpus
    whole = _levels(_WHOLE_CARD, sizes_mib)
    rates = {whole: 0.0}
    for container, rate in asked.items():
        key = _levels(container, sizes_mib)
        rates[key] = rates.get(key, 0) + rate
    order = [whole, *sorted(rates.keys() - {whole}, key=lambda key: (-rates[key], key))]
    levels = np.array(order)
    common = levels[:MAX_SHARES]
    distance = (np.abs(levels[:, None] - common) / (MEMORY_LEVELS, COMPUTE_LEVELS)).sum(3) @ stock
    merged = np.bincount(distance.argmin(1), [rates[key] for key in order], len(common))
    return common[::-1].transpose(1, 0, 2), merged[::-1].astype(np.float64)


def _levels(container: ContainerRequest, sizes_mib: list[int]) -> tuple[tuple[int, int], ...]:
    if container.whole:
        return ((MEMORY_LEVELS, COMPUTE_LEVELS),) * len(sizes_mib)
    memory = (container.memory_on(size) * MEMORY_LEVELS // size for size in sizes_mib)
    return tuple((min(max(level, 1), MEMORY_LEVELS + 1), container.compute_percent or 0) for level in memory)


def _leftovers(survey: Survey, of_size: Mask) -> Indexes:
    offers = survey.offers
    shared = of_size & (offers[Row.EMPTY] == 0) & (offers[Row.FREE_MIB] > 0)
    memory = offers[Row.FREE_MIB, shared] * MEMORY_LEVELS // offers[Row.NOMINAL_MIB, shared]
    rooms = np.stack([memory, np.maximum(offers[Row.FREE_COMPUTE, shared], 0)], 1).astype(np.intp)
    distinct, which = np.unique(rooms, axis=0, return_inverse=True)
    counts = np.bincount(which, survey.cards[shared], len(distinct)).astype(np.intp)
    largest = np.argsort(-counts * distinct[:, 0], kind="stable")[:MAX_LEFTOVERS]
    return np.column_stack([distinct, counts])[largest]
