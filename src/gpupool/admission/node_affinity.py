"""Turns `nodeName`, which skips the scheduler, into an affinity that goes through it."""

from gpupool.admission.edits import put, remove
from gpupool.dialects.pod_view import Json, Shapes, dig
from gpupool.dialects.problems import Problems

_REQUIRED = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
_TERMS = (*_REQUIRED, "nodeSelectorTerms")
_OPERATORS_VALIDATOR = "nvidia-device-plugin-validator"
_CORDON = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"}


def pin_by_affinity(pod: Json, node_name: str, problems: Problems) -> Json:
    shapes = Shapes(pod, problems)
    for depth in range(2, len(_REQUIRED) + 1):
        shapes.mapping(_REQUIRED[:depth])
    this_node = {"key": "metadata.name", "operator": "In", "values": [node_name]}
    # Terms are alternatives, so each must name the node. An empty one matches no node, and stays so.
    terms = []
    for index in range(len(shapes.sequence(_TERMS))):
        term = shapes.mapping((*_TERMS, index))
        fields = shapes.sequence((*_TERMS, index, "matchFields"))
        if (fields or term.get("matchExpressions")) and this_node not in fields:
            term = {**term, "matchFields": [*fields, this_node]}
        terms.append(term)
    # A GPU Operator's upgrade keeps the node cordoned until this pod has run there.
    if dig(pod, "metadata", "labels", "app") == _OPERATORS_VALIDATOR:
        tolerations = shapes.sequence(("spec", "tolerations"))
        if not problems.refused and _CORDON not in tolerations:
            pod = put(pod, ("spec", "tolerations"), [*tolerations, _CORDON])
    if problems.refused:
        return pod
    return remove(put(pod, _TERMS, terms or [{"matchFields": [this_node]}]), ("spec", "nodeName"))
