"""Makes, scales, rolls and deletes workloads, as fast as the cluster takes them."""

from dataclasses import dataclass, replace
from random import Random

from tests.chaos import workloads
from tests.chaos.checks.ending import is_live

MOST_WORKLOADS = 22
# Pods that the kubelets are starting or ending. More would only slow them down.
MOST_IN_TRANSIT = 20
STEP_S = 0.25
IN_THE_BACKGROUND = {"propagationPolicy": "Background"}


@dataclass
class _Standing:
    workload: workloads.Workload
    life_s: float = float("inf")
    age_s: float = 0
    changes: bool = False  # in the middle of its life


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
        self._standing[workload.name] = _Standing(workload)
        return self._api.attempt("POST", workload.collection, workload.manifest())

    def run(self, stopping):
        while not stopping.wait(STEP_S):
            pods = self._pods.now()
            bound = [pod for pod in pods if "nodeName" in pod["spec"]]
            starting = [pod for pod in bound if is_live(pod) and pod["status"]["phase"] == "Pending"]
            ending = [pod for pod in bound if "deletionTimestamp" in pod["metadata"]]
            # A workload ages slowly while it starts, or a busy machine would delete most before they ran.
            slow = {pod["metadata"]["labels"].get("workload") for pod in starting}
            passing = [each for each in self._standing.values() if each.life_s < float("inf")]
            for each in passing:
                each.age_s += STEP_S / (10 if each.workload.name in slow else 1)
                if each.age_s > each.life_s or _is_complete(each.workload, pods):
                    self._delete(each.workload)
                elif each.changes and each.age_s > each.life_s / 2:
                    self._change(each)
            if len(passing) < MOST_WORKLOADS and len(starting) + len(ending) < MOST_IN_TRANSIT:
                self._create()

    def delete_all(self):
        """Also those whose making got no answer. Says whether it is done."""
        self._standing.clear()
        paths = workloads.COLLECTIONS.values()
        return all(self._api.attempt("DELETE", path, IN_THE_BACKGROUND) for path in paths)

    def _draw(self):
        self._drawn += 1
        return workloads.draw(self._random, self._drawn), self._random.uniform(8, 16)

    def _create(self):
        workload, life_s = self._next
        if self._api.attempt("POST", workload.collection, workload.manifest()):
            changes = not workload.job_s and workload.kind not in ("gang", "remote")
            self._standing[workload.name] = _Standing(workload, life_s + 2 * workload.job_s, changes=changes)
            self._next = self._draw()

    def _change(self, standing):
        old = standing.workload
        new = replace(old, revision=1) if old.gib % 2 else replace(old, pods=old.pods % 3 + 1)
        if self._api.attempt("PUT", f"{new.collection}/{new.name}", new.manifest()):
            standing.workload, standing.changes = new, False

    def _delete(self, workload):
        if self._api.attempt("DELETE", f"{workload.collection}/{workload.name}", IN_THE_BACKGROUND):
            del self._standing[workload.name]


def _is_complete(workload, pods):
    own = (pod for pod in pods if pod["metadata"]["labels"].get("workload") == workload.name)
    succeeded = sum(pod["status"]["phase"] == "Succeeded" for pod in own)
    return bool(workload.job_s) and succeeded >= workload.completions
