"""The GpuQuota resource."""

import math
from fractions import Fraction

import msgspec

from gpupool.kube.objects import Object, Part
from gpupool.model import names
from gpupool.model.quantity import parse_quantity
from gpupool.model.quota import CARD, Bound, Quota
from gpupool.model.sizes import MIB

GPU_QUOTAS = f"/apis/{names.API_VERSION}/gpuquotas"


class Figures(Part, frozen=True):
    cards: float | None = None
    memory: str | None = None
    compute: int | None = None

    @property
    def bound(self) -> Bound:
        return Bound(
            None if self.cards is None else math.floor(Fraction(str(self.cards)) * CARD),
            None if self.memory is None else math.floor((parse_quantity(self.memory) or 0) / MIB),
            self.compute,
        )


class _Spec(Part, frozen=True):
    model: str | None = None
    guarantee: Figures | None = None
    ceiling: Figures | None = None


class QuotaStatus(Part, frozen=True):
    used: Figures | None = None
    # The part of `used` beyond the guarantee, which others may take back.
    borrowed: Figures | None = None
    pending_pods: int = 0
    # For `kubectl get`, which cannot join fields.
    summary: dict[str, str] = msgspec.field(default_factory=dict)
    message: str = ""


class GpuQuota(Object, frozen=True):
    spec: _Spec = _Spec()
    status: QuotaStatus | None = None

    @property
    def path(self) -> str:
        return (
            f"/apis/{names.API_VERSION}/namespaces/{self.metadata.namespace}/gpuquotas/{self.metadata.name}"
        )

    @property
    def quota(self) -> Quota:
        spec = self.spec
        return Quota(
            namespace=self.metadata.namespace,
            name=self.metadata.name,
            model=spec.model,
            guarantee=spec.guarantee.bound if spec.guarantee else None,
            ceiling=spec.ceiling.bound if spec.ceiling else None,
        )
