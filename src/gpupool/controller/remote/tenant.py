"""Looks after one pod that has remote cards."""

from collections import Counter

from msgspec import convert

from gpupool.admission import AdmissionSettings
from gpupool.controller import metrics
from gpupool.controller.placing.pool import Pool
from gpupool.controller.remote.server_pods import link_of, link_to_servers, link_to_tenant, server_for
from gpupool.dialects.pod_view import Json, dig
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.constraints import Toleration
from gpupool.kube.events import EventRecorder
from gpupool.kube.objects import Metadata
from gpupool.kube.pod_calls import delete, evict, read_whole
from gpupool.kube.pods import Pod
from gpupool.model import stored
from gpupool.model.enforcement import LinkState
from gpupool.model.grant import Grant
from gpupool.model.names import LINK_ANNOTATION, TUNNEL_CONTAINER
from gpupool.remote.link import Link
from gpupool.remote.names import READINESS_PERIOD_S
from gpupool.remote.networks import address_of, network_of
from gpupool.remote.server_pod import server_name

# Server pods of one leg that may fail in a row before the tenant is sent elsewhere.
MAX_FAILURES = 3
# A refusal by the API server, such as a ResourceQuota's, is unlikely to pass sooner.
REFUSED_PAUSE_S = 10
# As long as Kubernetes by default leaves a pod on such a node.
NOT_READY_S = 300
_NOT_READY = tuple(Toleration(f"node.kubernetes.io/{key}", "Exists") for key in ("not-ready", "unreachable"))


class RemoteTenant:
    def __init__(
        self,
        api: ApiClient,
        pool: Pool,
        events: EventRecorder,
        settings: AdmissionSettings,
        pod: Pod,
        grant: Grant,
    ) -> None:
        self._api, self._pool, self._events, self._settings = api, pool, events, settings
        self.pod, self._legs = pod, grant.legs
        self._nodes = " and ".join(leg.node for leg in grant.legs)
        self._told: set[tuple[str, str]] = set()
        self._failures: Counter[str] = Counter()
        self._not_ready_since: dict[str, float] = {}
        self._refused_until, self._ended = 0.0, False
        # A lost node may have taken the last leader with it. A pod that has only just started looks the same
        # until it has been probed.
        found_cut = pod.link_state is LinkState.UNREACHABLE
        self._cut_unless_up_by = pool.clock() + READINESS_PERIOD_S if found_cut else None

    def pod_changed(self, pod: Pod) -> None:
        before, now, self.pod = self.pod.link_state, pod.link_state, pod
        if before is now or pod.is_winding_up:
            return
        if now is LinkState.CONNECTED:
            self._cut_unless_up_by = None
            self._told.clear()
            self._failures.clear()
            self._tell("RemoteCardsConnected", f"it reaches its cards on {self._nodes}", warning=False)
        elif before is LinkState.CONNECTED:
            self._tell_of_lost_link()

    async def look_back(self) -> None:
        """A program that loses its cards may end before any probe has failed. Its tunnel leaves word."""
        for status in dig(await self._read(self.pod), "status", "initContainerStatuses") or ():
            if status["name"] == TUNNEL_CONTAINER and dig(status, "state", "terminated", "message"):
                self._tell_of_lost_link()

    async def look(self) -> bool:
        """Returns False if it must look again though no pod changes."""
        tenant = None if self._ended or self.pod.metadata.deletion_timestamp else await self._read(self.pod)
        if tenant is None:
            return True
        if self._cut_unless_up_by is not None and self._pool.clock() >= self._cut_unless_up_by:
            self._cut_unless_up_by = None
            if not self.pod.is_winding_up:
                self._tell_of_lost_link()
        servers = [await self._server(tenant, leg) for leg in self._legs if not self._ended]
        present = [each for each in servers if each]
        for server in present:
            await self._write_link(server, link_to_tenant(tenant))
        await self._write_link(tenant, link_to_servers(tenant, present, self._settings))
        return len(present) == len(servers) and self._cut_unless_up_by is None

    async def _server(self, tenant: Json, leg: Grant) -> Json | None:
        """None while the leg has none that could serve."""
        own = self.pod.metadata
        named = Pod(Metadata(server_name(own.name, own.uid, leg.node), own.namespace))
        found = await read_whole(self._api, named)
        server = convert(found, Pod) if found else None
        if server and not _serves(server, own.uid):
            self._tell("RemoteServerFailed", f"another pod has its server's name. Delete {server.full_name}.")
        elif found and server and not (server.finished or server.metadata.deletion_timestamp):
            self._tell_of_trouble(tenant, found, server)
            return found
        elif self._waits_for_ready(leg.node):
            self._tell("RemoteServerWaiting", f"its server pod waits for {leg.node}: the node is not ready")
        elif loss := self._loss(leg):
            await self._end(f"its cards on {leg.node} are lost to it: {loss}")
        elif server is None:
            await self._create(tenant, leg)
        elif not server.metadata.deletion_timestamp:
            await delete(self._api, server)
            self._failures[leg.node] += 1
            cause = dig(found, "status", "message") or dig(found, "status", "reason") or "no reason given"
            self._tell("RemoteServerFailed", f"its server pod on {leg.node} has failed: {cause}")
        return None

    def _waits_for_ready(self, node: str) -> bool:
        """Healthy nodes are marked so after the API server restarts. A pod yet to start loses only time."""
        welcoming, own = self._pool.reach.welcoming, self.pod.spec.tolerations
        if self.pod.status.phase != "Pending" or node not in welcoming((*own, *_NOT_READY)) - welcoming(own):
            self._not_ready_since.pop(node, None)
            return False
        now = self._pool.clock()
        return now < self._not_ready_since.setdefault(node, now) + NOT_READY_S

    def _loss(self, leg: Grant) -> str | None:
        """Why no new server may take the place of one that has gone."""
        pool, tolerations = self._pool, self.pod.spec.tolerations
        if not self._settings.remote.enabled:
            return "remote cards have been turned off"
        if leg.node not in pool.reach.welcoming(tolerations):
            return "that node is cordoned, tainted or gone"
        if pool.is_cordoned(leg):
            return "they are cordoned"
        if self._failures[leg.node] >= MAX_FAILURES:
            return f"{MAX_FAILURES} server pods have failed there"
        return None

    async def _create(self, tenant: Json, leg: Grant) -> None:
        pool = self._pool
        # The kubelet fails for good a GPU pod that arrives while there is no agent.
        if reason := pool.closed_reason(leg.node):
            return self._tell("RemoteServerWaiting", f"its server pod waits for {leg.node}: {reason}")
        if pool.clock() < self._refused_until:
            return None
        path = f"/api/v1/namespaces/{self.pod.metadata.namespace}/pods"
        try:
            await self._api.create(path, server_for(tenant, leg, self._settings))
        except ApiError as error:
            if error.changed_nothing and not error.conflict:
                self._refused_until = pool.clock() + REFUSED_PAUSE_S
                self._tell("RemoteServerFailed", f"its server pod on {leg.node} was refused: {error}")
            elif not error.conflict:
                raise
        return None

    async def _end(self, cause: str) -> None:
        """So that its owner makes another. A budget cannot keep it working, so it does not keep it."""
        try:
            await evict(self._api, self.pod)
        except ApiError as error:
            if not error.changed_nothing:
                raise
            deadline = {"metadata": {"uid": self.pod.metadata.uid}, "spec": {"activeDeadlineSeconds": 1}}
            await self._api.patch(self.pod.path, deadline)
        self._ended = True
        metrics.EVICTIONS.labels("RemoteCardsLost").inc()
        self._tell("RemoteCardsLost", f"ended, because {cause}.")

    async def _read(self, pod: Pod) -> Json | None:
        found = await read_whole(self._api, pod)
        return found if dig(found, "metadata", "uid") == pod.metadata.uid else None

    async def _write_link(self, pod: Json, link: Link | None) -> None:
        if link is not None and link != link_of(pod):
            known = convert(pod, Pod)
            metadata = {"uid": known.metadata.uid, "annotations": {LINK_ANNOTATION: stored.encode(link)}}
            await self._api.patch(known.path, {"metadata": metadata})

    def _tell_of_lost_link(self) -> None:
        effect = "CUDA calls fail, and a program that was using them must start again once they are back."
        self._tell("RemoteCardsUnreachable", f"it no longer reaches all its cards on {self._nodes}. {effect}")

    def _tell_of_trouble(self, tenant: Json, found: Json, server: Pod) -> None:
        subject = f"its server pod {server.metadata.name} on {server.spec.node_name}"
        network = network_of(tenant, self._settings.remote)
        if failure := server.start_failure:
            self._tell("RemoteServerFailed", f"{subject} does not start: {failure}")
        elif server.status.phase == "Running" and not address_of(found, network):
            step = "Check that Multus is installed, and that the network assigns addresses"
            self._tell("RemoteServerFailed", f"{subject} has no address on the network {network}. {step}.")

    def _tell(self, reason: str, message: str, *, warning: bool = True) -> None:
        """Once, until the link is up again."""
        if (reason, message) not in self._told:
            self._told.add((reason, message))
            self._events.record("Pod", self.pod.metadata, reason, message, warning=warning)


def _serves(server: Pod, tenant_uid: str) -> bool:
    grant = server.readable_grant()
    return bool(grant and grant.serves and grant.serves.uid == tenant_uid)
