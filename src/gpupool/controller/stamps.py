"""The write that fences a pod.

A Binding carries the pod's resourceVersion, so any write to the pod makes the API server refuse
every Binding prepared before it. The same write makes kube-scheduler try the pod again.
"""

import asyncio
import itertools
import secrets

import msgspec

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.objects import PODS, UNFINISHED, Pod
from gpupool.kube.watch import list_all
from gpupool.model.names import EPOCH_ANNOTATION

STAMPS_AT_ONCE = 16


class Stamper:
    def __init__(self, api: ApiClient) -> None:
        self._api = api
        self._epoch = secrets.token_hex(4)
        self._sequence = itertools.count()
        self._slots = asyncio.Semaphore(STAMPS_AT_ONCE)

    async def stamp(self, pod: Pod) -> Pod | None:
        """The pod as it is after the write, or None if it is gone."""
        patch = {"metadata": {"annotations": {EPOCH_ANNOTATION: f"{self._epoch}.{next(self._sequence)}"}}}
        async with self._slots:
            current = await read_again(self._api, pod)
            if current is None or current.spec.node_name:
                return current
            try:
                current = msgspec.json.decode(await self._api.patch(pod.path, patch), type=Pod)
            except ApiError as error:
                if error.not_found:
                    return None
                raise
        return current if current.metadata.uid == pod.metadata.uid else None

    async def stamp_all_unbound(self) -> None:
        """Afterwards, no Binding from an earlier leader can land."""
        pods, _ = await list_all(self._api, PODS, Pod, {"fieldSelector": f"spec.nodeName=,{UNFINISHED}"})
        stamps = [self.stamp(pod) for pod in pods if pod.asks_for_cards]
        for outcome in await asyncio.gather(*stamps, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome


async def read_again(api: ApiClient, pod: Pod) -> Pod | None:
    """None if the pod is gone, even if another has taken its name."""
    try:
        current = await api.get(pod.path, Pod)
    except ApiError as error:
        if error.not_found:
            return None
        raise
    return current if current.metadata.uid == pod.metadata.uid else None
