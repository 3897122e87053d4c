"""Events for what changed between two looks at the node."""

import time
from collections.abc import Callable

from gpupool.agent.accounting.causes import Stranger
from gpupool.agent.accounting.census import Holder, by_stranger, memory_mib_of
from gpupool.agent.accounting.usage import Look
from gpupool.agent.containers.pods import NodePods
from gpupool.kube.events import EventRecorder
from gpupool.kube.objects import Metadata
from gpupool.model.card import Card, Cause
from gpupool.model.sizes import format_mib

# A program that comes and goes is told of once, until it has stayed away this long.
FORGET_S = 600
# A pod's processes outlast it for a moment, and a new pod's may be seen before the pod is.
DELETED_POD_GRACE_S = 10
# Until its pod's status names the container, a process may be given a sibling's cause.
STATUS_GRACE_S = 2
MAX_NAMED_PIDS = 5
_ASK = "ask for nvidia.com/gpu or a share"
ADVICE = {
    Cause.HOST_PROCESS: f"It runs on the node itself. Run it in a pod, and {_ASK}.",
    Cause.DOCKER_CONTAINER: f"Docker started it outside Kubernetes. Run it in a pod, and {_ASK}.",
    Cause.OTHER_CONTAINER: f"Its container was started outside Kubernetes. Run it in a pod, and {_ASK}.",
    Cause.PRIVILEGED_POD: f"A privileged container opens every card. Remove privileged, and {_ASK}.",
    Cause.POD_VARIABLE: f"The pod sets NVIDIA_VISIBLE_DEVICES. Remove the variable, and {_ASK}.",
    Cause.IMAGE_VARIABLE: f"Its image sets NVIDIA_VISIBLE_DEVICES. Set that to void in the pod, or {_ASK}.",
    Cause.POD_DEVICE: f"The pod got the device another way, such as CDI or DRA. Instead, {_ASK}.",
    Cause.OTHER_PLUGIN: "Another device plugin served the pod. Create it again to give it a Grant.",
    Cause.DELETED_POD: "Its pod is gone. End the process on the node.",
}


class Notices:
    def __init__(
        self,
        events: EventRecorder,
        node: Metadata,
        pods: NodePods,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._events, self._node, self._pods, self._clock = events, node, pods, clock
        self._unhealthy: set[str] = set()
        self._exclusive: set[str] = set()
        self._overruns: set[tuple[str, str]] = set()
        # By card, cause and owner.
        self._present_since: dict[tuple[str, Cause, str], float] = {}
        self._told_and_last_seen: dict[tuple[str, Cause, str], float] = {}

    def tell(self, look: Look) -> None:
        self._tell_of_health(look)
        self._tell_of_compute_modes(look)
        self._tell_of_overruns(look)
        self._tell_of_strangers(look)

    def _tell_of_health(self, look: Look) -> None:
        for card in look.cards:
            if card.healthy == (card.uuid in self._unhealthy):
                reason = "CardRecovered" if card.healthy else "CardUnhealthy"
                message = f"{card.name} ({card.uuid}): {card.unhealthy_reason or 'back in service'}"
                self._events.record("Node", self._node, reason, message, warning=not card.healthy)
        self._unhealthy = {card.uuid for card in look.cards if not card.healthy}

    def _tell_of_compute_modes(self, look: Look) -> None:
        for card in look.cards:
            if card.exclusive and card.uuid not in self._exclusive:
                message = (
                    f"{card.name} ({card.uuid}) is in exclusive-process compute mode, so it takes whole-card "
                    f"pods only. To share it, run `nvidia-smi -i {card.index} -c DEFAULT` on the node."
                )
                self._events.record("Node", self._node, "CardExclusive", message)
        self._exclusive = {card.uuid for card in look.cards if card.exclusive}

    def _tell_of_overruns(self, look: Look) -> None:
        overruns = {(state.pod_uid, state.container): state.overrun for state in look.states if state.overrun}
        for (uid, container), overrun in overruns.items():
            if (uid, container) not in self._overruns:
                message = f"container {container} {overrun}. Its neighbours may run out of memory."
                self._events.record("Pod", look.pods[uid].subject, "OverGrant", message)
        self._overruns = set(overruns)

    def _tell_of_strangers(self, look: Look) -> None:
        now, before, self._present_since = self._clock(), self._present_since, {}
        told = {key: seen for key, seen in self._told_and_last_seen.items() if now - seen < FORGET_S}
        for card in look.cards:
            for stranger, holders in by_stranger(look.holders[card.uuid]).items():
                key = (card.uuid, stranger.cause, stranger.owner)
                since = self._present_since[key] = before.get(key, now)
                if now - since < _grace_s(stranger):
                    continue
                if key not in told and stranger.cause is not Cause.HOST_GRAPHICS:
                    self._tell_of_stranger(card, stranger, holders)
                told[key] = now
        self._told_and_last_seen = told

    def _tell_of_stranger(self, card: Card, stranger: Stranger, holders: list[Holder]) -> None:
        mib = memory_mib_of(holders)
        pids = ", ".join(str(holder.pid) for holder in holders[:MAX_NAMED_PIDS])
        message = (
            f"{stranger.cause}: {stranger.owner} (PID {pids}) holds {format_mib(mib) if mib else 'memory'} "
            f"on {card.name} ({card.uuid}) without a Grant. {ADVICE[stranger.cause]}"
        )
        self._events.record("Node", self._node, "UnaccountedUse", message)
        if pod := self._pods.all.get(holders[0].pod_uid or ""):
            self._events.record("Pod", pod.metadata, "UnaccountedUse", message)


def _grace_s(stranger: Stranger) -> float:
    if stranger.cause is Cause.DELETED_POD:
        return DELETED_POD_GRACE_S
    return STATUS_GRACE_S if stranger.pod and not stranger.container else 0
