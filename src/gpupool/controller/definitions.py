"""Brings the GpuNode CRD up to date, since Helm installs what is in crds/ only once."""

import asyncio
import json
import logging
from pathlib import Path
from typing import Any

from gpupool.kube.client import ApiClient, ApiError
from gpupool.model.names import GROUP

log = logging.getLogger(__name__)
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
REVISION_ANNOTATION = f"{GROUP}/revision"
# The chart puts it beside the settings.
SHIPPED = Path("/etc/gpupool/gpunodes.json")
RETRY_S = 10


async def update_definition(api: ApiClient, shipped: Path = SHIPPED) -> None:
    """Returns once it is done. Until then the agents leave out the fields that the old one lacks."""
    try:
        ours = json.loads(await asyncio.to_thread(shipped.read_bytes))
    except FileNotFoundError:
        log.info("leaving the GpuNode CRD as it is: there is no %s", shipped)
        return
    path = f"{DEFINITIONS}/{ours['metadata']['name']}"
    while True:
        try:
            installed = await api.get(path, dict[str, Any])
            # In a rollout, a replica of the release before must not take the newer one back.
            if _revision(installed) < _revision(ours):
                metadata = ours["metadata"] | {"resourceVersion": installed["metadata"]["resourceVersion"]}
                await api.patch(path, {"metadata": metadata, "spec": ours["spec"]})
                log.info("updated the GpuNode CRD to revision %d", _revision(ours))
        except ApiError as error:
            log.warning("updating the GpuNode CRD: %s", error)
            await asyncio.sleep(RETRY_S)
        else:
            return


def _revision(definition: dict[str, Any]) -> int:
    text = definition["metadata"].get("annotations", {}).get(REVISION_ANNOTATION, "")
    return int(text) if text.isdecimal() else 0
