"""The cheapest victims that together are enough for something."""

from collections.abc import Callable, Sequence
from itertools import combinations
from math import comb

from gpupool.scheduling.preemption.victims import Victim, cost_of

Test = Callable[[Sequence[Victim]], bool]
# Every set of a size is tried while there are no more than this. A card with seven tenants stays exact.
MAX_SETS_OF_A_SIZE = 40


def cheapest_cover(candidates: Sequence[Victim], enough: Test, allowed: Test) -> list[Victim] | None:
    """`enough` must stay true as victims are added. Nobody is touched if those of lower priority will do."""
    if enough(()):
        return []
    if not enough(candidates):
        return None
    for top_priority in sorted({each.cost.top_priority for each in candidates}):
        humble = [each for each in candidates if each.cost.top_priority <= top_priority]
        if (len(humble) == len(candidates) or enough(humble)) and (found := _among(humble, enough, allowed)):
            return found
    return None


def without_needless(victims: Sequence[Victim], enough: Test) -> list[Victim]:
    """Spares each victim that the rest can do without, the costliest first."""
    kept = list(victims)
    for victim in sorted(victims, key=lambda each: each.cost, reverse=True):
        if enough(rest := [each for each in kept if each is not victim]):
            kept = rest
    return kept


def _among(candidates: list[Victim], enough: Test, allowed: Test) -> list[Victim] | None:
    found: list[Sequence[Victim]] = []
    unbound = sum(not each.cost.pods for each in candidates)
    for size in range(1, len(candidates) + 1):
        if found and cost_of(found[-1]).pods < size - unbound:
            break
        if size > 1 and comb(len(candidates), size) > MAX_SETS_OF_A_SIZE:
            found += filter(None, [_greedily(candidates, enough, allowed)])
            break
        sets = sorted(combinations(candidates, size), key=cost_of)
        if cover := next((each for each in sets if enough(each) and allowed(each)), None):
            found = [min([*found, cover], key=cost_of)]
    return list(min(found, key=cost_of)) if found else None


def _greedily(candidates: list[Victim], enough: Test, allowed: Test) -> list[Victim] | None:
    chosen: list[Victim] = []
    for victim in sorted(candidates, key=lambda each: (each.cost.pods, -each.cost.microcards, each.cost.age)):
        if allowed([*chosen, victim]):
            chosen.append(victim)
            if enough(chosen):
                return without_needless(chosen, enough)
    return None
