"""What is decided for one node: where it stands, and what is to be written or done."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpupool.bringup.operands.pod_parts import Revision
from gpupool.bringup.state.record import Record
from gpupool.bringup.state.snapshot import NodeView
from gpupool.model.pool_names import DRIVER_LABEL, TOOLKIT_LABEL, UPGRADE_LABEL, Stage

LABEL_OF = {Stage.DRIVER: DRIVER_LABEL, Stage.TOOLKIT: TOOLKIT_LABEL}
# The reason of a node that serves while it waits to be validated.
DEFERRED = "Deferred"


class Standing(NamedTuple):
    """Of one stage. One that is neither done nor failed is under way."""

    reason: str
    message: str = ""
    done: bool = False
    failed: bool = False


class Task(Enum):
    WAIT_FOR_JOBS = auto()
    DRAIN = auto()
    VALIDATE = auto()


class Errand(NamedTuple):
    """Work that takes many requests. It runs beside the reconciler, for as long as verdicts ask for it."""

    task: Task
    # Names all that the result depends on, so that an old result is never taken for a new one.
    key: str


@dataclass
class Verdict:
    view: NodeView
    labels: dict[str, str]
    record: Record
    stage: Stage = Stage.DISCOVERY
    standing: Standing = field(default=Standing("Probing"))
    # The stages that were reached.
    passed: dict[Stage, Standing] = field(default_factory=dict)
    has_cards: bool = False
    needs_probe: bool = False
    wanted: dict[Stage, Revision] = field(default_factory=dict)
    errand: Errand | None = None
    # Why a change to the GpuPool cannot reach this node, which runs on as it is.
    problem: str = ""

    @classmethod
    def unchanged(cls, view: NodeView) -> "Verdict":
        return cls(view, dict(view.labels), view.record)

    @property
    def is_skipped(self) -> bool:
        """Whether upgrades go on without it."""
        return self.labels.get(UPGRADE_LABEL) == "skip"

    @property
    def outdated(self) -> list[Stage]:
        """The parts that run, in another revision than is wanted."""
        return [
            stage
            for stage, each in self.wanted.items()
            if self.labels.get(LABEL_OF[stage], each.id) != each.id
        ]

    @property
    def may_have_tenants(self) -> bool:
        """Whether its agent serves, or it has been open since it booted."""
        boot = f"/{self.view.node.status.node_info.boot_id}"
        setups = (self.record.validated, self.record.adopted)
        return self.view.agent_serves or any(each.endswith(boot) for each in setups)

    def remember(self, **fields: Any) -> None:
        self.record = replace(self.record, **fields)

    def reach(self, stage: Stage, standing: Standing) -> bool:
        """Whether the node may go on to the next stage."""
        self.stage, self.standing = stage, standing
        self.passed[stage] = standing
        return standing.done

    def seconds_in(self, stage: Stage, now: int) -> int:
        """By the stage that is written on the Node, which lags a pass behind."""
        return now - self.record.since if self.view.stage == stage else 0
