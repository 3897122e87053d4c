"""The write that fences a pod.

A Binding carries the pod's resourceVersion, so any write to the pod makes the API server refuse
every Binding prepared before it. The same write makes kube-scheduler try the pod again.
"""

import asyncio
import itertools
import secrets
from http import HTTPStatus

import msgspec

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.pod_calls import read_again
from gpupool.kube.pods import PODS, UNFINISHED, Pod
from gpupool.kube.watch import list_all
from gpupool.model.names import EPOCH_ANNOTATION
from gpupool.picture.other_stack import is_admitted

STAMPS_AT_ONCE = 16
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
# For a pod that cannot be stamped, time is the only fence: the API server gives a request up after this long.
REQUEST_LIFE_S = 60


class StampRefusedError(ApiError):
    """An admission policy forbids every write to the pod."""


class Stamper:
    def __init__(self, api: ApiClient) -> None:
        self._api = api
        self._epoch = secrets.token_hex(4)
        self._sequence = itertools.count()
        self._slots = asyncio.Semaphore(STAMPS_AT_ONCE)

    async def stamp(self, pod: Pod) -> Pod | None:
        """The pod as it is after the write, or None if it is gone."""
        async with self._slots:
            current = await read_again(self._api, pod)
            if current is not None and not current.spec.node_name:
                current = await self._write(pod)
        return current if current and current.metadata.uid == pod.metadata.uid else None

    async def stamp_all_unbound(self) -> list[tuple[Pod, StampRefusedError]]:
        """Afterwards, no Binding from an earlier leader can land, except on the pods returned."""
        unbound, _ = await list_all(self._api, PODS, Pod, {"fieldSelector": f"spec.nodeName=,{UNFINISHED}"})
        pods = [pod for pod in unbound if pod.asks_for_cards and is_admitted(pod)]
        refused = []
        outcomes = await asyncio.gather(*map(self.stamp, pods), return_exceptions=True)
        for pod, outcome in zip(pods, outcomes, strict=True):
            if isinstance(outcome, StampRefusedError):
                refused.append((pod, outcome))
            elif isinstance(outcome, BaseException):
                raise outcome
        return refused

    async def _write(self, pod: Pod) -> Pod | None:
        patch = {"metadata": {"annotations": {EPOCH_ANNOTATION: f"{self._epoch}.{next(self._sequence)}"}}}
        # A policy that came after the pod may refuse any update of it, but few look at its status.
        for path in (pod.path, f"{pod.path}/status"):
            try:
                return msgspec.json.decode(await self._api.patch(path, patch), type=Pod)
            except ApiError as error:
                if error.not_found:
                    return None
                if error.status not in REFUSALS:
                    raise
                refusal = StampRefusedError(error.status, str(error))
        raise refusal
