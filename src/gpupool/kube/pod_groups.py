"""The PodGroups of the coscheduling plugin and of Volcano, which agree on what gpupool reads."""

from gpupool.kube.objects import Object, Part
from gpupool.kube.pods import LARGEST_GROUP

VOLCANO_API = "scheduling.volcano.sh/v1beta1"
POD_GROUP_APIS = ("scheduling.x-k8s.io/v1alpha1", "scheduling.sigs.k8s.io/v1alpha1", VOLCANO_API)


class _Spec(Part, frozen=True):
    min_member: int = 1
    min_task_member: dict[str, int] | None = None


class _Status(Part, frozen=True):
    phase: str = ""


class PodGroup(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def size(self) -> int:
        of_tasks = sum((self.spec.min_task_member or {}).values())
        return min(max(self.spec.min_member, of_tasks, 1), LARGEST_GROUP)
