"""Runs the live view only while someone looks, and hands all lookers the same recent snapshot."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar, cast

from gpupool.overview.live import LiveView
from gpupool.portal.refusals import RefusedError
from gpupool.portal.snapshot import Snapshot, take_snapshot
from gpupool.service import background, wait_at_most

log = logging.getLogger(__name__)
T = TypeVar("T")
IDLE_S = 300
SNAPSHOT_LIFE_S = 1
# Long enough to ask every agent of a small cluster, so that its first page is whole.
FIRST_ROUND_WAIT_S = 0.5
RETRY_S = 5
# A sum over every tenant is kept a second for each this many, which bounds its CPU in any pool.
SUMMED_TENANTS_PER_S = 5000


class Viewing:
    def __init__(self, new_view: Callable[[], LiveView], idle_s: float = IDLE_S) -> None:
        self._new_view, self._idle_s = new_view, idle_s
        self._view: LiveView | None = None
        self._looked, self._ready = asyncio.Event(), asyncio.Event()
        self._snapshot: Snapshot | None = None
        self._taken_at = 0.0
        self._sums: dict[object, tuple[float, object]] = {}
        self._taking, self._summing = asyncio.Lock(), asyncio.Lock()

    async def run(self) -> None:
        while True:
            await self._looked.wait()
            try:
                await self._follow_until_idle(self._new_view())
            except Exception:  # nothing here may end the process that places pods
                log.exception("the portal's view of the cluster failed")
                await asyncio.sleep(RETRY_S)

    async def ready(self, patience_s: float) -> None:
        self._looked.set()
        if not self._ready.is_set() and not await wait_at_most(self._ready, patience_s):
            troubles = self._view.troubles() if self._view else []
            message = " ".join(["Reading the cluster's nodes and pods.", *troubles])
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, message, retry_s=1)

    async def view(self) -> LiveView:
        await self.ready(patience_s=0)
        assert self._view
        return self._view

    async def snapshot(self) -> Snapshot:
        async with self._taking:
            view = await self.view()
            if self._snapshot is None or time.monotonic() - self._taken_at > SNAPSHOT_LIFE_S:
                self._snapshot, self._taken_at = await take_snapshot(view), time.monotonic()
            return self._snapshot

    async def summed(self, add_up: Callable[[Snapshot], Awaitable[T]]) -> T:
        async with self._summing:
            snapshot = await self.snapshot()
            if add_up not in self._sums or time.monotonic() > self._sums[add_up][0]:
                result, life_s = await add_up(snapshot), snapshot.totals.tenants / SUMMED_TENANTS_PER_S
                self._sums[add_up] = (time.monotonic() + life_s, result)
            return cast(T, self._sums[add_up][1])

    async def _follow_until_idle(self, view: LiveView) -> None:
        self._view = view
        try:
            async with background(view.run(), view.follow_quotas(), self._announce(view)):
                while await wait_at_most(self._looked, self._idle_s):
                    self._looked.clear()
        finally:
            self._ready.clear()
            self._sums.clear()
            self._view = self._snapshot = None

    async def _announce(self, view: LiveView) -> None:
        await view.synced.wait()
        extras = (wait_at_most(event, FIRST_ROUND_WAIT_S) for event in (view.measured, view.quotas_read))
        await asyncio.gather(view.nodes(), *extras)
        self._ready.set()
