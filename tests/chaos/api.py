"""The API server as the run sees it: often away, so pods are followed by a watch that starts over."""

import http.client
import json
import threading
import time
from contextlib import suppress
from datetime import datetime

from gpupool.sandbox.cluster.api import Api
from gpupool.sandbox.cluster.network import API_PORT, CONTROL_ADDRESS, open_network
from gpupool.sandbox.cluster.waiting import NotYetError
from gpupool.sandbox.isolation.machine import Machine
from gpupool.sandbox.isolation.syscalls import join_namespace
from gpupool.sandbox.state import CONTROL
from tests.chaos.checks.ending import SERVES, describe
from tests.chaos.checks.facts import Life

NAMESPACE = "chaos"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/gpupool-system/leases/gpupool-scheduler"
WATCH_S = 5


class PatientApi(Api):
    def __init__(self, sandbox):
        super().__init__(Machine(sandbox.state, CONTROL))
        self._leader = ""

    def attempt(self, method, path, body=None):
        """Says whether things are now as wished."""
        try:
            self.request(method, path, body)
        except NotYetError as error:
            return str(error).endswith("already exists" if method == "POST" else '" not found')
        return True

    def leader(self):
        """The name of the controller's pod that was last seen to lead."""
        with suppress(NotYetError):
            self._leader = self.get(LEASE)["spec"].get("holderIdentity", "").partition("_")[0]
        return self._leader

    def events_since(self, version):
        """Moves the calling thread to the cluster's network."""
        join_namespace(open_network(self._control))
        connection = http.client.HTTPSConnection(CONTROL_ADDRESS, API_PORT, timeout=30, context=self._tls)
        try:
            query = f"watch=1&allowWatchBookmarks=1&timeoutSeconds={WATCH_S}&resourceVersion={version}"
            connection.request("GET", f"{PODS}?{query}")
            yield from map(json.loads, connection.getresponse())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NotYetError(str(error)) from error
        finally:
            connection.close()


class Pods:
    def __init__(self, api, on_binding):
        """`on_binding` gets all pods as they were just after each Binding."""
        self._api, self._on_binding = api, on_binding
        self._now, self._lock = {}, threading.Lock()
        self._lives = {}

    def now(self):
        with self._lock:
            return list(self._now.values())

    def lives(self):
        with self._lock:
            return dict(self._lives)

    def follow(self, stopping):
        while not stopping.is_set():
            try:
                version = self._list()
                while version and not stopping.is_set():
                    version = self._watch(version)
            except NotYetError:
                stopping.wait(0.3)

    def _list(self):
        listed = self._api.get(PODS)
        present = {pod["metadata"]["uid"] for pod in listed["items"]}
        now = time.monotonic()  # one for all: a list does not say what came first
        with self._lock:
            for pod in [pod for uid, pod in self._now.items() if uid not in present]:
                self._note(pod, now, gone=True)
            for pod in listed["items"]:
                self._note(pod, now)
        self._on_binding(listed["items"])
        return listed["metadata"]["resourceVersion"]

    def _watch(self, version):
        for event in self._api.events_since(version):
            if event.get("type", "ERROR") == "ERROR":
                return None
            version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                with self._lock:
                    newly_bound = self._note(
                        event["object"], time.monotonic(), gone=event["type"] == "DELETED"
                    )
                if newly_bound:
                    self._on_binding(self.now())
        return version

    def _note(self, pod, now, gone=False):
        uid = pod["metadata"]["uid"]
        self._now[uid] = pod
        if gone:
            del self._now[uid]
        before = self._lives.get(uid)
        was_bound = before is not None and before.bound is not None
        self._lives[uid] = life = advance(before, pod, now, gone)
        return life.bound is not None and not was_bound


def advance(life, pod, now, gone=False):
    """The pod's life, with what this version of it adds."""
    metadata, status, labels = pod["metadata"], pod["status"], pod["metadata"]["labels"]
    life = life or Life(
        metadata["uid"],
        metadata["name"],
        labels.get("kind", "server"),
        created=now,
        priority=pod["spec"].get("priority", 0),
        serves=labels.get(SERVES, ""),
        workload=labels.get("workload", ""),
    )
    if life.bound is None and (node := pod["spec"].get("nodeName")):
        grant = json.loads(metadata.get("annotations", {}).get("gpupool.io/grant", '{"containers": []}'))
        containers = [each for part in grant.get("legs") or [grant] for each in part["containers"]]
        life.cards = frozenset(card["uuid"] for each in containers for card in each["cards"])
        life.bound, life.node = now, node
    marks = (each for each in status.get("conditions", ()) if each["type"] == "DisruptionTarget")
    if life.deleted is None and life.evicted is None and any(each["status"] == "True" for each in marks):
        life.evicted = now
    if life.deleted is None and (gone or "deletionTimestamp" in metadata):
        life.deleted = now
        if due := metadata.get("deletionTimestamp"):
            left_s = datetime.fromisoformat(due).timestamp() - time.time()
            life.asked_to_go = now + left_s - metadata.get("deletionGracePeriodSeconds", 0)
    if life.deleted is None and life.failed is None and status["phase"] == "Failed":
        life.failed, life.last_status = now, describe(pod)
        if "reason" in status:
            life.refusal = f"{status['reason']}: {status.get('message', '')}"
    return life
