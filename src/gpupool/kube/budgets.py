"""PodDisruptionBudgets."""

from gpupool.kube.objects import Object, Part
from gpupool.model.budget import Budget
from gpupool.model.selector import Selector

DISRUPTION_BUDGETS = "/apis/policy/v1/poddisruptionbudgets"


class _Spec(Part, frozen=True):
    selector: Selector | None = None
    unhealthy_pod_eviction_policy: str = ""


class _Status(Part, frozen=True):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class DisruptionBudget(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def budget(self) -> Budget:
        spec, status = self.spec, self.status
        is_kept = status.current_healthy >= status.desired_healthy > 0
        lets_unready_go = is_kept or spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        return Budget(spec.selector, status.disruptions_allowed, lets_unready_go)
