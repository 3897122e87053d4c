"""What the cluster's pods show of remote cards."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from gpupool.doctor.facts import RemoteLeg, RemoteTenant
from gpupool.kube.pods import Pod
from gpupool.model.enforcement import LinkState

# The engine's images may take this long to pull.
LONGEST_START = timedelta(minutes=5)


def remote_tenants(
    pods: Sequence[Pod], live_agents: Collection[str] | None, now: datetime
) -> tuple[RemoteTenant, ...]:
    granted = [(pod, grant) for pod in pods if (grant := pod.readable_grant())]
    servers = {(grant.serves.uid, grant.node): pod for pod, grant in granted if grant.serves}
    tenants = []
    for pod, grant in granted:
        if not grant.legs or pod.metadata.deletion_timestamp:
            continue
        own = [servers.get((pod.metadata.uid, leg.node)) for leg in grant.legs]
        legs = tuple(
            RemoteLeg(leg.node, len(leg.containers[0].cards), _trouble(server, live_agents))
            for leg, server in zip(grant.legs, own, strict=True)
        )
        failing = any(server and server.start_failure for server in own)
        starting = pod.link_state is LinkState.CONNECTING and not failing and not _is_overdue(pod, now)
        reaches = starting or pod.link_state is LinkState.CONNECTED
        tenants.append(RemoteTenant(pod.full_name, grant.node, legs, reaches))
    return tuple(tenants)


def _is_overdue(pod: Pod, now: datetime) -> bool:
    started = pod.status.start_time
    return started is not None and now - datetime.fromisoformat(started) > LONGEST_START


def _trouble(server: Pod | None, live_agents: Collection[str] | None) -> str | None:
    if server is None:
        return "there is no server pod; the pod's events say why"
    if failure := server.start_failure:
        return f"the server pod {server.metadata.name} does not start: {failure}"
    if live_agents is not None and server.spec.node_name not in live_agents:
        return "the agent is silent, so the node may be lost"
    return None if server.status.phase == "Running" else f"the server pod {server.metadata.name} is starting"
