"""Nodes, cut down to what placement reads."""

from gpupool.kube.constraints import Taint
from gpupool.kube.objects import Metadata, Object, Part
from gpupool.kube.pods import Amounts
from gpupool.model.card import NodePool
from gpupool.model.names import GROUP
from gpupool.model.request import Policy

NODES = "/api/v1/nodes"
_POLICIES = {"pack": Policy.PACK, "binpack": Policy.PACK, "spread": Policy.SPREAD, "priced": Policy.PRICED}
# Whether each value keeps a node for whole cards or for shares; None is both. The first label wins.
_POOLS: dict[str, dict[str, bool | None]] = {
    f"{GROUP}/pool": {"whole": True, "shared": False, "any": None},
    "ack.node.gpu.schedule": {
        **dict.fromkeys(("default", "topology", "mig"), True),
        **dict.fromkeys(("cgpu", "core_mem", "share", "mps"), False),
    },
}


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
    def pool(self) -> NodePool | None:
        for key, uses in _POOLS.items():
            if (value := self.metadata.labels.get(key)) in uses:
                return None if (whole := uses[value]) is None else NodePool(whole, f"{key}={value}")
        return None

    @property
    def barring_taints(self) -> tuple[Taint, ...]:
        """Those that keep out a pod that does not tolerate them. A cordon is one before its taint is set."""
        cordon = (Taint("node.kubernetes.io/unschedulable", "NoSchedule"),) * self.spec.unschedulable
        return (*cordon, *(taint for taint in self.spec.taints if taint.effect != "PreferNoSchedule"))
