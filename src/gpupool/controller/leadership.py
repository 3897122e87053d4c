"""The extender leads while the kube-scheduler in its own pod holds the scheduler's Lease."""

import asyncio
import logging
from collections.abc import Callable

from gpupool.controller.binder import StillLeading
from gpupool.controller.term import Term
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient
from gpupool.kube.objects import Lease, leases_path
from gpupool.kube.watch import Watch
from gpupool.picture.picture import Picture
from gpupool.service import background

log = logging.getLogger(__name__)
# kube-scheduler asks as soon as it has the Lease. A short wait spares its pods an error and a backoff.
START_WAIT_S = 5


class Leadership:
    def __init__(
        self,
        api: ApiClient,
        namespace: str,
        lease_name: str,
        hostname: str,
        new_term: Callable[[StillLeading], Term],
    ) -> None:
        self._api, self._hostname, self._new_term = api, hostname, new_term
        self._leases, self._lease_name = leases_path(namespace), lease_name
        self._holder: str | None = None
        self._holder_changed = asyncio.Event()
        self._term: Term | None = None

    async def run(self) -> None:
        watch = Watch(
            self._api,
            self._leases,
            Lease,
            query={"fieldSelector": f"metadata.name={self._lease_name}"},
            changed=lambda lease: self._note_holder(lease.spec.holder_identity),
            removed=lambda _: self._note_holder(None),
        )
        async with background(watch.run()):
            while True:
                self._holder_changed.clear()
                # kube-scheduler calls itself <hostname>_<random>, and exits when it loses the Lease.
                if self._holder and self._holder.rpartition("_")[0] == self._hostname:
                    await self._lead_as(self._holder)
                else:
                    await self._holder_changed.wait()

    async def serving_term(self) -> Term:
        for _ in range(START_WAIT_S * 20):
            if self._term and self._term.serving.is_set():
                return self._term
            await asyncio.sleep(0.05)
        raise GpupoolError("gpupool's controller is starting, or does not lead")

    def picture(self) -> Picture | None:
        """None unless this controller leads, and has read the whole pool."""
        return self._term.pool if self._term and self._term.serving.is_set() else None

    async def _lead_as(self, holder: str) -> None:
        async def still_leading() -> bool:
            lease = await self._api.get(f"{self._leases}/{self._lease_name}", Lease)
            return lease.spec.holder_identity == holder

        self._term = self._new_term(still_leading)
        async with background(self._term.run()):
            await self._holder_changed.wait()
            self._term = None
        log.info("no longer leading")

    def _note_holder(self, holder: str | None) -> None:
        if holder != self._holder:
            self._holder = holder
            self._holder_changed.set()
