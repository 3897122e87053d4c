"""The objects that the controller writes for remote cards: server pods, and each side's Link."""

from msgspec import convert
from msgspec.structs import replace

from gpupool.admission import AdmissionSettings
from gpupool.dialects.pod_view import Json, dig
from gpupool.model import names, stored
from gpupool.model.grant import Grant, ServedPod
from gpupool.model.migration import Migration
from gpupool.model.request import ContainerRequest, Request
from gpupool.overview.pods import OwnedPod
from gpupool.remote.containers import certificate_of
from gpupool.remote.link import Link, Peer
from gpupool.remote.networks import address_of, network_of
from gpupool.remote.server_pod import server_pod


def server_for(tenant: Json, leg: Grant, settings: AdmissionSettings) -> Json:
    """Already admitted and bound: its room has been booked since its tenant's Binding."""
    pod, known = server_pod(tenant, leg, settings.remote), convert(tenant, OwnedPod)
    own, owner, granted = known.metadata, known.owner, leg.containers[0]
    served = ServedPod(
        name=own.name, uid=own.uid, node=known.spec.node_name, workload=(owner.kind, owner.name)
    )
    asked = ContainerRequest(
        container=granted.container,
        gpus=len(granted.cards),
        memory_mib=granted.cards[0].memory_mib,
        compute_percent=granted.cards[0].compute_percent,
    )
    request = Request(containers=(asked,), elastic=granted.elastic)
    pod["metadata"]["annotations"] |= {
        names.REQUEST_ANNOTATION: stored.encode(request),
        names.GRANT_ANNOTATION: stored.encode(replace(leg, serves=served)),
    }
    if link := link_to_tenant(tenant):
        pod["metadata"]["annotations"][names.LINK_ANNOTATION] = stored.encode(link)
    if settings.migration is Migration.TAKEOVER:
        # No node advertises nvidia.com/gpu for gpupool yet, and this pod skips the webhook that knows it.
        for amounts in pod["spec"]["containers"][0]["resources"].values():
            if count := amounts.pop(names.WHOLE_CARD_RESOURCE, None):
                amounts[names.SHARE_RESOURCE] = count
    pod["spec"]["schedulerName"] = settings.scheduler_name
    if settings.runtime_class_name:
        pod["spec"]["runtimeClassName"] = settings.runtime_class_name
    return pod


def link_to_tenant(tenant: Json) -> Link | None:
    peer = _peer(tenant, "")
    return Link(peers=(peer,)) if peer else None


def link_to_servers(tenant: Json, servers: list[Json], settings: AdmissionSettings) -> Link:
    """A server that is between two starts keeps its entry."""
    network, peers = network_of(tenant, settings.remote), {each.node: each for each in link_of(tenant).peers}
    for server in servers:
        if (address := address_of(server, network)) and (peer := _peer(server, address)):
            peers[peer.node] = peer
    return Link(peers=tuple(peers[node] for node in sorted(peers)))


def link_of(pod: Json) -> Link:
    try:
        return stored.decode(dig(pod, "metadata", "annotations", names.LINK_ANNOTATION) or "{}", Link)
    except stored.UnreadableError:
        return Link()


def _peer(pod: Json, address: str) -> Peer | None:
    if certificate := certificate_of(pod):
        node, uid = pod["spec"]["nodeName"], pod["metadata"]["uid"]
        return Peer(node=node, uid=uid, address=address, certificate=certificate)
    return None
