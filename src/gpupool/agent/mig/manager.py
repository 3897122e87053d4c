"""MIG on a Kubernetes node: follows the Node's labels, and says which cards take pods."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import field
from msgspec.structs import replace

from gpupool.agent.containers.pods import NodePods
from gpupool.agent.device_plugin.custody import Custody
from gpupool.agent.hardware.driver_files import DriverFiles
from gpupool.agent.hardware.machine import Machine
from gpupool.agent.hardware.mig_capabilities import capability_nodes
from gpupool.agent.mig.reshaper import Reshaper, State
from gpupool.agent.mig.vacancy import Vacancy
from gpupool.agent.settings import AgentSettings
from gpupool.errors import GpupoolError
from gpupool.kube.client import ApiClient
from gpupool.kube.events import EventRecorder
from gpupool.kube.nodes import NODES
from gpupool.kube.objects import Object, Part
from gpupool.kube.watch import Watch
from gpupool.model.card import Card, MigStrategy
from gpupool.model.names import WHOLE_CARD_RESOURCE
from gpupool.model.pool_names import MIG_STRATEGY_LABEL
from gpupool.service import background, wait_at_most

CONFIG_LABEL = "nvidia.com/mig.config"
STATE_LABEL = f"{CONFIG_LABEL}.state"
# The GPU Operator's MIG manager runs where this is true. Its pod may be restarting, so the label counts too.
THEIR_LABEL, THEIR_APP = "nvidia.com/gpu.deploy.mig-manager", "nvidia-mig-manager"
THEIR_STRATEGY_LABEL = "nvidia.com/mig.strategy"
UNDER_WAY = (State.PENDING, State.REBOOTING)


class _Status(Part, frozen=True):
    allocatable: dict[str, str] = field(default_factory=dict)


class _Node(Object, frozen=True):
    status: _Status = _Status()


def strategy_of(node: Object) -> MigStrategy | None:
    """gpupool labels no node that it only observes, so there the other stack's label is followed."""
    labels = node.metadata.labels
    stated = labels.get(MIG_STRATEGY_LABEL) or labels.get(THEIR_STRATEGY_LABEL, MigStrategy.SINGLE)
    return next((each for each in MigStrategy if each == stated), None)


def resource_of(card: Card) -> str:
    return card.mig.resource if card.mig else WHOLE_CARD_RESOURCE


class MigManager:
    def __init__(
        self,
        settings: AgentSettings,
        api: ApiClient,
        node: Object,
        machine: Machine,
        pods: NodePods,
        custody: Custody,
        vacancy: Vacancy,
        events: EventRecorder,
        look_again: Callable[[], None],
    ) -> None:
        self._machine, self._pods, self._events = machine, pods, events
        self._look_again, self._custody, self._state_dir = look_again, custody, Path(settings.state_dir)
        self._node = _Node(metadata=node.metadata)
        self._reshaper = Reshaper(machine, vacancy, settings.mig_configs, self._tell, look_again)
        query = {"fieldSelector": f"metadata.name={node.metadata.name}"}
        self._watch = Watch(api, NODES, _Node, query=query, changed=self._follow, removed=lambda _: None)
        self._step_now, self._started = asyncio.Event(), asyncio.Event()
        self._stepped_for: object = None
        self._left_to_them: str | None = None
        self._announced = node.metadata.labels.get(STATE_LABEL)
        # By UUID and resource: those that the Node's allocatable counts, and whether any is not counted yet.
        self._counted: set[tuple[str, str]] = set()
        self._settling = False
        self._node_errors: dict[str, str | None] = {}

    async def start(self) -> None:
        """Comes before the first report, which must not open the cards that an earlier agent had closed."""
        await self._watch.synced.wait()
        await self._reshaper.plan(self._wanted())
        self._started.set()

    async def run(self) -> None:
        async with background(self._watch.run()):
            await self._started.wait()
            while True:
                self._step_now.clear()
                await wait_at_most(self._step_now, await self._reshaper.step(self._wanted))

    def with_device_nodes(self, cards: Sequence[Card], files: DriverFiles) -> tuple[Card, ...]:
        """An instance whose nodes cannot be had is out of service, since its pod would fail for good."""
        known, self._node_errors = self._node_errors, {}
        for card in cards:
            if mig := self._machine.facts[card.uuid].mig:
                try:
                    if known.get(card.uuid, "unseen"):
                        capability_nodes(files, self._state_dir, mig)
                    self._node_errors[card.uuid] = None
                except GpupoolError as error:
                    self._node_errors[card.uuid] = str(error)
        return tuple(
            replace(card, healthy=False, unhealthy_reason=cause)
            if (cause := self._node_errors.get(card.uuid))
            else card
            for card in cards
        )

    def with_closures(self, cards: Sequence[Card]) -> tuple[Card, ...]:
        """Marks those about to change, and new ones to which the kubelet would not yet admit a pod."""
        if (seen := (self._wanted(), self._machine.inventory)) != self._stepped_for:
            self._stepped_for = seen
            self._step_now.set()
        uncounted, closed = self._uncounted(cards), self._reshaper.closed
        self._settling = bool(uncounted)
        return tuple(
            replace(card, reshaping=True) if card.uuid in uncounted or card.card_uuid in closed else card
            for card in cards
        )

    def state_labels(self) -> dict[str, str]:
        state = self._reshaper.state
        if state is State.SUCCESS and self._settling and self._announced in UNDER_WAY:
            state = State.PENDING
        if state is State.SUCCESS and self._announced not in (None, state):
            self._tell(
                "MigConfigApplied", f"{CONFIG_LABEL}={self._wanted()}: the cards have that shape.", False
            )
        self._announced = state
        return {STATE_LABEL: state.value} if state else {}

    def _uncounted(self, cards: Sequence[Card]) -> set[str]:
        """The kubelet fails a pod that asks for more than its Node shows, which lags by up to 10 s."""
        healthy = {(card.uuid, resource_of(card)) for card in cards if card.healthy}
        counts = Counter(resource for _, resource in healthy)
        shown = {resource: int(n) for resource, n in self._node.status.allocatable.items() if n.isdigit()}
        facts, labelled = self._machine.facts, CONFIG_LABEL in self._node.metadata.labels
        uncounted = {
            (uuid, resource)
            for uuid, resource in healthy - self._counted
            if self._custody.advertises(resource) and shown.get(resource, 0) < counts[resource]
            if facts[uuid].mig or (facts[uuid].mig_capable and labelled)
        }
        self._counted = healthy - uncounted
        return {uuid for uuid, _ in uncounted}

    def _wanted(self) -> str | None:
        labels = self._node.metadata.labels
        name = labels.get(CONFIG_LABEL)
        if not name or not self._custody.serving:
            return None
        apps = (pod.metadata.labels.get("app") for pod in self._pods.all.values())
        if labels.get(THEIR_LABEL, "false") == "false" and THEIR_APP not in apps:
            self._left_to_them = None
            return name
        if name != self._left_to_them:
            self._left_to_them = name
            advice = f"To have gpupool do it, set {THEIR_LABEL}=false on the node."
            self._tell(
                "MigLeftToOperator", f"{CONFIG_LABEL}={name} is left to NVIDIA's MIG manager. {advice}", False
            )
        return None

    def _follow(self, node: _Node) -> None:
        before, self._node = self._node, node
        self._machine.strategy = strategy_of(node)
        if node.metadata.labels != before.metadata.labels or (
            self._settling and node.status != before.status
        ):
            self._step_now.set()
            self._look_again()

    def _tell(self, reason: str, message: str, warning: bool) -> None:
        self._events.record("Node", self._node.metadata, reason, message, warning=warning)
