"""Each controller renews a Lease of its own, and deletes the pod of a peer that has stopped doing so.

The scheduler's Lease shows only that kube-scheduler lives. Beside a dead or frozen controller it would keep
that Lease and place nothing, and a pod on a cut-off node stays behind the webhook's Service for most of a
minute. Deleting the pod ends both. Nothing that is booked depends on this judgement being right.
"""

import asyncio
import logging
from datetime import UTC, datetime

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.events import EventRecorder
from gpupool.kube.leases import Lease, leases_path
from gpupool.kube.objects import Metadata, selector_of
from gpupool.kube.pods import ContainerState, ContainerStatus, Pod, PodStatus
from gpupool.kube.timestamps import format_micro_time
from gpupool.kube.watch import list_all
from gpupool.model.budget import Health
from gpupool.model.names import COMPONENT_LABEL, NAME_LABELS

log = logging.getLogger(__name__)
LABELS = NAME_LABELS | {COMPONENT_LABEL: "controller"}
SELECTOR = selector_of(LABELS)
ROUND_S = 2
# A round that fails takes one off, so that the API server's trouble is held against nobody.
SILENT_ROUNDS = 4
ROUND_LIMIT_S = 3


def pod_of_holder(holder: str | None) -> str:
    """kube-scheduler calls itself <hostname>_<random>."""
    return (holder or "").rpartition("_")[0]


class _ContainerStatus(ContainerStatus, frozen=True):
    last_state: ContainerState = ContainerState()


class _Status(PodStatus, frozen=True):
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Peer(Pod, frozen=True):
    status: _Status = _Status()


class Peers:
    def __init__(
        self, api: ApiClient, events: EventRecorder, namespace: str, scheduler_lease: str, own_name: str
    ) -> None:
        # A heartbeat that queued behind a burst of Bindings would get a working leader deleted.
        self._api = api.with_own_queue()
        self._events, self._namespace, self._own_name = events, namespace, own_name
        self._leases, self._scheduler_lease = leases_path(namespace), scheduler_lease
        self._own: Metadata | None = None
        # By pod: its last renewal, if it has made any, and the rounds since.
        self._silences: dict[str, tuple[datetime | None, int]] = {}

    async def run(self) -> None:
        while True:
            await asyncio.gather(self.round(), asyncio.sleep(ROUND_S))

    async def round(self) -> None:
        try:
            async with asyncio.timeout(ROUND_LIMIT_S):
                await self._renew_and_judge()
        except (ApiError, TimeoutError) as error:
            log.warning("looking for the other controllers: %s", str(error) or "timed out")
            self._silences = {name: (at, max(rounds - 1, 0)) for name, (at, rounds) in self._silences.items()}

    async def _renew_and_judge(self) -> None:
        if self._own is None:
            if (pod := await self._pod(self._own_name)) is None:
                return  # it runs in no pod
            self._own = pod.metadata
        await self._renew(self._own)
        (leases, _), leader = await asyncio.gather(
            list_all(self._api, self._leases, Lease, {"labelSelector": SELECTOR}), self._leader()
        )
        renewals = {leader: None} | {each.metadata.name: each.spec.renew_time for each in leases}
        before, self._silences = self._silences, {}
        for name in renewals.keys() - {self._own_name, ""}:
            rounds = before[name][1] + 1 if name in before and before[name][0] == renewals[name] else 0
            self._silences[name] = renewals[name], rounds
            if rounds >= SILENT_ROUNDS:
                await self._delete_if_in_the_way(name, name == leader, has_lease=renewals[name] is not None)

    async def _renew(self, own: Metadata) -> None:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": own.name, "uid": own.uid}
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": own.name, "labels": LABELS, "ownerReferences": [owner]},
            "spec": {
                "holderIdentity": own.name,
                "leaseDurationSeconds": ROUND_S * SILENT_ROUNDS,
                "renewTime": format_micro_time(datetime.now(UTC)),
            },
        }
        await self._api.apply(f"{self._leases}/{own.name}", lease)

    async def _leader(self) -> str:
        query = {"fieldSelector": f"metadata.name={self._scheduler_lease}"}
        leases, _ = await list_all(self._api, self._leases, Lease, query)
        return pod_of_holder(leases[0].spec.holder_identity) if leases else ""

    async def _delete_if_in_the_way(self, name: str, leads: bool, *, has_lease: bool) -> None:
        """A standby that has crashed is out of the Service already, and keeps its logs and its backoff."""
        pod = await self._pod(name)
        if (
            pod is None
            or pod.metadata.deletion_timestamp
            or not LABELS.items() <= pod.metadata.labels.items()
        ):
            return
        ready = pod.health is Health.READY
        # The first release keeps no such Lease, and neither does a controller that has never started.
        if (leads or ready) if has_lease else not ready:
            await self._api.delete(pod.path)
            silence = f"its controller was silent for {ROUND_S * SILENT_ROUNDS} s{_state_of(pod)}"
            message = f"deleted by {self._own_name}, so that it is replaced: {silence}."
            self._events.record("Pod", pod.metadata, "ControllerSilent", message)

    async def _pod(self, name: str) -> _Peer | None:
        try:
            return await self._api.get(Pod(Metadata(name, self._namespace)).path, _Peer)
        except ApiError as error:
            if error.not_found:
                return None
            raise


def _state_of(pod: _Peer) -> str:
    """Its logs go with the pod."""
    for status in pod.status.container_statuses:
        if state := status.last_state.terminated or status.state.terminated or status.state.waiting:
            last_line = str(state.get("message", "")).strip().rpartition("\n")[2]
            return f" (container {status.name}: {state.get('reason')}. {last_line}".rstrip(". ") + ")"
    return ""
