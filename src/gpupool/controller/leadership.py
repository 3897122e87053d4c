"""The extender leads while the kube-scheduler in its own pod holds the scheduler's Lease."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from gpupool.controller.peers import pod_of_holder
from gpupool.controller.placing.binder import LEAD_SEEN_S, StillLeading
from gpupool.controller.term import Term
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.leases import Lease, LeaseSpec, leases_path
from gpupool.kube.watch import Watch
from gpupool.picture.picture import Picture
from gpupool.service import background

log = logging.getLogger(__name__)
# kube-scheduler asks as soon as it has the Lease. A short wait spares its pods an error and a backoff.
START_WAIT_S = 5


class Tenure(NamedTuple):
    """One unbroken hold on the Lease. The name is not enough: a kube-scheduler that was frozen takes the
    Lease again under it, if its successor has let go meanwhile."""

    holder: str | None
    lease_uid: str
    transitions: int


class _ElectionSpec(LeaseSpec, frozen=True):
    lease_transitions: int = 0


class _Election(Lease, frozen=True):
    spec: _ElectionSpec = _ElectionSpec()

    @property
    def tenure(self) -> Tenure:
        return Tenure(self.spec.holder_identity, self.metadata.uid, self.spec.lease_transitions)


class Lead:
    """Asks the API server itself: after a pause or a cut link, the watch still shows the old holder."""

    def __init__(self, api: ApiClient, lease_path: str, tenure: Tenure, clock: Callable[[], float]) -> None:
        self._api, self._lease_path, self._tenure, self._clock = api, lease_path, tenure, clock
        self._seen_at = -math.inf
        self._looking = asyncio.Lock()

    async def stands(self) -> bool:
        asked_at = self._clock()
        stands = (await self._api.get(self._lease_path, _Election)).tenure == self._tenure
        self._seen_at = max(self._seen_at, asked_at) if stands else -math.inf
        return stands

    async def require(self) -> None:
        """Before each write of a term. The status is one that makes its caller try again, or give way."""
        needed_since = self._clock() - LEAD_SEEN_S
        async with self._looking:
            try:
                if self._seen_at > needed_since or await self.stands():
                    return
                cause = "another controller leads"
            except ApiError as error:
                cause = f"cannot tell who leads: {error}"
        raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, f"not sent: {cause}")


class Leadership:
    def __init__(
        self,
        api: ApiClient,
        namespace: str,
        lease_name: str,
        hostname: str,
        new_term: Callable[[ApiClient, StillLeading], Term],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._api, self._hostname, self._new_term, self._clock = api, hostname, new_term, clock
        self._leases, self._lease_name = leases_path(namespace), lease_name
        # A term's writes wait for the Lease to be read, so that must not wait for them.
        self._election_api = api.with_own_queue()
        self._tenure: Tenure | None = None
        self._tenure_changed = asyncio.Event()
        self._term: Term | None = None

    async def run(self) -> None:
        watch = Watch(
            self._election_api,
            self._leases,
            _Election,
            query={"fieldSelector": f"metadata.name={self._lease_name}"},
            changed=lambda lease: self._note_tenure(lease.tenure),
            removed=lambda _: self._note_tenure(None),
        )
        async with background(watch.run()):
            while True:
                self._tenure_changed.clear()
                if self._tenure and pod_of_holder(self._tenure.holder) == self._hostname:
                    await self._lead(self._tenure)
                else:
                    await self._tenure_changed.wait()

    async def serving_term(self) -> Term:
        for _ in range(START_WAIT_S * 20):
            if self._term and self._term.serving.is_set():
                return self._term
            await asyncio.sleep(0.05)
        raise GpupoolError("gpupool's controller is starting, or does not lead")

    def picture(self) -> Picture | None:
        """None unless this controller leads, and has read the whole pool."""
        return self._term.pool if self._term and self._term.serving.is_set() else None

    async def _lead(self, tenure: Tenure) -> None:
        lead = Lead(self._election_api, f"{self._leases}/{self._lease_name}", tenure, self._clock)
        self._term = self._new_term(self._api.guarded_by(lead.require), lead.stands)
        async with background(self._term.run()):
            await self._tenure_changed.wait()
            self._term = None
        log.info("no longer leading")

    def _note_tenure(self, tenure: Tenure | None) -> None:
        if tenure != self._tenure:
            self._tenure = tenure
            self._tenure_changed.set()
