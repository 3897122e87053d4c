"""Finds the smallest changes that fit: each lever alone, and then the fewest that do together."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from gpupool.advice.remedies.concessions import concession_levers
from gpupool.advice.remedies.conditions import condition_levers
from gpupool.advice.remedies.levers import Lever, size_levers
from gpupool.advice.supposing.changes import Change
from gpupool.advice.supposing.trial import Fit, Trial

# A lever that is left out changes nothing.
Positions = dict[Lever, int]
# Sizes that are lowered together go by this many steps.
SCALE = 64
# A node's objection can undo a search, which then begins again without that node.
RETRIES = 3
# Ending other people's work is no small change.
EVICTION_COST = 0.5


@dataclass
class Solution:
    changes: Sequence[Change]
    fit: Fit

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.changes) + EVICTION_COST * bool(self.fit.displaced)


class _OutOfTimeError(Exception):
    pass


class Search:
    def __init__(self, trial: Trial, budget_s: float) -> None:
        self._trial, self._deadline = trial, time.monotonic() + budget_s
        picture, case = trial.picture, trial.case
        levers = (*size_levers(picture, case), *condition_levers(picture, case), *concession_levers(trial))
        self._levers = [each for each in levers if each.least < each.now]
        self._found: dict[frozenset[Lever], Solution] = {}
        self.was_cut_short = False

    async def run(self) -> list[Solution]:
        """The cheapest first."""
        by_rank = sorted(self._levers, key=lambda each: each.rank)
        sizes = [each for each in by_rank if not each.rank]
        try:
            for lever in by_rank:
                await self._solve([lever])
            if len(sizes) > 1:
                await self._solve(sizes)
            rest = [each for each in by_rank if not any(each in levers for levers in self._found)]
            if not self._found:
                await self._solve(await self._shortest_run(rest))
            elif not any(self._is_mild(each) for each in self._found.values()):
                await self._solve(
                    await self._shortest_run([each for each in by_rank if each in rest or each in sizes])
                )
        except _OutOfTimeError:
            self.was_cut_short = True
        return sorted(self._worth_telling(), key=lambda each: each.cost)

    @staticmethod
    def _is_mild(solution: Solution) -> bool:
        return not solution.fit.displaced and not any(each.needs_administrator for each in solution.changes)

    def _worth_telling(self) -> list[Solution]:
        """Not one that only adds to a cheaper one."""
        found = self._found.items()
        return [
            solution
            for levers, solution in found
            if not any(fewer < levers and other.cost <= solution.cost for fewer, other in found)
        ]

    async def _shortest_run(self, levers: list[Lever]) -> list[Lever]:
        """The mildest levers that do together, less those that the others make needless."""
        for end in range(2, len(levers) + 1):
            if await self._fits(_utmost(kept := levers[:end])):
                for lever in reversed(levers[: end - 1]):
                    fewer = [each for each in kept if each is not lever]
                    if lever.rank and await self._fits(_utmost(fewer)):
                        kept = fewer
                return kept
        return []

    async def _solve(self, levers: list[Lever]) -> None:
        for _ in range(RETRIES):
            if not (levers and await self._fits(_utmost(levers))):
                return
            positions = await self._eased(levers)
            if positions and (solution := await self._settled(positions)):
                known = self._found.setdefault(frozenset(positions), solution)
                self._found[frozenset(positions)] = min(known, solution, key=lambda each: each.cost)
                return

    async def _eased(self, levers: list[Lever]) -> Positions:
        """Raises them in step, so that none bears all the loss, and then each as far as it goes."""

        def scaled(scale: int) -> Positions:
            return {each: max(each.least, each.now * scale // SCALE) for each in levers}

        positions = _utmost(levers)
        if len(levers) > 1:
            positions = scaled(await _highest(0, SCALE - 1, lambda scale: self._fits(scaled(scale))))
        for lever in reversed(levers):

            async def fits(position: int, lever: Lever = lever) -> bool:
                return await self._fits(positions | {lever: position})

            is_needless = len(levers) > 1 and await fits(lever.now)
            positions[lever] = (
                lever.now if is_needless else await _highest(positions[lever], lever.now - 1, fits)
            )
        return {lever: position for lever, position in positions.items() if position < lever.now}

    async def _settled(self, positions: Positions) -> Solution | None:
        changes = self._changes(positions)
        counted = {batch for change in changes.values() for batch in change.counts}
        # Nothing can be promised for the pods that were not tried.
        if any(batch.untried and batch not in counted for batch in self._trial.case.batches):
            return None
        fit = await self._trial.verify(list(changes.values()))
        if fit and any(lever.settle for lever in changes):
            settled = [await lever.settle(fit) if lever.settle else each for lever, each in changes.items()]
            fit = await self._trial.verify(list(filter(None, settled))) if all(settled) else None
        return Solution(fit.lineup.changes, fit) if fit else None

    async def _fits(self, positions: Positions) -> bool:
        if time.monotonic() > self._deadline:
            raise _OutOfTimeError
        return await self._trial.attempt(list(self._changes(positions).values())) is not None

    def _changes(self, positions: Positions) -> dict[Lever, Change]:
        return {
            each: each.at(positions[each])
            for each in self._levers
            if positions.get(each, each.now) < each.now
        }


def _utmost(levers: list[Lever]) -> Positions:
    return {each: each.least for each in levers}


async def _highest(low: int, high: int, fits: Callable[[int], Awaitable[bool]]) -> int:
    """`low` is known to fit."""
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if await fits(middle) else (low, middle - 1)
    return low
