"""What holds for the whole pod: which cards, which policy, and whether elastic or remote."""

from collections.abc import Callable, Sequence

from gpupool.dialects import elastic, hami, native, orionx, volcano
from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.problems import Code
from gpupool.dialects.values import Value
from gpupool.model.request import CardFilter, ContainerRequest, Request


def with_pod_options(containers: Sequence[ContainerRequest], pod: PodView) -> Request:
    hami.check_mode(pod, hami.MODE)
    hami.check_mode(pod, volcano.MODE)
    policy = native.policy(pod)
    lent = _share_flag(pod, containers, native.ELASTIC, orionx.elastic)
    if lent:
        elastic.check_pod(pod, containers, lent)
    remote = _share_flag(pod, containers, native.REMOTE, orionx.remote)
    return Request(
        containers=tuple(containers),
        cards=_card_filter(pod),
        node_policy=policy or hami.policy(pod, hami.NODE_POLICY),
        card_policy=policy or hami.policy(pod, hami.CARD_POLICY),
        elastic=lent is not None,
        remote=remote is not None,
    )


def _card_filter(pod: PodView) -> CardFilter:
    def words(key: str) -> tuple[str, ...]:
        value = pod.annotation(key)
        return value.words() if value else ()

    numa_bind = pod.annotation(hami.NUMA_BIND)
    return CardFilter(
        models=words(native.MODELS),
        model_substrings=words(hami.USE_MODELS),
        excluded_model_substrings=words(hami.AVOID_MODELS),
        uuids=words(hami.USE_UUIDS),
        excluded_uuids=words(hami.AVOID_UUIDS),
        same_numa_node=numa_bind is not None and numa_bind.flag(),
    )


def _share_flag(
    pod: PodView,
    containers: Sequence[ContainerRequest],
    annotation: str,
    orion_variable: Callable[[ContainerView, PodView], Value | None],
) -> Value | None:
    """What turns the option on: the annotation, or else OrionX's variable on every share of the pod."""
    dialects = {request.container: request.dialect for request in containers if not request.whole}
    source = pod.annotation(annotation)
    if source is None:
        asking = [
            value
            for container in pod.containers
            if dialects.get(container.name) == orionx.NAME and (value := orion_variable(container, pod))
        ]
        if not asking:
            return None
        source = asking[0]
        if len(asking) < len(dialects):
            pod.problems.warning(
                Code.NO_EFFECT, source.path, f"{source.key} holds for a whole pod. Set it on every share."
            )
            return None
    elif not source.flag():
        return None
    if not dialects:
        pod.problems.warning(
            Code.NO_EFFECT, source.path, "applies to shares, and this pod asks for whole cards. Remove it."
        )
        return None
    return source
