"""What will keep a pod that asks to be elastic from making way for others."""

from collections.abc import Sequence

from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.problems import Code
from gpupool.dialects.values import Value
from gpupool.model.quantity import parse_quantity
from gpupool.model.request import ContainerRequest
from gpupool.model.sizes import MIB, format_mib

# The agent parks only with this much to spare under the limit.
_HEADROOM_MIB = 128
_UNPARKED = "makes way only once its programs end, or by eviction for a reserved share"


def check_pod(pod: PodView, requests: Sequence[ContainerRequest], source: Value) -> None:
    """`source` is what made the pod elastic."""
    views = {container.name: container for container in pod.containers}
    for request in requests:
        if request.whole:
            pod.problems.warning(
                Code.NO_EFFECT,
                source.path,
                f"applies to shares, so the whole cards of container {request.container} stay reserved. "
                "Ask for a share there if they should be lent out.",
            )
        elif request.gpus > 1:
            pod.problems.notice(
                Code.CANNOT_PARK,
                source.path,
                f"container {request.container} has a share of {request.gpus} cards, which is never parked. "
                f"It {_UNPARKED}.",
            )
        else:
            _check_memory_limit(pod, views[request.container], request)


def _check_memory_limit(pod: PodView, container: ContainerView, request: ContainerRequest) -> None:
    """A share given as a percentage has no size until it has a card."""
    limit = container.limit("memory")
    limit_bytes = parse_quantity(limit.raw) if limit else None
    if not (limit and limit_bytes and request.memory_mib):
        return
    if limit_bytes > (request.memory_mib + _HEADROOM_MIB) * MIB:
        return
    share = format_mib(request.memory_mib)
    pod.problems.warning(
        Code.CANNOT_PARK,
        limit.path,
        f"{limit} is too little to park a full share of {share}, which moves into this container's memory. "
        f"Unparked, it {_UNPARKED}. If the pool parks idle shares, raise the limit to {share} and "
        f"{_HEADROOM_MIB} MiB more than the program needs.",
    )
