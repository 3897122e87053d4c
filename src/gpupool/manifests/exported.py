"""Pods read back from a cluster, whose `nodeName` the scheduler wrote.

For `check` alone. On CREATE a client can send any status, so the webhook must not go by one.
"""

from gpupool.admission import AdmissionSettings, Decision, admit_pod
from gpupool.admission.edits import remove
from gpupool.dialects import Code, Problem, Severity
from gpupool.dialects.pod_view import Json, dig

_NODE_NAME = ("spec", "nodeName")


def is_exported_pod(manifest: Json) -> bool:
    # The items of the API's own PodList have no kind.
    stored = dig(manifest, "metadata", "uid") or dig(manifest, "status", "phase")
    return manifest.get("kind") in ("Pod", None) and bool(stored)


def admit_exported_pod(pod: Json, settings: AdmissionSettings) -> Decision:
    decision = admit_pod(pod, settings)
    if not any(problem.code is Code.NODE_NAME_ON_SHARE for problem in decision.errors):
        return decision
    unbound = admit_pod(remove(pod, _NODE_NAME), settings)
    detail = "was written by the scheduler. Remove it before the pod is created again, or that is refused."
    warning = Problem(Severity.WARNING, Code.NODE_NAME_ON_SHARE, _NODE_NAME, detail)
    return Decision(unbound.mutated, (*unbound.problems, warning), unbound.request)
