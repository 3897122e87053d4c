"""What the checks are given. Times are of the monotonic clock, which the sandbox's machines share."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    check: str
    subject: str  # a lasting fault is reported once for each
    detail: str


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    minor: int
    usable_mib: int
    used_mib: int = 0
    processes: dict[int, int] = field(default_factory=dict)  # MiB by PID
    has_instances: bool = False


@dataclass(frozen=True)
class Ask:
    """What a manifest means. The workloads state it in variables, so that no dialect is parsed here."""

    kind: str = "share"  # or elastic, whole, mig
    cards: int = 1
    mib: int = 0
    percent: int = 0  # of a card's memory, in place of `mib`
    compute: int = 0

    @classmethod
    def of(cls, variables):
        if "ASKED_KIND" not in variables:
            return None
        numbers = (int(variables[f"ASKED_{name}"]) for name in ("CARDS", "MIB", "PERCENT", "COMPUTE"))
        return cls(variables["ASKED_KIND"], *numbers)

    def variables(self):
        return {f"ASKED_{name.upper()}": str(value) for name, value in vars(self).items()}

    def mib_on(self, card):
        return self.mib or card.usable_mib * self.percent // 100


@dataclass(frozen=True)
class Container:
    """A running one, as the runtime has it."""

    id: str
    pid: int
    pod_uid: str
    pod: str
    name: str
    ask: Ask | None = None
    minors: frozenset[int] = frozenset()  # of its /dev/nvidiaN
    capabilities: frozenset[str] = frozenset()  # the device nodes of its MIG instances
    limits: dict[str, tuple[int, int]] | None = None  # MiB and percent by UUID, from its mounted file
    elastic: bool = False

    def __str__(self):
        return f"{self.pod}/{self.name}"


@dataclass(frozen=True)
class Look:
    """One node at one moment."""

    node: str
    cards: list[Card]
    containers: list[Container]
    owners: dict[int, str] = field(default_factory=dict)  # the container ID of each GPU process that lives


@dataclass
class Fault:
    kind: str
    node: str = ""
    card: int | None = None
    seconds: float = 0
    began: float = 0
    struck: float = 0  # later than `began` for a killed kubelet: when it was known to be dead
    ended: float = float("inf")
    target: str = ""  # the UUID of the card or the UID of the pod that it hit


@dataclass(frozen=True)
class Entry:
    """A line that a tenant wrote in its node's journal."""

    at: float
    pod_uid: str
    container: str
    event: str
    detail: str = ""


@dataclass
class Life:
    """What the API server has said of one pod."""

    uid: str
    name: str
    kind: str
    created: float
    priority: int = 0
    node: str = ""
    cards: frozenset[str] = frozenset()
    serves: str = ""  # of a server pod: its tenant's UID
    workload: str = ""
    bound: float | None = None
    deleted: float | None = None  # when the watch showed it
    asked_to_go: float | None = None  # by the API server's stamp, unless the pod went unseen
    evicted: float | None = None
    failed: float | None = None  # before anyone deleted it
    refusal: str = ""  # the kubelet's
    last_status: str = ""


@dataclass(frozen=True)
class Record:
    """All that tenants' troubles are judged by."""

    lives: dict[str, Life]  # by UID
    journal: list[Entry]
    faults: list[Fault]
    registrations: dict[str, list[float]] = field(default_factory=dict)  # of device plugins, by node
    emptied: float = float("inf")  # when the run began to delete everything
    node_listings: dict[str, list[float]] = field(default_factory=dict)  # when each kubelet read its Node
