"""Reads of one pod that go past every cache."""

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.objects import Pod


async def read_again(api: ApiClient, pod: Pod) -> Pod | None:
    """None if the pod is gone, even if another has taken its name."""
    try:
        current = await api.get(pod.path, Pod)
    except ApiError as error:
        if error.not_found:
            return None
        raise
    return current if current.metadata.uid == pod.metadata.uid else None
