"""Reads from the API server on behalf of someone who may lack the right."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Generic, Literal, TypeVar

import msgspec

from gpupool.advice.results import Cause
from gpupool.advice.settings import PoolSettings
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.leases import Lease, leases_path
from gpupool.kube.objects import ConfigMap, ListMetadata

T = TypeVar("T")
# Small, so that decoding one does not hold up an event loop that also schedules.
PAGE_SIZE = 500


class _Page(msgspec.Struct, Generic[T]):
    metadata: ListMetadata = ListMetadata()
    items: list[T] | None = None


def is_forbidden(error: ApiError) -> bool:
    return error.status == HTTPStatus.FORBIDDEN


async def pages(
    api: ApiClient, path: str, kind: type[T], query: Mapping[str, str] | None = None
) -> AsyncIterator[list[T]]:
    paging = {**(query or {}), "limit": str(PAGE_SIZE)}
    while True:
        page: _Page[T] = await api.get(path, _Page[kind], paging)  # type: ignore[valid-type]
        yield page.items or []
        if not page.metadata.next_page:
            return
        paging["continue"] = page.metadata.next_page
        await asyncio.sleep(0)


async def listed(
    api: ApiClient, path: str, kind: type[T], query: Mapping[str, str] | None = None
) -> list[T] | None:
    """None for a user who may not. A kind that is not installed has no objects."""
    try:
        return [item async for page in pages(api, path, kind, query) for item in page]
    except ApiError as error:
        if error.not_found:
            return []
        if is_forbidden(error):
            return None
        raise


async def found(api: ApiClient, path: str, kind: type[T]) -> T | None:
    """None if it is missing, or not this user's to read."""
    try:
        return await api.get(path, kind)
    except ApiError as error:
        if error.not_found or is_forbidden(error):
            return None
        raise


async def read_settings(api: ApiClient, namespace: str) -> PoolSettings | None:
    stored = await found(api, f"/api/v1/namespaces/{namespace}/configmaps/gpupool-controller", ConfigMap)
    try:
        return msgspec.json.decode(stored.data.get("settings.json", "") if stored else "", type=PoolSettings)
    except msgspec.DecodeError:
        return None


async def controller_absence(api: ApiClient, settings: PoolSettings) -> Cause | Literal["leading", "unknown"]:
    """Why no controller leads, if none does."""
    query = {"fieldSelector": f"metadata.name={settings.scheduler_lease}"}
    leases = await listed(api, leases_path(settings.namespace), Lease, query)
    if leases is None:
        return "unknown"
    state = "no controller leads"
    for spec in (each.spec for each in leases):
        if spec.holder_identity and spec.renew_time:
            age_s = (datetime.now(UTC) - spec.renew_time).total_seconds()
            if age_s <= spec.lease_duration_seconds:
                return "leading"
            state = f"the controller last renewed its Lease {age_s:.0f} s ago"
    look = f"kubectl -n {settings.namespace} get pods -l app.kubernetes.io/component=controller"
    return Cause("ControllerAway", f"{state}. Look at `{look}`.")
