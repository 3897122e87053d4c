"""The Picture on which the portal tries changes: the leader's own, or one that a standby reads."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import msgspec

from gpupool.advice.reading.sight import Sight, read_picture
from gpupool.advice.results import Advice, Cause
from gpupool.advice.settings import PoolSettings
from gpupool.advice.subjects.live import Adviser
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import Pod
from gpupool.picture.picture import Picture

SEARCH_S = 2
SHORTEST_LIFE_S = 5
# A Picture is kept this many times as long as it took to read, which bounds the load on the API server.
LIFE_FACTOR = 10

# None on a standby.
LeadersPicture = Callable[[], Picture | None]


class Sights:
    def __init__(self, api: ApiClient, settings: PoolSettings, leaders_picture: LeadersPicture) -> None:
        self._api, self._settings, self._leaders_picture = api, settings, leaders_picture
        self._read: Sight | None = None

    async def advise(self, namespace: str, name: str) -> Advice:
        """A viewer has no rights in the cluster, so gets less than `gpupool why` would say."""
        raw = await self._api.get(Pod(Metadata(name, namespace)).path, dict[str, Any])
        pod = msgspec.convert(raw, Pod)
        if not pod.asks_for_cards:
            raise ApiError(HTTPStatus.NOT_FOUND, "it asks for no GPU")
        advice = await Adviser(self._api, self._sight, SEARCH_S).stored_pod(raw)
        if pod.spec.node_name:
            # The kubelet quotes a container's last output, and that of its probes and hooks.
            step = f"`gpupool why -n {namespace} {name}` says more."
            advice.causes = [Cause(code, step) for code in dict.fromkeys(each.code for each in advice.causes)]
        return advice

    async def _sight(self) -> Sight:
        if picture := self._leaders_picture():
            return Sight(picture, self._settings)
        if self._read is None:
            start = time.monotonic()
            self._read = await read_picture(self._api, self._settings)
            life_s = max(SHORTEST_LIFE_S, LIFE_FACTOR * (time.monotonic() - start))
            asyncio.get_running_loop().call_later(life_s, self._forget)
        return self._read

    def _forget(self) -> None:
        self._read = None
