"""The limits of each HTTP listener."""

import msgspec

from gpupool.model.sizes import MIB


class Bounds(msgspec.Struct, frozen=True, kw_only=True):
    body_bytes: int
    # These two are for all clients together. Past either, the client that has the most loses a connection.
    connections: int
    buffered_bytes: int
    # The part of a core that one address may use, after `burst_cpu_s` at once. None is no limit.
    cpu_share: float | None
    burst_cpu_s: float = 2
    # What a connection or a request is charged, besides any time that is measured.
    least_cpu_s: float = 0.0003
    # An address's requests that may be past the queue. With one, a busy event loop would starve it.
    at_once: int = 32
    # Handlers that only compute are measured. Those that wait for something leave their place to the next.
    handlers_wait: bool = False
    # For a TLS handshake; from a request's first byte to its last; and for a client that has stopped reading.
    transfer_s: float = 10
    # For its turn. Then it gets 429.
    queue_s: float = 10
    answer_s: float = 120
    # Longer than clients and load balancers keep theirs, or a close could cross a request on its way.
    idle_s: float = 630


# The API server takes objects of up to 3 MiB, and a review carries two. It opens a connection for each
# review under way, and all of them may come from one address.
WEBHOOK = Bounds(body_bytes=8 * MIB, connections=4096, buffered_bytes=256 * MIB, cpu_share=0.75)
# Its one client is in the same pod, opens a connection for each Binding under way, and must never wait.
EXTENDER = Bounds(
    body_bytes=8 * MIB, connections=8192, buffered_bytes=256 * MIB, cpu_share=None, handlers_wait=True
)
PORTAL = Bounds(
    body_bytes=4096,
    connections=512,
    buffered_bytes=32 * MIB,
    cpu_share=0.1,
    least_cpu_s=0.001,
    handlers_wait=True,
)
METRICS = Bounds(body_bytes=0, connections=128, buffered_bytes=32 * MIB, cpu_share=0.1, at_once=1)
