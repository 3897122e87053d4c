"""Pods, cut down to what the overview shows. A live view holds tens of thousands of these."""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from gpupool.kube.objects import NO_ENTRIES, Metadata
from gpupool.kube.pods import Pod, PodSpec
from gpupool.model import stored
from gpupool.model.grant import ContainerGrant, Grant, ServedPod
from gpupool.model.names import REQUEST_ANNOTATION
from gpupool.model.request import ContainerRequest, Request, Role
from gpupool.overview.report import Owner, PendingPod, RemoteUse

# kube-scheduler writes "0/3 nodes are available: 3 InsufficientMemory: asks ...".
REFUSAL_CODE = re.compile(r"(?:^|[:,] (?:\d+ )?)((?:[A-Z][a-z]+){2,}): ")


class OwnedPod(Pod, frozen=True, gc=False):
    def identity(self) -> "OwnedPod":
        """All that a watch must keep, to say which pod has gone."""
        own = self.metadata
        names = Metadata(
            own.name, sys.intern(own.namespace), own.uid, annotations=NO_ENTRIES, labels=NO_ENTRIES
        )
        return OwnedPod(names, _spec_on(self.spec.node_name))

    @property
    def served(self) -> ServedPod | None:
        """Of a server pod: its tenant, under whose name it is shown."""
        reference = self.metadata.controller
        grant = self.readable_grant() if reference and reference.kind == "Pod" else None
        return grant.serves if grant else None

    @property
    def subject(self) -> Metadata:
        served = self.served
        return Metadata(served.name, self.metadata.namespace, served.uid) if served else self.metadata

    @property
    def owner(self) -> Owner:
        if served := self.served:
            return Owner(*served.workload)
        reference = self.metadata.controller
        if reference is None:
            return Owner("Pod", self.metadata.name)
        # A Deployment names its ReplicaSets so, which spares reading them.
        suffix = f"-{self.metadata.labels.get('pod-template-hash', '')}"
        if reference.kind == "ReplicaSet" and suffix != "-" and reference.name.endswith(suffix):
            return Owner("Deployment", sys.intern(reference.name.removesuffix(suffix)))
        return Owner(sys.intern(reference.kind), sys.intern(reference.name))


@lru_cache(maxsize=8192)
def _spec_on(node: str) -> PodSpec:
    return PodSpec(node_name=node)


class BoundPod(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    uid: str
    namespace: str
    name: str
    node: str
    owner: Owner
    granted: tuple[ContainerGrant, ...]
    # Those of `granted` that hold their cards now.
    current: tuple[ContainerGrant, ...]
    problem: str | None
    # Set for a leg of a pod with remote cards, and for a server pod, which stands for that leg.
    remote: RemoteUse | None = None
    tenant_uid: str | None = None


def on_each_node(pod: OwnedPod) -> list[BoundPod]:
    """A bound pod, once for each node on which it has cards."""
    own = bound_pod(pod)
    if own.granted or not (grant := pod.readable_grant()) or not grant.legs:
        return [own]
    remote = RemoteUse(pod_node=own.node, link=pod.link_state)
    return [
        replace(own, node=leg.node, granted=leg.containers, current=leg.containers, remote=remote)
        for leg in grant.legs
    ]


def with_servers_merged(pods: Iterable[BoundPod]) -> list[BoundPod]:
    """Of one node. A leg takes its server's UID, which is the one that the agent knows."""
    merged = {pod.uid: pod for pod in pods}
    for server in [pod for pod in merged.values() if pod.tenant_uid]:
        if (leg := merged.pop(server.tenant_uid or "", None)) and leg.remote and server.remote:
            merged[server.uid] = replace(server, remote=replace(server.remote, link=leg.remote.link))
    return list(merged.values())


def bound_pod(pod: OwnedPod) -> BoundPod:
    try:
        grant = pod.grant()
        problem = f"{pod.full_name} is on {pod.spec.node_name} with no Grant; its cards count as taken"
    except stored.UnreadableError as error:
        grant, problem = None, f"{pod.full_name}: {error}"
    served = grant.serves if grant else None
    return BoundPod(
        uid=pod.metadata.uid,
        namespace=sys.intern(pod.metadata.namespace),
        name=served.name if served else pod.metadata.name,
        node=sys.intern(pod.spec.node_name),
        owner=pod.owner,
        granted=grant.containers if grant else (),
        current=_current_containers(pod, grant) if grant else (),
        problem=None if grant else problem,
        remote=RemoteUse(pod_node=served.node, server_pod=pod.metadata.name) if served else None,
        tenant_uid=served.uid if served else None,
    )


def pending_pod(pod: OwnedPod) -> PendingPod:
    reason = next((c.message for c in pod.status.conditions if c.type == "PodScheduled"), "")
    reason = reason.removesuffix(" no new claims to deallocate")  # kube-scheduler says this of every pod
    reason = reason.replace(" (as on every other node that passed)", "")
    code = REFUSAL_CODE.search(reason)
    return PendingPod(
        namespace=pod.metadata.namespace,
        pod=pod.metadata.name,
        reason=sys.intern(reason) or "not yet tried",
        code=code[1] if code else None,
        owner=pod.owner,
        created=pod.metadata.creation_timestamp,
        asks=_asks(pod),
    )


def _asks(pod: Pod) -> tuple[ContainerRequest, ...]:
    with suppress(KeyError, stored.UnreadableError):  # the pod's reason says so
        return stored.decode(pod.metadata.annotations[REQUEST_ANNOTATION], Request).containers
    return ()


def _current_containers(pod: Pod, grant: Grant) -> tuple[ContainerGrant, ...]:
    """An init container and those after it use the same room in turn, so only one side is listed."""
    if all(container.role is not Role.INIT for container in grant.containers):
        return grant.containers
    running = {
        status.name for status in pod.status.init_container_statuses if status.state.running is not None
    }
    staying: list[ContainerGrant] = []
    for container in grant.containers:
        if container.role is not Role.INIT:
            staying.append(container)
        elif container.container in running:
            return (*staying, container)
    return tuple(staying) or grant.containers[-1:]
