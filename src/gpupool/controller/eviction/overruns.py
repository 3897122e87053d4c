"""Evicts the pods that an agent reports: over their Grant, or elastic and in a reserved pod's way.

It is done here so that agents need no such right.
"""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from gpupool.controller import metrics
from gpupool.controller.eviction.evictions import Evictions, metadata_of
from gpupool.controller.placing.pool import Pool
from gpupool.kube.client import ApiError
from gpupool.kube.events import EventRecorder
from gpupool.kube.gpu_nodes import GpuNode
from gpupool.model.enforcement import TenantState
from gpupool.scheduling.claim import Stage, Tenancy
from gpupool.service import wait_at_most

# How often an eviction that a disruption budget refused is tried again.
RETRY_S = 2


class _Cause(NamedTuple):
    kind: str
    text: str
    step: str


class OverrunEvictor:
    def __init__(
        self, evictions: Evictions, events: EventRecorder, pool: Pool, evict_over_grant: bool
    ) -> None:
        self._evictions, self._events = evictions, events
        self._books, self._departures, self._servers = pool.books, pool.departures, pool.servers
        self._evict_over_grant = evict_over_grant
        self._reported: dict[str, list[TenantState]] = {}
        self._report_came = asyncio.Event()
        self._blocked: set[str] = set()

    def cards_changed(self, node: GpuNode) -> None:
        self._reported.pop(node.metadata.name, None)
        if reported := [each for each in node.status.tenants if each.overrun or each.must_leave]:
            self._reported[node.metadata.name] = reported
            self._report_came.set()

    async def run(self) -> None:
        while True:
            await wait_at_most(self._report_came, RETRY_S)
            self._report_came.clear()
            await self.evict_all()

    async def evict_all(self) -> None:
        causes = self._causes()
        self._blocked &= causes.keys()
        for tenancy, cause in causes.values():
            await self._evict(tenancy, cause)

    def _causes(self) -> Mapping[str, tuple[Tenancy, _Cause]]:
        causes: dict[str, tuple[Tenancy, _Cause]] = {}
        for node, states in self._reported.items():
            for state in states:
                uid = self._servers.tenant_of(state.pod_uid)
                # An agent speaks only for its own node.
                part = next((each for each in self._books.on_node(node) if each.claim.uid == uid), None)
                if part and part.grant and part.grant.containers and (cause := self._cause(part, state)):
                    tenancy = self._books.tenancies[uid]
                    gang = self._books.gang_of(tenancy.claim)
                    with_gang = cause._replace(text=f"in {tenancy.claim.name} of its gang, {cause.text}")
                    causes |= {
                        each.claim.uid: (each, with_gang)
                        for each in (self._books.in_gang(gang) if gang else ())
                    }
                    causes[uid] = tenancy, cause
        return {uid: each for uid, each in causes.items() if each[0].stage is Stage.BOUND}

    def _cause(self, tenancy: Tenancy, state: TenantState) -> _Cause | None:
        granted = tenancy.grant.of(state.container) if tenancy.grant else None
        if state.must_leave and granted and granted.elastic:
            step = "Ask for a reserved share if it must not be evicted"
            return _Cause("Elastic", f"container {state.container} must make way: {state.must_leave}", step)
        if state.overrun and self._evict_over_grant:
            return _Cause("OverGrant", f"container {state.container} {state.overrun}", "Ask for more memory")
        return None

    async def _evict(self, tenancy: Tenancy, cause: _Cause) -> None:
        claim, text = tenancy.claim, cause.text.removesuffix(".")
        subject = metadata_of(claim)
        try:
            await self._evictions.request(claim)
        except ApiError as error:
            if not error.not_found and claim.uid not in self._blocked:
                self._blocked.add(claim.uid)
                self._events.record("Pod", subject, f"{cause.kind}NotEvicted", f"{text}. {error}")
        else:
            if claim.uid in self._books.tenancies:
                self._departures.expect(claim.uid)
            metrics.EVICTIONS.labels(f"{cause.kind}Evicted").inc()
            self._events.record("Pod", subject, f"{cause.kind}Evicted", f"{text}. {cause.step}.")
