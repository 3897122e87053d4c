"""Pods, cut down to what gpupool reads, and what follows from that: size, group, health and Grant."""

import math
from contextlib import suppress
from functools import lru_cache

import msgspec

from gpupool.kube.constraints import Affinity, Port, SpreadConstraint, Toleration
from gpupool.kube.objects import Object, Part
from gpupool.model import names, stored
from gpupool.model.budget import Health
from gpupool.model.enforcement import LinkState
from gpupool.model.grant import Grant
from gpupool.model.host import LARGEST_AMOUNT, NO_HOST, Host
from gpupool.model.proposal import larger_of
from gpupool.model.quantity import parse_quantity
from gpupool.model.sizes import MIB

PODS = "/api/v1/pods"
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
# A tenant can write any number as the size of a pod group.
LARGEST_GROUP = 1_000_000


class Amounts(Part, frozen=True, gc=False):
    cpu: str = "0"
    memory: str = "0"
    share_slots: str | None = msgspec.field(default=None, name=names.SHARE_RESOURCE)

    @property
    def host(self) -> Host:
        return _host_of(self.cpu, self.memory)


@lru_cache(maxsize=4096)
def _host_of(cpu: str, memory: str) -> Host:
    amounts = (parse_quantity(cpu) or 0) * 1000, (parse_quantity(memory) or 0) / MIB
    return Host(*(min(max(math.ceil(amount), 0), LARGEST_AMOUNT) for amount in amounts))


class Resources(Part, frozen=True):
    limits: dict[str, str] = msgspec.field(default_factory=dict)
    requests: Amounts = Amounts()


class Container(Part, frozen=True):
    name: str
    resources: Resources = Resources()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()

    def asks_for(self, resource: str) -> bool:
        return self.resources.limits.get(resource, "0") != "0"

    @property
    def asks_for_cards(self) -> bool:
        for resource, amount in self.resources.limits.items():
            is_device = resource in names.DEVICE_RESOURCES or resource.startswith(names.MIG_RESOURCE_PREFIX)
            if is_device and amount != "0":
                return True
        return False


class PodSpec(Part, frozen=True):
    node_name: str = ""
    priority: int = 0
    init_containers: tuple[Container, ...] = ()
    containers: tuple[Container, ...] | None = None
    scheduler_name: str = ""
    scheduling_gates: tuple[Part, ...] = ()
    resources: Resources | None = None
    overhead: Amounts | None = None
    preemption_policy: str = ""
    termination_grace_period_seconds: int = 30
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity | None = None
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()


class ContainerState(Part, frozen=True):
    running: dict[str, object] | None = None
    terminated: dict[str, object] | None = None
    waiting: dict[str, object] | None = None


class ContainerStatus(Part, frozen=True):
    name: str
    container_id: str = msgspec.field(default="", name="containerID")
    state: ContainerState = ContainerState()
    ready: bool = False


class Condition(Part, frozen=True):
    type: str
    message: str = ""
    reason: str = ""
    status: str = ""


class PodStatus(Part, frozen=True):
    phase: str = "Pending"
    conditions: tuple[Condition, ...] = ()
    start_time: str | None = None
    nominated_node_name: str = ""
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.metadata.namespace}/pods/{self.metadata.name}"

    @property
    def full_name(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def all_containers(self) -> tuple[Container, ...]:
        return self.spec.init_containers + (self.spec.containers or ())

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def health(self) -> Health:
        if self.status.phase == "Pending":
            return Health.STARTING
        ready = any(each.type == "Ready" and each.status == "True" for each in self.status.conditions)
        return Health.READY if ready else Health.UNREADY

    @property
    def link_state(self) -> LinkState:
        """For a pod with remote cards."""
        tunnels = [
            each for each in self.status.init_container_statuses if each.name == names.TUNNEL_CONTAINER
        ]
        if any(each.ready for each in tunnels):
            return LinkState.CONNECTED
        # Its first readiness probe follows its start by a moment.
        return LinkState.UNREACHABLE if self.status.phase == "Running" else LinkState.CONNECTING

    @property
    def is_winding_up(self) -> bool:
        """Whether its containers have all ended, so that its sidecars are being stopped."""
        ended = [each.state.terminated is not None for each in self.status.container_statuses]
        return bool(self.metadata.deletion_timestamp or (ended and all(ended)))

    @property
    def start_failure(self) -> str | None:
        """Why one of its containers does not start, in the kubelet's words."""
        for each in self.status.init_container_statuses + self.status.container_statuses:
            waiting = each.state.waiting or {}
            if waiting.get("reason") not in (None, "ContainerCreating", "PodInitializing"):
                return f"container {each.name}: {waiting['reason']}: {waiting.get('message', '')}".strip(": ")
        return None

    @property
    def untried(self) -> bool:
        """Whether it is free to be scheduled, and no scheduler has given a verdict yet."""
        tried = any(each.reason in ("Unschedulable", "SchedulerError") for each in self.status.conditions)
        return not (tried or self.spec.node_name or self.spec.scheduling_gates)

    @property
    def asks_for_cards(self) -> bool:
        return any(container.asks_for_cards for container in self.all_containers)

    @property
    def host(self) -> Host:
        """The CPU and RAM that it asks for, counted as kube-scheduler counts them."""
        spec, staying, peak = self.spec, NO_HOST, NO_HOST
        for container in spec.init_containers:
            running = staying + container.resources.requests.host
            staying, peak = running if container.restart_policy == "Always" else staying, peak.peak(running)
        for container in spec.containers or ():
            staying += container.resources.requests.host
        # The API server sees to it that requests for the whole pod are no less than its containers'.
        peak = peak.peak(staying).peak(spec.resources.requests.host) if spec.resources else peak.peak(staying)
        return peak + spec.overhead.host if spec.overhead else peak

    @property
    def states_preferences(self) -> bool:
        """Whether it has affinity or topology spread that only kube-scheduler's scoring would honour."""
        return bool(self.spec.affinity and self.spec.affinity.has_preferences) or any(
            each.when_unsatisfiable == "ScheduleAnyway" for each in self.spec.topology_spread_constraints
        )

    @property
    def group(self) -> str | None:
        """The name of its pod group, by coscheduling's convention or by Volcano's."""
        labels, annotations = self.metadata.labels, self.metadata.annotations
        for entries, keys in ((labels, names.POD_GROUP_LABELS), (annotations, names.POD_GROUP_ANNOTATIONS)):
            for key in keys:
                if name := entries.get(key):
                    return name
        owner = self.metadata.controller if names.VOLCANO_MIN_MEMBER_ANNOTATION in annotations else None
        return f"{owner.kind.lower()}/{owner.name}" if owner else None

    @property
    def stated_group_size(self) -> int | None:
        text = self.metadata.labels.get(names.MIN_AVAILABLE_LABEL)
        text = text or self.metadata.annotations.get(names.VOLCANO_MIN_MEMBER_ANNOTATION, "")
        try:
            return min(max(int(text), 1), LARGEST_GROUP)
        except ValueError:
            return None

    @property
    def host_ports(self) -> set[tuple[str, int]]:
        return {
            (port.protocol, port.host_port) for c in self.all_containers for port in c.ports if port.host_port
        }

    def slim(self) -> "Pod":
        """Enough to name the pod and to say where it is, for keeping by the ten thousand."""
        return Pod(self.metadata.slim(), PodSpec(self.spec.node_name, self.spec.priority))

    def grant(self) -> Grant | None:
        """Raises UnreadableError. Pods that ask for no card skip the webhook, so their word is not taken."""
        text = self.metadata.annotations.get(names.GRANT_ANNOTATION)
        if text is None or not self.spec.node_name or not self.asks_for_cards:
            return None
        return stored.decode(text, Grant)

    def readable_grant(self) -> Grant | None:
        with suppress(stored.UnreadableError):
            return self.grant()
        return None

    def booked_grant(self) -> Grant | None:
        """What the ledger holds for it: during a resize, enough for either outcome."""
        grant, proposed = self.grant(), self.metadata.annotations.get(names.RESIZING_ANNOTATION)
        return larger_of(grant, stored.decode(proposed, Grant)) if grant and proposed else grant
