"""The cluster at one moment, which is all that the reconciler's decisions depend on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from gpupool.bringup.state.objects import AGENT, ClusterPolicySpec, GpuNode, Node, Pod, Report
from gpupool.bringup.state.record import Record
from gpupool.bringup.validation.outcome import Outcome
from gpupool.model import stored
from gpupool.model.migration import Migration
from gpupool.model.pool import PoolSpec
from gpupool.model.pool_names import RECORD_ANNOTATION, STAGE_LABEL
from gpupool.picture.readiness import CLOSED, VALIDATED_LABEL


class Site(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What the chart says of the installation, beside the GpuPool."""

    image: str = "gpupool"
    image_pull_policy: str = "IfNotPresent"
    image_pull_secrets: tuple[str, ...] = ()
    registry: str = ""
    platform: str = "kubernetes"
    # The agent's: a node that it stays off is left alone.
    node_selector: dict[str, str] = {}
    driver_root: str = ""
    migration: Migration = Migration.NONE


@dataclass(frozen=True)
class Clearing:
    """How far the wait for a node's pods has come."""

    done: bool
    waiting_for: str = ""


@dataclass(frozen=True)
class NodeView:
    node: Node
    gpu_node: GpuNode | None = None
    # gpupool's own, by component.
    pods: Mapping[str, Sequence[Pod]] = field(default_factory=dict)
    # What its errand has found so far, by the errand's key.
    findings: Mapping[str, Clearing | Outcome] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.node.metadata.name

    @property
    def labels(self) -> Mapping[str, str]:
        return self.node.metadata.labels

    @property
    def stage(self) -> str:
        return self.labels.get(STAGE_LABEL, "")

    @property
    def is_open(self) -> bool:
        return self.labels.get(VALIDATED_LABEL) != CLOSED

    @property
    def report(self) -> Report:
        return self.gpu_node.status if self.gpu_node else Report()

    @cached_property
    def record(self) -> Record:
        """A damaged one is made anew."""
        try:
            return stored.decode(self.node.metadata.annotations.get(RECORD_ANNOTATION, "{}"), Record)
        except stored.UnreadableError:
            return Record()

    @property
    def agent_serves(self) -> bool:
        return self.report.ready and any(pod.ready for pod in self.pods.get(AGENT, ()))


@dataclass(frozen=True)
class Snapshot:
    now: int
    spec: PoolSpec
    nodes: Sequence[NodeView]
    site: Site = field(default_factory=Site)
    # When this cluster first got a release that validates nodes.
    installed_at: float = 0
    config_maps: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    daemon_sets: frozenset[str] = frozenset()
    # Why the API server would not create a DaemonSet or a probe, by its name.
    refusals: Mapping[str, str] = field(default_factory=dict)
    gpu_operator: ClusterPolicySpec | None = None
    # OpenShift's Driver Toolkit images, by OSTree version.
    driver_toolkits: Mapping[str, str] = field(default_factory=dict)
