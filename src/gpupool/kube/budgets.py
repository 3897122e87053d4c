"""PodDisruptionBudgets."""

from gpupool.kube.objects import Object, Part
from gpupool.model.selector import Selector

DISRUPTION_BUDGETS = "/apis/policy/v1/poddisruptionbudgets"


class _Spec(Part, frozen=True):
    selector: Selector | None = None


class _Status(Part, frozen=True):
    disruptions_allowed: int = 0


class DisruptionBudget(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()
