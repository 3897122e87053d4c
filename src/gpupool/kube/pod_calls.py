"""Calls about one pod that go past every cache."""

from http import HTTPStatus
from typing import Any

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import Pod


async def read_again(api: ApiClient, pod: Pod) -> Pod | None:
    """None if the pod is gone, even if another has taken its name."""
    try:
        current = await api.get(pod.path, Pod)
    except ApiError as error:
        if error.not_found:
            return None
        raise
    return current if current.metadata.uid == pod.metadata.uid else None


async def read_whole(api: ApiClient, pod: Pod) -> dict[str, Any] | None:
    """Whichever pod has its name now."""
    try:
        return await api.get(pod.path, dict[str, Any])
    except ApiError as error:
        if error.not_found:
            return None
        raise


async def delete(api: ApiClient, pod: Pod) -> None:
    """The right to delete goes when remote cards are turned off, and the right to evict stays."""
    try:
        await api.delete(pod.path)
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            await evict(api, pod)
        elif not error.not_found:
            raise


async def tenant_of(api: ApiClient, pod: Pod) -> Pod:
    """For a server pod, the pod that uses its cards, while that lasts. Any other pod is its own."""
    served = (grant := pod.readable_grant()) and grant.serves
    if not served:
        return pod
    tenant = await read_again(api, Pod(Metadata(served.name, pod.metadata.namespace, served.uid)))
    return tenant if tenant and not tenant.finished else pod


async def evict(api: ApiClient, pod: Pod, dry_run: bool = False, grace_period_s: int | None = None) -> None:
    """Only this very pod, not a namesake. A disruption budget's refusal is an ApiError with status 429."""
    options: dict[str, object] = {"preconditions": {"uid": pod.metadata.uid}}
    if dry_run:
        options["dryRun"] = ["All"]
    if grace_period_s is not None:
        options["gracePeriodSeconds"] = grace_period_s
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.metadata.name}}
    await api.create(f"{pod.path}/eviction", eviction | {"deleteOptions": options})
