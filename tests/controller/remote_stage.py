"""A Stage with remote cards on: it also plays the life of server pods."""

import itertools

from gpupool.admission import AdmissionSettings
from gpupool.controller.settings import ControllerSettings
from gpupool.kube.client import ApiError
from gpupool.model.names import TUNNEL_CONTAINER
from gpupool.remote.settings import RemoteSettings
from tests.controller.stage import Stage
from tests.support.builders import request, share

REMOTE = RemoteSettings(enabled=True, image="gpupool:test")


def anywhere(memory_mib=12000, compute=None, *, gpus=1, **fields):
    return request(share(memory_mib, compute, gpus=gpus), remote=True, tunnelled=True, **fields)


class RemoteStage(Stage):
    settings = ControllerSettings(admission=AdmissionSettings(remote=REMOTE))

    def __init__(self, **card_counts):
        super().__init__(**card_counts)
        # What the API server answers when a pod is created, if not yes.
        self.refusal, self._uids = None, itertools.count()

    def legs(self, name):
        """How many cards it has on each node."""
        return {leg.node: len(leg.containers[0].cards) for leg in self.pod(name).grant().legs}

    def served(self):
        """Each server pod's tenant, by the server's name."""
        grants = ((name, self.pod(name).grant()) for name in sorted(self.bound()))
        return {name: grant.serves.name for name, grant in grants if grant and grant.serves}

    def touch(self, name, requeue=True):
        """A tenant that runs has had its link."""
        status = self.pods[name].get("status", {})
        if status.get("phase") == "Running" and (grant := self.pod(name).grant()) and grant.legs:
            status.setdefault("initContainerStatuses", [{"name": TUNNEL_CONTAINER, "ready": True}])
        super().touch(name, requeue)

    async def step(self, seconds=0):
        await super().step(seconds)
        await self.term.remote.look()

    async def create(self, path, body):
        if not path.endswith("/pods"):
            return await super().create(path, body)
        name = body["metadata"]["name"]
        if self.refusal or name in self.pods:
            raise self.refusal or ApiError(409, "already exists")
        body["metadata"]["uid"] = f"uid-{name}-{next(self._uids)}"
        self.pods[name] = body | {"status": {}}
        return self.touch(name)

    async def patch(self, path, body):
        self.pods[path.removesuffix("/status").rpartition("/")[2]]["spec"] |= body.get("spec", {})
        return await super().patch(path, body)

    def delete(self, name, grace_s=None):
        """As the test calls it, and, with a path alone, as the controller awaits it."""
        return self._delete_server(name) if grace_s is None else super().delete(name, grace_s)

    async def _delete_server(self, path):
        super().delete(self.pod(path.rpartition("/")[2]).metadata.name, 2)

    def _evict(self, pod, options):
        return super()._evict(pod, {"gracePeriodSeconds": 30} | options)
