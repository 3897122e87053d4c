"""Evicts what runs of a gang whose other pods find no room, since it can only sit on its cards."""

import asyncio
import logging
from collections import Counter

from gpupool.controller.eviction.evictions import Evictions
from gpupool.controller.placing.binder import StillLeading
from gpupool.controller.placing.pool import Pool
from gpupool.kube.client import ApiError
from gpupool.scheduling.claim import GangKey, Stage

log = logging.getLogger(__name__)
LOOK_S = 2
GRACE_S = 60


class BrokenGangs:
    def __init__(self, pool: Pool, evictions: Evictions, still_leading: StillLeading) -> None:
        self._pool, self._evictions, self._still_leading = pool, evictions, still_leading
        self._broken_since: dict[GangKey, float] = {}

    def broken(self) -> list[GangKey]:
        """Those with too few pods running, and enough waiting to make up the number."""
        groups = self._pool.groups
        states = ((key, groups.state(key)) for key in groups.keys)
        return [key for key, state in states if state.running and state.needed and state.is_complete]

    async def run(self) -> None:
        while True:
            await asyncio.sleep(LOOK_S)
            try:
                await self.look()
            except ApiError as error:
                log.warning("looking for broken gangs: %s", error)

    async def look(self) -> None:
        now = self._pool.clock()
        self._broken_since = {key: self._broken_since.get(key, now) for key in self.broken()}
        for key, since in self._broken_since.items():
            if now - since >= GRACE_S and self._is_stranded(key):
                await self._evict(key)

    def _is_stranded(self, key: GangKey) -> bool:
        return self._pool.holds.of_gang(key) is None and key in self.broken()

    async def _evict(self, key: GangKey) -> None:
        books = self._pool.books
        claims = [each.claim for each in books.in_gang(key) if each.stage is Stage.BOUND]
        # The API server judges one pod at a time, so it would let half a gang go.
        disruptions = Counter(budget for claim in claims for budget in books.budgets_of(claim))
        over_budget = any(count > books.disruptions_allowed(budget) for budget, count in disruptions.items())
        if over_budget or not self._evictions.spared().isdisjoint(claim.uid for claim in claims):
            return
        allowed = await self._evictions.rehearse(claims)
        if len(allowed) == len(claims) and await self._still_leading() and self._is_stranded(key):
            message = f"evicted: the rest of its gang {key[1]} has found no room for {GRACE_S} s"
            await self._evictions.evict_together(claims, "GangBroken", message)
