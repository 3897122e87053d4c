"""Marks Volcano's PodGroups as queued, where gpupool has taken Volcano's place.

Kubeflow's training operator makes no pod until the group has left the phase Pending.
"""

import asyncio
import logging
from collections.abc import Mapping

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.pod_groups import VOLCANO_API, PodGroup

log = logging.getLogger(__name__)
LOOK_S = 1


async def keep_groups_queued(api: ApiClient, groups: Mapping[str, PodGroup]) -> None:
    """`groups` is the watch's live view."""
    while True:
        await asyncio.sleep(LOOK_S)
        for group in [each for each in groups.values() if each.status.phase in ("", "Pending")]:
            try:
                await mark_queued(api, group)
            except ApiError as error:
                log.warning("queuing the PodGroup %s: %s", group.metadata.name, error)


async def mark_queued(api: ApiClient, group: PodGroup) -> None:
    path = f"/apis/{VOLCANO_API}/namespaces/{group.metadata.namespace}/podgroups/{group.metadata.name}"
    patch = {"status": {"phase": "Inqueue"}}
    try:
        await api.patch(f"{path}/status", patch)
    except ApiError as error:
        if not error.not_found:
            raise
        # Some releases define the resource with no status subresource.
        await api.patch(path, patch)
