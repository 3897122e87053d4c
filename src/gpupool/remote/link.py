"""What each end of a tunnel is told of the other."""

import msgspec

from gpupool.model.grant import Grant
from gpupool.model.stored import Stored
from gpupool.remote import engine
from gpupool.remote.names import CLIENT_HOST, FIRST_CLIENT_PORT, SERVERS_ANNOTATION


class Peer(msgspec.Struct, frozen=True, kw_only=True):
    node: str
    uid: str  # of its pod
    address: str = ""  # an IP address; a server needs none of its tenant
    certificate: str  # PEM


class Link(Stored, frozen=True, kw_only=True):
    """The `gpupool.io/link` annotation: a server's tenant, or those of a tenant's servers that are known."""

    peers: tuple[Peer, ...] = ()

    def on(self, node: str) -> Peer | None:
        return next((peer for peer in self.peers if peer.node == node), None)


def client_endpoints(grant: Grant, first_port: int = FIRST_CLIENT_PORT) -> list[tuple[str, int]]:
    """Where the tenant's sidecar listens for each leg."""
    return [(CLIENT_HOST, first_port + position) for position in range(len(grant.legs))]


def binding_annotations(grant: Grant) -> dict[str, str]:
    """What the Binding writes beside the Grant."""
    return {SERVERS_ANNOTATION: engine.server_list(client_endpoints(grant))} if grant.legs else {}
