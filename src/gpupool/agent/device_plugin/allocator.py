"""Answers the kubelet's questions about a container from its pod's Grant."""

import asyncio
import logging
import time
from collections.abc import Sequence

from gpupool.agent.containers.kubelet import Kubelet
from gpupool.agent.containers.shims import Shims
from gpupool.agent.containers.tenants import Tenant, TenantStore
from gpupool.agent.device_plugin.identify import Candidate, candidates
from gpupool.agent.devices.delivery import DriverDelivery, Edits
from gpupool.agent.enforcer import Enforcer
from gpupool.agent.hardware.machine import Machine
from gpupool.dialects import DialectSettings, application_variables
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.pod_calls import read_again
from gpupool.model import stored
from gpupool.model.names import REQUEST_ANNOTATION, SHARE_RESOURCE, VISIBLE_DEVICES_VARIABLE
from gpupool.model.request import Request
from gpupool.shim import prepare_tenant

log = logging.getLogger(__name__)
# A refusal fails the pod for good, so the kubelet's picture gets time to settle.
IDENTIFY_S = 15
IDENTIFY_RETRY_S = 0.2
STATUS_LAG_S = 3


class Allocator:
    def __init__(
        self,
        api: ApiClient,
        kubelet: Kubelet,
        machine: Machine,
        tenants: TenantStore,
        enforcer: Enforcer,
        shims: Shims,
        delivery: DriverDelivery,
        dialects: DialectSettings,
    ) -> None:
        self._api, self._kubelet, self._machine, self._tenants = api, kubelet, machine, tenants
        self._enforcer, self._shims, self._dialects = enforcer, shims, dialects
        self.delivery = delivery
        self._served_lately: set[tuple[str, str]] = set()
        # Containers whose cards are elsewhere are no tenants of this node, so only this remembers them.
        self._served_nothing: set[tuple[str, str]] = set()
        self._refused: set[str] = set()

    def kubelet_connected(self) -> None:
        self._served_lately.clear()

    async def preferred(
        self, resource: str, count: int, available: Sequence[str], required: Sequence[str]
    ) -> list[str]:
        """Steers the kubelet to the granted cards, so that its count of healthy free ones is ours, and tools
        which read its books see the truth."""
        try:
            candidate = await self._identify(resource, count)
            grant = candidate.pod.grant()
        except GpupoolError:
            grant = None  # Allocate gives the reason
        container = grant.of(candidate.container) if grant else None
        granted = [share.uuid for share in container.cards if share.uuid in available] if container else []
        return list(dict.fromkeys([*required, *granted, *available]))[:count]

    async def allocate(self, resource: str, device_ids: Sequence[str]) -> Edits:
        candidate = await self._identify(resource, len(device_ids))
        try:
            edits = self._serve(candidate, resource, device_ids)
        except (GpupoolError, OSError) as error:
            self._refused.add(candidate.pod.metadata.uid)
            raise GpupoolError(f"gpupool cannot serve {candidate}: {error}") from error
        log.info("serving %s", candidate)
        return edits

    def _serve(self, candidate: Candidate, resource: str, device_ids: Sequence[str]) -> Edits:
        pod, grant = candidate.pod, candidate.pod.grant()
        if grant and grant.legs:
            key = pod.metadata.uid, candidate.container
            self._served_nothing.add(key)
            self._served_lately.add(key)
            return Edits(variables={VISIBLE_DEVICES_VARIABLE: "void"})
        container = grant.of(candidate.container) if grant else None
        if grant is None or container is None or not (container.whole or resource == SHARE_RESOURCE):
            raise GpupoolError("NoGrant: gpupool's scheduler did not place this pod. Create it again.")
        if absent := [share.uuid for share in container.cards if share.uuid not in self._machine.facts]:
            raise GpupoolError(
                f"CardMissing: this node no longer has {', '.join(absent)}. Create the pod again."
            )
        if any(
            self._machine.facts[share.uuid].card_uuid in self._machine.in_flux for share in container.cards
        ):
            raise GpupoolError("CardMissing: its card is being reshaped. Create the pod again.")
        request = stored.decode(pod.metadata.annotations.get(REQUEST_ANNOTATION, ""), Request)
        cards = {uuid: self._machine.card(uuid) for uuid in self._machine.facts}
        edits = self.delivery.edits([self._machine.facts[share.uuid] for share in container.cards])
        edits.variables |= application_variables(request, grant, container.container, cards, self._dialects)
        shim_dir, shim_name = self._shims.choose((pod.metadata.uid, container.container))
        tenant = Tenant(
            uid=pod.metadata.uid,
            namespace=pod.metadata.namespace,
            pod=pod.metadata.name,
            grant=container,
            device_ids=tuple(sorted(device_ids)),
            started_with=container.cards[0] if container.elastic else None,
            shim="" if container.whole else shim_name,
        )
        self._tenants.add(tenant)
        self._served_lately.add(tenant.key)
        if not container.whole:
            limits = self._enforcer.first_limits(tenant, self.delivery)
            edits.mounts += prepare_tenant(self._tenants.folder(tenant), shim_dir, limits)
        return edits

    async def _identify(self, resource: str, count: int) -> Candidate:
        started = time.monotonic()
        while True:
            try:
                found = await self._candidates(resource, count)
                if len(found) > 1:
                    found = await self._not_rejected(found, time.monotonic() - started > STATUS_LAG_S)
                if len(found) == 1:
                    return found[0]
                cause = f"it could be {' or '.join(map(str, found))}" if found else "no pod is waiting for it"
            except ApiError as error:
                cause = str(error)
            if time.monotonic() - started > IDENTIFY_S:
                raise GpupoolError(
                    f"UnknownPod: gpupool cannot tell whose request this is: {cause}. Create it again."
                )
            await asyncio.sleep(IDENTIFY_RETRY_S)

    async def _not_rejected(self, found: list[Candidate], drop_deleted: bool) -> list[Candidate]:
        """Before 1.34 the kubelet lists a pod that it has rejected as active, and cannot correct that while
        it waits for us. It does tell the API server."""
        remaining = []
        for candidate in found:
            current = await read_again(self._api, candidate.pod)
            # A start time is the first sign that the kubelet is done with a pod; the phase can lag.
            if current and (current.finished or current.status.start_time != candidate.pod.status.start_time):
                self._refused.add(candidate.pod.metadata.uid)
            elif current or not drop_deleted:
                remaining.append(candidate)
        return remaining

    async def _candidates(self, resource: str, count: int) -> list[Candidate]:
        view = await self._kubelet.view()
        uids = {pod.metadata.uid for pod in view.pods}
        self._refused &= uids
        self._served_lately = {key for key in self._served_lately if key[0] in uids}
        self._served_nothing = {key for key in self._served_nothing if key[0] in uids}
        served_ever = self._served_nothing | {tenant.key for tenant in self._tenants}
        view.pods[:] = [pod for pod in view.pods if pod.metadata.uid not in self._refused]
        return candidates(view, resource, count, served_ever=served_ever, served_lately=self._served_lately)
