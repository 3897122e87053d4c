"""Decides whether a pod that allows remote cards can have them."""

from msgspec.structs import replace

from gpupool.admission.shape import misshapen
from gpupool.dialects import native, orionx
from gpupool.dialects.pod_view import Json, PodView
from gpupool.dialects.problems import Code
from gpupool.model.request import Request
from gpupool.remote import tenant_pod
from gpupool.remote.containers import containers_of
from gpupool.remote.settings import RemoteSettings


def with_reach(request: Request, pod: Json, view: PodView, settings: RemoteSettings) -> Request:
    """A pod that cannot is placed on local cards, with a warning."""
    if not request.remote:
        return request
    if obstacle := _obstacle(request, pod, settings):
        variables = (orionx.remote(container, view) for container in view.containers)
        source = view.annotation(native.REMOTE) or next(filter(None, variables))
        view.problems.warning(
            Code.NOT_SERVED, source.path, f"this pod gets cards of its own node only: {obstacle}."
        )
        return request
    return replace(request, tunnelled=True)


def _obstacle(request: Request, pod: Json, settings: RemoteSettings) -> str | None:
    if not settings.enabled:
        return "remote cards are off. Set the chart's value remote.enabled to allow them"
    if len(request.containers) > 1:
        return "remote cards serve one container of a pod. Split the pod"
    if problem := misshapen(pod):
        return f"it is malformed ({problem.detail})"
    if not all(each["name"] for each in containers_of(pod)):
        return "a container has no name"
    return tenant_pod.obstacle(pod, request.containers[0].container, settings)
