"""The fields of a pod that say where it may run."""

from collections.abc import Mapping

import msgspec

from gpupool.model.selector import Requirement, Selector

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class _Part(msgspec.Struct, frozen=True, rename="camel", gc=False):
    pass


class Taint(_Part, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(_Part, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or self.value == taint.value


class Port(_Part, frozen=True):
    host_port: int = 0
    protocol: str = "TCP"


class NodeTerm(_Part, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """An empty term matches nothing."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.matches(labels) for each in self.match_expressions)
            and all(each.matches({"metadata.name": name}) for each in self.match_fields)
        )


class NodeTerms(_Part, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()

    def match(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)


class NodeAffinity(_Part, frozen=True):
    required: NodeTerms | None = msgspec.field(default=None, name=REQUIRED)
    preferred: tuple[_Part, ...] = msgspec.field(default=(), name=_PREFERRED)


class PodTerm(_Part, frozen=True):
    topology_key: str = ""
    label_selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None

    def selects(self, own_namespace: str, namespace: str, labels: Mapping[str, str]) -> bool:
        """A selector of namespaces is taken to select them all."""
        in_scope = self.namespace_selector is not None or namespace in (self.namespaces or (own_namespace,))
        return in_scope and self.label_selector is not None and self.label_selector.matches(labels)


class PodAffinity(_Part, frozen=True):
    required: tuple[PodTerm, ...] = msgspec.field(default=(), name=REQUIRED)
    preferred: tuple[_Part, ...] = msgspec.field(default=(), name=_PREFERRED)


class Affinity(_Part, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()

    @property
    def has_preferences(self) -> bool:
        return bool(
            self.node_affinity.preferred or self.pod_affinity.preferred or self.pod_anti_affinity.preferred
        )


NO_AFFINITY = Affinity()


class SpreadConstraint(_Part, frozen=True):
    when_unsatisfiable: str = ""
    topology_key: str = ""
    max_skew: int = 1
    min_domains: int = 1
    label_selector: Selector | None = None
