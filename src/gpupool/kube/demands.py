"""What a pod needs of a node besides cards, CPU and RAM. Amounts are in thousandths."""

from collections import Counter
from fractions import Fraction

import msgspec

from gpupool.kube.constraints import NodeTerms
from gpupool.kube.objects import Object, Part
from gpupool.model.quantity import parse_quantity


class _Requests(Part, frozen=True):
    requests: dict[str, str] = msgspec.field(default_factory=dict)


class _Container(Part, frozen=True):
    resources: _Requests = _Requests()


class _ClaimSource(Part, frozen=True):
    claim_name: str


class _Volume(Part, frozen=True):
    name: str
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: Part | None = None


class _DemandsSpec(Part, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    resource_claims: tuple[Part, ...] = ()


class PodDemands(Object, frozen=True):
    """The fields of a pod that the watch leaves out."""

    spec: _DemandsSpec = _DemandsSpec()

    @property
    def requests(self) -> Counter[str]:
        total: Counter[str] = Counter({"pods": 1000})
        for container in self.spec.containers + self.spec.init_containers:
            total.update(_thousandths(container.resources.requests))
        return total


class _NodeAffinity(Part, frozen=True):
    required: NodeTerms | None = None


class _StorageSpec(Part, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    node_affinity: _NodeAffinity = _NodeAffinity()


class Storage(Object, frozen=True):
    """A PersistentVolume, or a claim on one."""

    spec: _StorageSpec = _StorageSpec()


class _Allocatable(Part, frozen=True):
    allocatable: dict[str, str] = msgspec.field(default_factory=dict)


class NodeCapacity(Object, frozen=True):
    status: _Allocatable = _Allocatable()

    @property
    def allocatable(self) -> dict[str, int]:
        return _thousandths(self.status.allocatable)


class RawList(Part, frozen=True):
    items: list[msgspec.Raw] | None = None


def _thousandths(quantities: dict[str, str]) -> dict[str, int]:
    return {name: int((parse_quantity(text) or Fraction()) * 1000) for name, text in quantities.items()}
