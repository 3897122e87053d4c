"""Which container an Allocate call is for. The call itself names only device IDs.

The kubelet admits one pod at a time and serves its containers in start order. So the call is for the
first container still without devices, in the one active pod that has such a container.
"""

from collections.abc import Container as Membership
from dataclasses import dataclass

from gpupool.agent.containers.kubelet import KubeletView
from gpupool.kube.pods import Container, Pod


@dataclass(frozen=True)
class Candidate:
    pod: Pod
    container: str

    def __str__(self) -> str:
        return f"{self.pod.full_name} (container {self.container})"


def candidates(
    view: KubeletView,
    resource: str,
    count: int,
    *,
    served_ever: Membership[tuple[str, str]],
    served_lately: Membership[tuple[str, str]],
) -> list[Candidate]:
    """The two memories hold (pod UID, container): the kubelet does not list what init containers hold.
    `served_lately` goes back to when this kubelet connected."""
    new: list[Candidate] = []
    forgotten: list[Candidate] = []
    for pod in view.pods:
        held = view.holdings.get((pod.metadata.namespace, pod.metadata.name))
        if held is None or pod.finished:
            continue
        lacking = [c for c in pod.all_containers if c.asks_for(resource) and (c.name, resource) not in held]
        if pod.status.start_time is None:
            # A kubelet that died before it had noted our answer asks again.
            done = [c for c in pod.spec.init_containers if (pod.metadata.uid, c.name) in served_ever]
            new += _next(pod, [c for c in lacking if c not in done], served_lately, resource, count)
        elif any(container not in pod.spec.init_containers for container in lacking):
            # A kubelet that has lost its checkpoint asks again for pods that it started long ago.
            forgotten += _next(pod, lacking, served_lately, resource, count)
    return new or forgotten


def _next(
    pod: Pod, lacking: list[Container], served: Membership[tuple[str, str]], resource: str, count: int
) -> list[Candidate]:
    container = next((c for c in lacking if (pod.metadata.uid, c.name) not in served), None)
    if container is None or container.resources.limits[resource] != str(count):
        return []
    return [Candidate(pod, container.name)]
