"""An API server for pods whose Bindings can be held in flight, which a real one cannot be made to do.

tests/cluster/test_fencing.py checks that the real one has the rule that this one models.
"""

import copy
import itertools
from datetime import UTC, datetime

import msgspec

from gpupool.controller.settings import ControllerSettings
from gpupool.controller.term import Term
from gpupool.kube.client import ApiError
from gpupool.kube.leases import Lease, LeaseSpec
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import PODS, Pod
from tests.support.builders import Clock, cards, pod_json


class ScriptedApi:
    def __init__(self):
        self.pods, self.in_flight, self.events = {}, [], []
        self.delay_bindings = False
        self.leader = None
        self.forbidden_suffixes = ()
        self._versions = itertools.count(1)

    def add(self, name, asks, **fields):
        self.pods[name] = pod_json(name, asks=asks, **fields)
        return self.touch(name)

    def touch(self, name):
        self.pods[name]["metadata"]["resourceVersion"] = str(next(self._versions))
        return self.pod(name)

    def pod(self, name):
        return msgspec.convert(copy.deepcopy(self._find(name)), Pod)

    def grants(self):
        return [grant for name in self.pods if (grant := self.pod(name).grant())]

    async def get(self, path, kind, query=None):
        if path == PODS:
            return msgspec.convert(
                {"items": [p for p in self.pods.values() if "nodeName" not in p["spec"]]}, kind
            )
        return self.pod(path.rpartition("/")[2])

    async def patch(self, path, body):
        if path.endswith(self.forbidden_suffixes):
            raise ApiError(403, "denied by a policy")
        name = path.removesuffix("/status").rpartition("/")[2]
        self._find(name)["metadata"]["annotations"] |= body["metadata"]["annotations"]
        self.touch(name)
        return msgspec.json.encode(self.pods[name])

    async def create(self, _path, binding):
        if self.delay_bindings:
            self.in_flight.append(binding)
            raise ApiError(None, "timed out")
        self.land(binding)

    def land(self, binding):
        sent, pod = binding["metadata"], self._find(binding["metadata"]["name"])
        if (
            any(sent[key] != pod["metadata"][key] for key in ("uid", "resourceVersion"))
            or "nodeName" in pod["spec"]
        ):
            raise ApiError(409, "conflict")
        pod["spec"]["nodeName"] = binding["target"]["name"]
        pod["metadata"]["annotations"] |= sent["annotations"]
        self.touch(sent["name"])

    def record(self, _kind, subject, reason, _message, warning=True):
        self.events.append((subject.name, reason))

    def _find(self, name):
        if name not in self.pods:
            raise ApiError(404, "not found")
        return self.pods[name]


async def start_leader(api, memory_mib=16000):
    """What Term.run does before it serves, with one card on node a. The test plays the watch."""

    async def still_leading():
        return api.leader is term

    term = api.leader = Term(api, api, ControllerSettings(), still_leading, Clock())
    await term.fence()
    term.pool.ledger.set_cards("a", cards("a", memory_mib))
    term.pool.agents.changed(Lease(Metadata(name="a"), LeaseSpec("a", 10**9, datetime.now(UTC))))
    for name in api.pods:
        term.pool.pod_changed(api.pod(name))
    return term
