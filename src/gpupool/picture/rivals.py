"""Other schedulers' waiting pods. They cannot see held room, and go for the CPU and RAM that victims free.

If one of them and a preemptor are bound at once, the kubelet fails the second for good.
"""

from msgspec.structs import replace

from gpupool.kube.objects import Pod, PodSpec
from gpupool.model.host import NO_HOST, Host
from gpupool.picture.node_rules import NodeRules
from gpupool.scheduling.allotting import covers


class Rivals:
    def __init__(self, rules: NodeRules, own_scheduler: str) -> None:
        self._rules, self._own_scheduler = rules, own_scheduler
        self._waiting: dict[str, tuple[Pod, Host]] = {}

    def pod_changed(self, pod: Pod) -> None:
        spec, uid = pod.spec, pod.metadata.uid
        if (
            spec.node_name
            or spec.scheduling_gates
            or spec.scheduler_name == self._own_scheduler
            or pod.asks_for_cards
        ):
            self._waiting.pop(uid, None)
        elif (host := pod.host) != NO_HOST:
            rules = PodSpec(
                node_selector=spec.node_selector, tolerations=spec.tolerations, affinity=spec.affinity
            )
            self._waiting[uid] = replace(pod.slim(), spec=rules), host

    def pod_removed(self, pod: Pod) -> None:
        self._waiting.pop(pod.metadata.uid, None)

    def could_take(self, node: str, free: Host, needed: Host, *, free_before: Host | None = None) -> bool:
        """Whether they could leave less than `needed` of what is `free`.

        One that `free_before` would have held is waiting for something else.
        """
        for pod, host in self._waiting.values():
            fits = covers(free, host) and not (free_before and covers(free_before, host))
            if fits and node in self._rules.allowed(pod):
                free -= host
                if not covers(free, needed):
                    return True
        return False
