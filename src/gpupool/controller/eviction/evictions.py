"""Carries out evictions that must succeed together to be of any use."""

import asyncio
import logging
from collections.abc import Sequence

from gpupool.controller import metrics
from gpupool.controller.placing.pool import Pool
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.events import EventRecorder
from gpupool.kube.objects import Metadata
from gpupool.kube.pod_calls import evict
from gpupool.kube.pods import Pod
from gpupool.scheduling.claim import Claim

log = logging.getLogger(__name__)
# A pod whose eviction was refused is no victim for this long.
SPARED_S = 10


class Evictions:
    def __init__(self, api: ApiClient, pool: Pool, events: EventRecorder) -> None:
        self._api, self._pool, self._events = api, pool, events
        self._refused_at: dict[str, float] = {}

    def spared(self) -> set[str]:
        oldest = self._pool.clock() - SPARED_S
        self._refused_at = {uid: moment for uid, moment in self._refused_at.items() if moment > oldest}
        return set(self._refused_at)

    async def rehearse(self, claims: Sequence[Claim]) -> set[str]:
        """The UIDs of those that the API server would evict."""
        outcomes = await asyncio.gather(*(self._evict(claim, dry_run=True) for claim in claims))
        return {claim.uid for claim, allowed in zip(claims, outcomes, strict=True) if allowed}

    async def evict_together(self, claims: Sequence[Claim], cause: str, message: str) -> bool:
        """`cause` is the reason of the event, and labels the metric."""
        outcomes = await asyncio.gather(*(self._evict(claim, dry_run=False) for claim in claims))
        for claim, evicted in zip(claims, outcomes, strict=True):
            if evicted:
                self._events.record("Pod", metadata_of(claim), cause, message)
                metrics.EVICTIONS.labels(cause).inc()
            else:
                self._pool.departures.call_off(claim.uid)
        return all(outcomes)

    async def request(self, claim: Claim, *, dry_run: bool = False) -> None:
        """Raises ApiError."""
        grace_s = min(claim.grace_s, self._pool.departures.longest_grace_s)
        await evict(self._api, Pod(metadata_of(claim)), dry_run, grace_s)

    async def _evict(self, claim: Claim, *, dry_run: bool) -> bool:
        try:
            await self.request(claim, dry_run=dry_run)
        except ApiError as error:
            if not error.not_found:
                log.warning("cannot evict %s: %s", claim.full_name, error)
                self._refused_at[claim.uid] = self._pool.clock()
                return False
        return True


def metadata_of(claim: Claim) -> Metadata:
    return Metadata(name=claim.name, namespace=claim.namespace, uid=claim.uid)
