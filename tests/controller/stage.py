"""A cluster in memory, for the real controller. It plays the API server, kube-scheduler and the kubelets.

The watches are prompt here; test_binding.py and test_resizing.py play the late ones.
"""

import asyncio
import itertools
import random
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from gpupool.controller.settings import ControllerSettings
from gpupool.controller.term import Term
from gpupool.errors import GpupoolError
from gpupool.kube.budgets import DisruptionBudget
from gpupool.kube.client import ApiError
from gpupool.kube.gpu_nodes import GpuNode, GpuNodeStatus
from gpupool.kube.leases import Lease, LeaseSpec
from gpupool.kube.nodes import Node
from gpupool.kube.objects import Metadata
from gpupool.kube.pods import Pod
from gpupool.kube.quotas import GpuQuota
from gpupool.model import names
from gpupool.scheduling.refusals.refusal import Refusal
from tests.support.builders import Clock, cards, pod_json

CARD_MIB, NODE_CPU = 16000, 8
UNSCHEDULABLE = [{"type": "PodScheduled", "reason": "Unschedulable"}]


class Stage:
    settings = ControllerSettings()

    def __init__(self, **card_counts):
        self.cards = {node: cards(node, *[CARD_MIB] * count) for node, count in card_counts.items()}
        self.nodes = {node: _node(node) for node in card_counts}
        self.pods, self.quotas, self.budgets, self.others = {}, {}, {}, {}
        self.events, self.evicted, self.refusals = [], [], {}
        # Pods that kube-scheduler turns away for reasons of its own, and evictions that fail when it counts.
        self.unwelcome, self.unevictable = set(), set()
        self.pinned, self.bindings_left = {}, None
        self.clock, self.term, self.dice = Clock(), None, random.Random(0)
        self.after_each_write = lambda: None
        self._versions, self._binding, self._queued = itertools.count(1), {}, set()

    async def lead(self):
        """Starts a controller, in place of any before."""
        for _, task in self._binding.values():
            task.cancel()
        self._binding, self.bindings_left, self.term = {}, None, None

        async def still_leading():
            return self.term is term

        term = Term(self, self, self.settings, still_leading, self.clock)
        await term.fence()
        self.term = term
        for name, node in self.nodes.items():
            term.pool.node_changed(msgspec.convert(node, Node))
            term.cards_changed(GpuNode(Metadata(name=name), GpuNodeStatus(cards=self.cards[name])))
            term.pool.agents.changed(Lease(Metadata(name=name), LeaseSpec(name, 10**9, datetime.now(UTC))))
        for quota in self.quotas.values():
            term.pool.quota_changed(quota)
        for budget in self.budgets.values():
            term.pool.budget_changed(budget)
        for name in self.pods:
            term.pod_changed(self.pod(name))
        term.resume()
        return self

    def add(self, name, asks, *, namespace="team", cpu=0, gang=None, labels=None, **spec):
        """`gang` is a name and a size."""
        made = self.pods[name] = pod_json(name, asks=asks, **spec)
        made["spec"]["containers"][0]["resources"] |= {"requests": {"cpu": str(cpu)}}
        group = {names.POD_GROUP_LABELS[-1]: gang[0], names.MIN_AVAILABLE_LABEL: str(gang[1])} if gang else {}
        created = f"2026-01-01T00:00:00.{next(self._versions):06}Z"
        made["metadata"] |= {
            "namespace": namespace,
            "labels": group | (labels or {}),
            "creationTimestamp": created,
        }
        self.touch(name)

    def add_cpu_pod(self, name, told="0/1 nodes are available: 1 Insufficient cpu.", **fields):
        """Another scheduler's."""
        self.add(name, None, status={"conditions": [{"type": "PodScheduled", "message": told}]}, **fields)
        self.pods[name]["spec"]["containers"][0]["resources"]["limits"] = {}
        self.term.pod_removed(self.pod(name))
        self.touch(name)

    def add_gang(self, name, size, asks, **fields):
        for number in range(size):
            self.add(f"{name}-{number}", asks, gang=(name, size), **fields)

    def set_quota(self, namespace, **spec):
        quota = msgspec.convert(
            {"metadata": {"namespace": namespace, "name": "gpus"}, "spec": spec}, GpuQuota
        )
        self.quotas[namespace] = quota
        self.term.pool.quota_changed(quota)

    def set_budget(self, namespace, app, allowed):
        metadata, spec = {"namespace": namespace, "name": app}, {"selector": {"matchLabels": {"app": app}}}
        budget = {"metadata": metadata, "spec": spec, "status": {"disruptionsAllowed": allowed}}
        self.budgets[namespace, app] = msgspec.convert(budget, DisruptionBudget)
        self.term.pool.budget_changed(self.budgets[namespace, app])

    def delete(self, name, grace_s):
        self.pods[name]["metadata"] |= {"deletionTimestamp": "now", "deletionGracePeriodSeconds": grace_s}
        self.touch(name)

    def end(self, *ended):
        for name in ended:
            pod = self.pod(name)
            del self.pods[name]
            self.term.pod_removed(pod.slim())
            # As kube-scheduler does, at any such event.
            self._queued |= self.pods.keys()

    def pod(self, name):
        if name not in self.pods:
            raise ApiError(404, "not found")
        return msgspec.json.decode(msgspec.json.encode(self.pods[name]), type=Pod)

    def bound(self):
        return {name for name, each in self.pods.items() if "nodeName" in each["spec"]}

    def leaving(self):
        return {name for name, each in self.pods.items() if "deletionTimestamp" in each["metadata"]}

    def touch(self, name, requeue=True):
        self.pods[name]["metadata"]["resourceVersion"] = str(next(self._versions))
        self._queued |= {name} if requeue else set()
        if self.term:
            self.term.pod_changed(self.pod(name))
        self.after_each_write()

    async def step(self, seconds=0):
        """Each of kube-scheduler and the controller's loops once."""
        self.clock.now += seconds
        await self.schedule()
        term = self.term
        for look in (
            term.waiting.wake_those_that_fit,
            term.preemptor.look,
            term.usher.look,
            term.broken_gangs.look,
        ):
            await look()
        await self._let_bindings_run()

    async def settle(self, *, victims_end=True):
        for _ in range(50):
            before = self.term.pool.version
            await self.step()
            if victims_end:
                self.end(*self.leaving())
            if self.term.pool.version == before and not self._queued:
                return
        raise AssertionError("the cluster does not come to rest")

    async def schedule(self, most=None):
        queue = sorted(self._queued & self.pods.keys() - self.bound() - self._binding.keys())
        self.dice.shuffle(queue)
        queue.sort(key=lambda name: -self.pods[name]["spec"].get("priority", 0))
        self._queued = set(queue[most:]) if most else set()
        for name in queue[:most]:
            if not (pod := self.pod(name)).asks_for_cards:
                continue
            offered = [node for node in self.nodes if self._passes(pod, node)]
            outcome = self.term.filter(pod, offered) if offered else Refusal("KubeScheduler", "")
            if isinstance(outcome, Refusal):
                self.refusals[name] = outcome
                if pod.untried:
                    self.pods[name]["status"]["conditions"] = UNSCHEDULABLE
                    self.touch(name, requeue=False)
            else:
                self._binding[name] = outcome[0], asyncio.create_task(self._bind(pod, outcome[0]))
        await self._let_bindings_run()

    async def _let_bindings_run(self):
        for _ in range(8):
            await asyncio.sleep(0)

    async def _bind(self, pod, node):
        name = pod.metadata.name
        with suppress(GpupoolError):
            await self.term.binder.bind(pod.metadata, node)
        del self._binding[name]
        if name in self.pods and name not in self.bound():
            self.pods[name]["status"]["conditions"] = [{"type": "PodScheduled", "reason": "SchedulerError"}]
            self.touch(name)

    def _passes(self, pod, node):
        used = Counter()
        for name, each in self.pods.items():
            place = each["spec"].get("nodeName") or self._binding.get(name, [None])[0]
            used[place] += int(each["spec"]["containers"][0]["resources"]["requests"]["cpu"])
        has_cpu = used[node] + pod.host.cpu_milli // 1000 <= NODE_CPU
        return (
            has_cpu
            and self.pinned.get(pod.metadata.name, node) == node
            and pod.metadata.name not in self.unwelcome
            and not self.nodes[node]["spec"]
        )

    # What follows is the ApiClient and the EventRecorder.

    async def get(self, path, kind, query=None):
        kinds, _, name = path.rpartition("/")
        if name == "pods":
            wanted = query["fieldSelector"].partition(",")[0].removeprefix("spec.nodeName")
            nodes = {key: each["spec"].get("nodeName", "") for key, each in self.pods.items()}
            found = {
                "items": [
                    self.pods[key] for key, node in nodes.items() if wanted in (f"={node}", node and "!=")
                ]
            }
        else:
            found = {"pods": self.pods, "nodes": self.nodes}.get(kinds.rpartition("/")[2], self.others).get(
                name
            )
        if found is None:
            raise ApiError(404, "not found")
        return msgspec.json.decode(msgspec.json.encode(found), type=kind)

    async def patch(self, path, body):
        name = self.pod(path.removesuffix("/status").rpartition("/")[2]).metadata.name
        self.pods[name]["metadata"]["annotations"] |= body["metadata"].get("annotations", {})
        status = self.pods[name]["status"] | body.get("status", {})
        self.pods[name]["status"] = {key: value for key, value in status.items() if value is not None}
        self.touch(name)
        return msgspec.json.encode(self.pods[name])

    async def create(self, path, body):
        pod = self.pod(body["metadata"]["name"])
        if path.endswith("/eviction"):
            return self._evict(pod, body["deleteOptions"])
        if self.bindings_left == 0:
            await asyncio.Future()
        if body["metadata"]["resourceVersion"] != pod.metadata.resource_version or pod.spec.node_name:
            raise ApiError(409, "conflict")
        self.bindings_left = self.bindings_left and self.bindings_left - 1
        stored = self.pods[pod.metadata.name]
        stored["spec"]["nodeName"] = body["target"]["name"]
        stored["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        stored["metadata"]["annotations"] |= body["metadata"]["annotations"]
        return self.touch(pod.metadata.name)

    def _evict(self, pod, options):
        dry_run = "dryRun" in options
        name, key = pod.metadata.name, (pod.metadata.namespace, pod.metadata.labels.get("app"))
        allowed = self.budgets[key].status.disruptions_allowed if key in self.budgets else None
        allowed = allowed if pod.status.phase == "Running" else None
        if allowed == 0 or (name in self.unevictable and not dry_run):
            raise ApiError(429, "it would violate the pod's disruption budget")
        if not dry_run:
            self.evicted.append(name)
            self.delete(name, options["gracePeriodSeconds"])
            if allowed:
                self.set_budget(*key, allowed - 1)

    def record(self, _kind, subject, reason, _message, warning=True):
        self.events.append((subject.name, reason))


def _node(name):
    allocatable = {"cpu": str(NODE_CPU), "memory": "64Gi", "pods": "110"}
    labels = {"kubernetes.io/hostname": name}
    return {"metadata": {"name": name, "labels": labels}, "spec": {}, "status": {"allocatable": allocatable}}
