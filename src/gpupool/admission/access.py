"""The ways in which a pod could get around the scheduler or reach cards that it was not granted."""

from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.problems import Code, quoted
from gpupool.model.names import VISIBLE_DEVICES_VARIABLE, WHOLE_CARD_RESOURCE
from gpupool.model.request import Request

_NO_CARDS = ("void", "none")
# gpupool stands in for these, so replacing them is no news.
_PEER_SCHEDULERS = (
    "default-scheduler",
    "hami-scheduler",
    "kai-scheduler",
    "orion-scheduler",
    "runai-scheduler",
    "volcano",
)


def check_access(pod: PodView, request: Request | None, scheduler_name: str) -> None:
    gpu_containers = {each.container for each in request.containers} if request else set()
    for container in pod.containers:
        _check_visible_devices(pod, container, container.name in gpu_containers)
    if request is None:
        return
    has_share = not all(each.whole for each in request.containers)
    _check_node_name(pod, has_share)
    for container in pod.containers:
        if container.privileged:
            _report_privileged(pod, container, has_share)
    named = pod.spec.get("schedulerName")
    if named and named not in (scheduler_name, *_PEER_SCHEDULERS):
        pod.problems.warning(
            Code.ADJUSTED,
            ("spec", "schedulerName"),
            f"{quoted(named)} is replaced by {scheduler_name}, which alone grants cards. Remove the field.",
        )


def _check_visible_devices(pod: PodView, container: ContainerView, asks_for_gpu: bool) -> None:
    name = VISIBLE_DEVICES_VARIABLE
    value = container.references.get(name) or container.variable(name)
    if asks_for_gpu and value:
        pod.problems.warning(
            Code.ADJUSTED,
            value.path,
            f"{name} is dropped, as it would override the granted cards. Remove it.",
        )
    elif value and value.text not in _NO_CARDS:
        pod.problems.warning(
            Code.UNMETERED_ACCESS,
            value.path,
            f"this container asks for no GPU, yet under NVIDIA's runtime {name} gives it cards that others "
            f"hold. Remove the variable, and ask for {WHOLE_CARD_RESOURCE} or a share.",
        )
    if asks_for_gpu and container.raw.get("envFrom"):
        pod.problems.notice(
            Code.UNREADABLE_VARIABLE,
            (*container.path, "envFrom"),
            f"cannot be read at admission. Keep {name} out of it: it would override the granted cards.",
        )


def _check_node_name(pod: PodView, has_share: bool) -> None:
    node_name, path = pod.spec.get("nodeName"), ("spec", "nodeName")
    if node_name and has_share:
        pod.problems.error(
            Code.NODE_NAME_ON_SHARE,
            path,
            "skips the scheduler, which picks the card for a share. "
            f"Use nodeSelector: {{kubernetes.io/hostname: {quoted(node_name)}}}.",
        )
    elif node_name:
        pod.problems.notice(
            Code.ADJUSTED, path, f"{quoted(node_name)} becomes node affinity, so that node's taints apply."
        )


def _report_privileged(pod: PodView, container: ContainerView, has_share: bool) -> None:
    path = (*container.path, "securityContext", "privileged")
    if has_share:
        pod.problems.error(
            Code.PRIVILEGED_SHARE,
            path,
            "a privileged container opens every card, so this pod's share cannot be held. "
            f"Remove it, or ask for whole cards with {WHOLE_CARD_RESOURCE} alone.",
        )
    else:
        pod.problems.warning(
            Code.UNMETERED_ACCESS,
            path,
            "a privileged container opens every card of its node, granted or not. Remove it if you can.",
        )
