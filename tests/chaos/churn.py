"""Makes, scales, rolls and deletes workloads, as fast as the cluster takes them."""

import time
from dataclasses import dataclass, replace
from random import Random

from tests.chaos import workloads
from tests.chaos.checks.ending import is_live

MOST_WORKLOADS = 22
# Pods that are bound and not yet running. More would only slow the kubelets down.
MOST_STARTING = 10
STEP_S = 0.25
IN_THE_BACKGROUND = {"propagationPolicy": "Background"}


@dataclass
class _Standing:
    workload: workloads.Workload
    change_at: float
    delete_at: float


class Churn:
    def __init__(self, api, pods, seed):
        self._api, self._pods, self._random = api, pods, Random(f"{seed} workloads")
        self._standing, self._drawn = {}, 0
        self._next = self._draw()

    def replicas(self):
        """Of each Deployment."""
        return {name: each.workload.pods for name, each in self._standing.items() if not each.workload.job_s}

    def keep(self, workload):
        """Says whether it was made."""
        self._standing[workload.name] = _Standing(workload, float("inf"), float("inf"))
        return self._api.attempt("POST", workload.collection, workload.manifest())

    def run(self, stopping):
        while not stopping.wait(STEP_S):
            pods = self._pods.now()
            for each in list(self._standing.values()):
                if time.monotonic() > each.delete_at or _is_complete(each.workload, pods):
                    self._delete(each.workload)
                elif time.monotonic() > each.change_at:
                    self._change(each)
            starting = sum(
                "nodeName" in p["spec"] and p["status"]["phase"] == "Pending" for p in pods if is_live(p)
            )
            passing = sum(each.delete_at < float("inf") for each in self._standing.values())
            if passing < MOST_WORKLOADS and starting < MOST_STARTING:
                self._create()

    def delete_all(self):
        """Also those whose making got no answer. Says whether it is done."""
        self._standing.clear()
        paths = workloads.COLLECTIONS.values()
        return all(self._api.attempt("DELETE", path, IN_THE_BACKGROUND) for path in paths)

    def _draw(self):
        self._drawn += 1
        return workloads.draw(self._random, self._drawn), self._random.uniform(10, 24)

    def _create(self):
        workload, life_s = self._next
        if self._api.attempt("POST", workload.collection, workload.manifest()):
            now = time.monotonic()
            fixed = workload.job_s or workload.kind in ("gang", "remote")
            change_at = float("inf") if fixed else now + life_s / 2
            self._standing[workload.name] = _Standing(workload, change_at, now + life_s + 2 * workload.job_s)
            self._next = self._draw()

    def _change(self, standing):
        old = standing.workload
        new = replace(old, revision=1) if old.gib % 2 else replace(old, pods=old.pods % 3 + 1)
        if self._api.attempt("PUT", f"{new.collection}/{new.name}", new.manifest()):
            standing.workload, standing.change_at = new, float("inf")

    def _delete(self, workload):
        if self._api.attempt("DELETE", f"{workload.collection}/{workload.name}", IN_THE_BACKGROUND):
            del self._standing[workload.name]


def _is_complete(workload, pods):
    own = (pod for pod in pods if pod["metadata"]["labels"].get("workload") == workload.name)
    succeeded = sum(pod["status"]["phase"] == "Succeeded" for pod in own)
    return bool(workload.job_s) and succeeded >= workload.completions
