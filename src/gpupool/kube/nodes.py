"""Nodes, cut down to what placement reads."""

from gpupool.kube.constraints import Taint
from gpupool.kube.objects import Amounts, Metadata, Object, Part
from gpupool.model.names import GROUP
from gpupool.model.request import Policy

NODES = "/api/v1/nodes"
_POLICIES = {"pack": Policy.PACK, "binpack": Policy.PACK, "spread": Policy.SPREAD, "priced": Policy.PRICED}


class _Spec(Part, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _Status(Part, frozen=True):
    allocatable: Amounts = Amounts()


class Node(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def slim(self) -> "Node":
        return Node(Metadata(name=self.metadata.name, uid=self.metadata.uid).slim())

    @property
    def card_policy(self) -> Policy | None:
        labels = self.metadata.labels
        return _POLICIES.get(
            (labels.get(f"{GROUP}/policy") or labels.get("ack.node.gpu.placement", "")).lower()
        )

    @property
    def barring_taints(self) -> tuple[Taint, ...]:
        """Those that keep out a pod that does not tolerate them. A cordon is one before its taint is set."""
        cordon = (Taint("node.kubernetes.io/unschedulable", "NoSchedule"),) * self.spec.unschedulable
        return (*cordon, *(taint for taint in self.spec.taints if taint.effect != "PreferNoSchedule"))
