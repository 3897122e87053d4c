"""Which nodes a pod's selector, node affinity and tolerations let it go to, whatever room they have."""

import sys
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpupool.kube.constraints import NO_AFFINITY, Taint, Toleration
from gpupool.kube.nodes import Node
from gpupool.kube.pods import Pod, PodSpec
from gpupool.scheduling.lineups import Domains

HOSTNAME = "kubernetes.io/hostname"
REMEMBERED_RULES = 256


class _Traits(NamedTuple):
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]


class NodeRules:
    def __init__(self) -> None:
        self._traits: dict[str, _Traits] = {}
        self._allowed: dict[object, frozenset[str]] = {}
        self._domains: dict[str, Domains] = {}

    def changed(self, node: Node) -> bool:
        """Returns whether any rule could now come out otherwise."""
        name, labels, taints = node.metadata.name, node.metadata.labels, node.barring_taints
        if self._traits.get(name) == (labels, taints):
            return False
        self.removed(name)
        self._traits[name] = _Traits(
            {sys.intern(key): sys.intern(value) for key, value in labels.items()}, taints
        )
        return True

    def removed(self, name: str) -> None:
        self._traits.pop(name, None)
        self._allowed.clear()
        self._domains.clear()

    @property
    def names(self) -> Collection[str]:
        return self._traits.keys()

    def labels(self, name: str) -> Mapping[str, str]:
        return self._traits[name].labels if name in self._traits else {}

    def allowed(self, pod: Pod) -> frozenset[str]:
        spec = pod.spec
        required = (spec.affinity or NO_AFFINITY).node_affinity.required
        key = tuple((spec.node_selector or {}).items()), spec.tolerations, required
        if key not in self._allowed:
            if len(self._allowed) == REMEMBERED_RULES:
                self._allowed.clear()
            self._allowed[key] = frozenset(
                name
                for name in self._traits
                if self.is_selected(pod, name) and not self.untolerated(pod, name)
            )
        return self._allowed[key]

    def tolerated(self, tolerations: tuple[Toleration, ...]) -> frozenset[str]:
        return self.allowed(Pod(spec=PodSpec(tolerations=tolerations)))

    def is_selected(self, pod: Pod, name: str) -> bool:
        labels, required = self.labels(name), (pod.spec.affinity or NO_AFFINITY).node_affinity.required
        selected = (pod.spec.node_selector or {}).items() <= labels.items()
        return selected and (required is None or required.match(name, labels))

    def untolerated(self, pod: Pod, name: str) -> list[Taint]:
        tolerations = pod.spec.tolerations
        return [
            taint
            for taint in self._traits[name].taints
            if not any(each.tolerates(taint) for each in tolerations)
        ]

    def domains(self, topology_key: str) -> Domains:
        if topology_key not in self._domains:
            labelled = ((name, traits.labels.get(topology_key)) for name, traits in self._traits.items())
            self._domains[topology_key] = {name: value for name, value in labelled if value is not None}
        return self._domains[topology_key]

    def spread_domains(self, pod: Pod, topology_key: str) -> Domains:
        """As kube-scheduler counts them by default: with the pod's node affinity, and blind to taints."""
        return {
            node: value for node, value in self.domains(topology_key).items() if self.is_selected(pod, node)
        }
