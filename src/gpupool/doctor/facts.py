"""What is known of a node. Collectors fill these in and rules judge them. None always means unknown."""

from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from gpupool.doctor.versions import Version

T = TypeVar("T")
Keys = tuple[str, ...]


@dataclass(frozen=True)
class Seen(Generic[T]):
    """A value, and the evidence for it. `file` and `keys` are set where a configuration file holds it."""

    value: T
    where: str
    file: str = ""
    keys: Keys = ()


@dataclass(frozen=True)
class Hit:
    """A log line that shows the fault `id`. A weak one counts only where nothing else explains the log."""

    id: str
    source: str
    line: int
    text: str
    weak: bool = False

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}: {self.text}"


@dataclass(frozen=True)
class PciDevice:
    address: str
    device_id: str
    driver: str | None

    @property
    def where(self) -> str:
        return f"/sys/bus/pci/devices/{self.address}: NVIDIA device {self.device_id}"


@dataclass(frozen=True)
class Hardware:
    gpus: tuple[PciDevice, ...] | None
    switches: tuple[PciDevice, ...] = ()
    has_device_nodes: bool = False
    # Whether /dev/char links to NVIDIA's devices.
    has_char_links: bool | None = None
    uuids: tuple[Seen[str], ...] = ()

    @property
    def own_gpus(self) -> tuple[PciDevice, ...]:
        """Those not set aside for virtual machines."""
        return tuple(gpu for gpu in self.gpus or () if gpu.driver != "vfio-pci")


@dataclass(frozen=True)
class Driver:
    # The evidence for each loaded kernel module, by name.
    modules: dict[str, str] | None
    loaded: Seen[str] | None
    library: Seen[str] | None
    # Whether a module was built for the running kernel.
    built: Seen[bool] | None = None

    @property
    def is_loaded(self) -> bool | None:
        if self.loaded:
            return True
        return None if self.modules is None else "nvidia" in self.modules


@dataclass(frozen=True)
class FabricManager:
    installed: bool | None = None
    running: bool | None = None
    last_failure: str | None = None


@dataclass(frozen=True)
class Kubelet:
    present: bool = False
    endpoint: Seen[str] | None = None
    cgroup_driver: Seen[str] | None = None
    cpu_policy: Seen[str] | None = None
    checkpoint_policy: Seen[str] | None = None


@dataclass(frozen=True)
class Handler:
    name: str
    binary: Seen[str]
    systemd_cgroups: Seen[bool] | None
    binary_exists: bool | None = None

    @property
    def is_nvidia(self) -> bool:
        return "nvidia" in self.binary.value


@dataclass(frozen=True)
class Engine:
    name: Literal["containerd", "docker", "crio", "k3s", "rke2"]
    # The file that holds its runtimes, and the table in it.
    file: str
    table: Keys
    # False if a part of the configuration could not be read, so that no setting is certain.
    complete: bool
    default: Seen[str]
    handlers: tuple[Handler, ...] = ()
    reads_cdi: bool = False
    # How many of containerd's files have a CRI section.
    sections: int = 1
    # Handlers that someone wrote where the engine does not look, and other reasons for their absence.
    unread_drop_ins: tuple[Seen[str], ...] = ()
    in_system_file: tuple[Seen[str], ...] = ()
    remarks: tuple[str, ...] = ()

    @property
    def nvidia_handlers(self) -> tuple[Handler, ...]:
        """The default one first, then the one that the usual RuntimeClass names."""
        found = (handler for handler in self.handlers if handler.is_nvidia)
        return tuple(sorted(found, key=lambda each: (each.name != self.default.value, each.name != "nvidia")))

    def handler(self, name: str) -> Handler | None:
        return next((handler for handler in self.handlers if handler.name == name), None)


@dataclass(frozen=True)
class CdiSpec:
    file: str
    kind: str
    driver_versions: tuple[Seen[str], ...]
    device_names: frozenset[str]


@dataclass(frozen=True)
class Toolkit:
    mode: Seen[str] | None = None
    no_cgroups: Seen[bool] | None = None
    # Set where the engine calls the legacy hook itself, with no NVIDIA runtime between.
    direct_hook: str | None = None
    # Those in force; None if one could not be read.
    cdi_specs: tuple[CdiSpec, ...] | None = ()
    # A copy of a node often lacks /run, and with it the specs that programs write at their start.
    sees_run: bool = True


@dataclass(frozen=True)
class Plugin:
    """NVIDIA's device plugin, as its newest log shows it."""

    failure: str | None = None
    # Faults of cards and of the MIG layout that it has logged.
    hits: tuple[Hit, ...] = ()
    passes_device_specs: Seen[bool] | None = None
    uses_cdi: Seen[bool] | None = None


@dataclass(frozen=True)
class Node:
    hardware: Hardware
    driver: Driver
    fabric: FabricManager
    kubelet: Kubelet
    engine: Engine | None
    toolkit: Toolkit
    plugin: Plugin | None
    # The evidence that gpupool's agent serves this node.
    gpupool: str | None
    # From the kernel's log and the driver pod's.
    driver_hits: tuple[Hit, ...]
    # By component: toolkit, runc, containerd, kubelet, systemd, fabric-manager.
    versions: dict[str, Seen[Version]] = field(default_factory=dict)


@dataclass(frozen=True)
class ClusterNode:
    """A node that has a GpuNode."""

    name: str
    capacity: dict[str, str]
    allocatable: dict[str, str]
    agent_version: str = ""
    agent_alive: bool | None = None
    not_ready: str | None = None
    # Another stack has it, so that stack's plugin and resources belong there.
    observed: bool = False
    # Of its bring-up. Empty under a release that has none.
    stage: str = ""
    stage_message: str = ""
    stage_failed: bool = False
    unhealthy_cards: tuple[str, ...] = ()
    cordoned_cards: tuple[str, ...] = ()


@dataclass(frozen=True)
class ClusterPod:
    name: str
    node: str
    images: tuple[str, ...]
    host_paths: tuple[str, ...]
    # Its app.kubernetes.io/component, if it is one of gpupool's own.
    component: str | None = None


@dataclass(frozen=True)
class RemoteLeg:
    node: str
    cards: int
    # Why its server pod does not serve, if that shows.
    trouble: str | None = None


@dataclass(frozen=True)
class RemoteTenant:
    name: str
    node: str
    legs: tuple[RemoteLeg, ...]
    # False also for a pod that has been connecting for too long.
    reaches_cards: bool


@dataclass(frozen=True)
class Cluster:
    nodes: tuple[ClusterNode, ...] = ()
    pods: tuple[ClusterPod, ...] = ()
    server_version: str = ""
    chart_version: str = ""
    webhook_failure: str | None = None
    remote_tenants: tuple[RemoteTenant, ...] = ()
