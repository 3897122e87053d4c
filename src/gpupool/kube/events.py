"""Events for `kubectl describe`, posted in the background: losing one must never hold up work."""

import asyncio
import logging
from datetime import UTC, datetime
from typing import Any

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.objects import Metadata
from gpupool.kube.timestamps import format_time

log = logging.getLogger(__name__)
MAX_QUEUED = 1000
MAX_MESSAGE = 1024


class EventRecorder:
    def __init__(self, api: ApiClient, component: str) -> None:
        self._api, self._component = api, component
        self._queue: asyncio.Queue[dict[str, Any]] = asyncio.Queue(MAX_QUEUED)

    def record(
        self, kind: str, subject: Metadata, reason: str, message: str, *, warning: bool = True
    ) -> None:
        log.info(
            "%s %s: %s: %s", kind, "/".join(filter(None, (subject.namespace, subject.name))), reason, message
        )
        if self._queue.full():
            return
        now = format_time(datetime.now(UTC))
        involved = {"apiVersion": "v1", "kind": kind, "name": subject.name, "uid": subject.uid}
        self._queue.put_nowait(
            {
                "metadata": {"generateName": f"{subject.name}.", "namespace": subject.namespace or "default"},
                "involvedObject": involved | {"namespace": subject.namespace},
                "type": "Warning" if warning else "Normal",
                "reason": reason,
                "message": message[:MAX_MESSAGE],
                "source": {"component": self._component},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            try:
                await self._api.create(f"/api/v1/namespaces/{event['metadata']['namespace']}/events", event)
            except ApiError as error:
                log.warning("posting an event: %s", error)
