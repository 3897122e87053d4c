"""Other schedulers' waiting pods. They cannot see held room, and go for the CPU and RAM that victims free.

If one of them and a preemptor are bound at once, the kubelet fails the second for good.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gpupool.kube.pods import Pod, PodSpec
from gpupool.model.host import NO_HOST, Host
from gpupool.picture.node_rules import NodeRules
from gpupool.scheduling.allotting import covers


class _Rival(NamedTuple):
    rules: Pod
    host: Host
    # Its scheduler has said so. Otherwise it may be new, or wait for a volume, or have no scheduler at all.
    lacks_room: bool


class Rivals:
    def __init__(self, rules: NodeRules, own_scheduler: str) -> None:
        self._rules, self._own_scheduler = rules, own_scheduler
        self._waiting: dict[str, _Rival] = {}

    def pod_changed(self, pod: Pod) -> None:
        spec, uid = pod.spec, pod.metadata.uid
        is_waiting = not (spec.node_name or spec.scheduling_gates or pod.metadata.deletion_timestamp)
        if not is_waiting or spec.scheduler_name == self._own_scheduler or pod.asks_for_cards:
            self._waiting.pop(uid, None)
        elif (host := pod.host) != NO_HOST:
            rules = PodSpec(
                node_selector=spec.node_selector, tolerations=spec.tolerations, affinity=spec.affinity
            )
            lacks_room = any("Insufficient" in each.message for each in pod.status.conditions)
            self._waiting[uid] = _Rival(Pod(spec=rules), host, lacks_room)

    def pod_removed(self, pod: Pod) -> None:
        self._waiting.pop(pod.metadata.uid, None)

    def might_take(self, node: str, free: Host, needed: Host) -> bool:
        """Whether any of them could leave less than `needed` of what is `free`."""
        return self._take(self._waiting.values(), node, free, needed)

    def will_take(self, node: str, free: Host, freed: Host, needed: Host) -> bool:
        """The same once more is `freed`, for those that are known to be waiting for just that."""
        eager = (each for each in self._waiting.values() if each.lacks_room and not covers(free, each.host))
        return self._take(eager, node, free + freed, needed)

    def _take(self, rivals: Iterable[_Rival], node: str, free: Host, needed: Host) -> bool:
        for rival in rivals:
            if covers(free, rival.host) and node in self._rules.allowed(rival.rules):
                free -= rival.host
                if not covers(free, needed):
                    return True
        return False
