"""One pass of the reconciler: from a snapshot to how everything should be. No I/O."""

from dataclasses import dataclass

from msgspec.structs import replace

from gpupool.bringup.operands.pod_parts import Revision, daemon_set_name
from gpupool.bringup.planning.discovery import probe_changes
from gpupool.bringup.planning.rollout import Rollout, roll
from gpupool.bringup.planning.stages import judge
from gpupool.bringup.planning.supplies import Supplies
from gpupool.bringup.planning.upgrade_steps import advance_upgrade, begin_upgrade
from gpupool.bringup.planning.verdict import LABEL_OF, Verdict
from gpupool.bringup.state.objects import Pod
from gpupool.bringup.state.snapshot import NodeView, Snapshot
from gpupool.model.pool_names import MIG_STRATEGY_LABEL, STAGE_LABEL, Stage
from gpupool.picture.readiness import CLOSED, VALIDATED_LABEL


@dataclass(frozen=True)
class Plan:
    verdicts: list[Verdict]
    rollout: Rollout
    # By the DaemonSet's name. None for an old revision that some node still runs.
    revisions: dict[str, Revision | None]
    to_probe: list[NodeView]
    spent_probes: list[Pod]

    @property
    def problem(self) -> str:
        return next((f"{each.view.name}: {each.problem}" for each in self.verdicts if each.problem), "")

    @property
    def gpu_nodes(self) -> list[Verdict]:
        return [each for each in self.verdicts if each.has_cards]


def make_plan(snapshot: Snapshot) -> Plan:
    supplies = Supplies(snapshot)
    verdicts = [judge(view, snapshot, supplies) for view in snapshot.nodes if _is_ours(view, snapshot)]
    for verdict in verdicts:
        if verdict.standing.failed and verdict.record.upgrade:
            verdict.remember(upgrade=replace(verdict.record.upgrade, failed=True))
    rollout = roll(
        [each for each in verdicts if each.has_cards and each.stage is not Stage.OBSERVED], snapshot
    )
    for verdict in rollout.starting:
        begin_upgrade(verdict, snapshot)
        advance_upgrade(verdict, snapshot)
        verdict.labels[VALIDATED_LABEL] = CLOSED
        verdict.passed = {Stage.UPGRADE: verdict.standing}
    for verdict in verdicts:
        if verdict.stage is not Stage.OBSERVED:
            _label(verdict, snapshot)
    return Plan(verdicts, rollout, _revisions(verdicts, snapshot), *probe_changes(verdicts, snapshot.now))


def _is_ours(view: NodeView, snapshot: Snapshot) -> bool:
    is_linux = view.node.status.node_info.operating_system in ("linux", "")
    return is_linux and snapshot.site.node_selector.items() <= view.labels.items()


def _label(verdict: Verdict, snapshot: Snapshot) -> None:
    if verdict.view.stage == Stage.NO_GPU and verdict.stage is Stage.DISCOVERY and not verdict.has_cards:
        # While a CPU node is probed again, the agent stays off it.
        verdict.labels.pop(VALIDATED_LABEL, None)
    elif verdict.stage != verdict.view.stage:
        verdict.labels[STAGE_LABEL] = verdict.stage
        verdict.remember(since=snapshot.now)
    if verdict.stage is Stage.NO_GPU:
        verdict.labels.pop(MIG_STRATEGY_LABEL, None)
    elif verdict.labels[STAGE_LABEL] != Stage.NO_GPU:
        verdict.labels[MIG_STRATEGY_LABEL] = snapshot.spec.mig.strategy


def _revisions(verdicts: list[Verdict], snapshot: Snapshot) -> dict[str, Revision | None]:
    running: dict[str, Revision | None] = {
        daemon_set_name(stage.lower(), view.labels[label]): None
        for view in snapshot.nodes
        for stage, label in LABEL_OF.items()
        if label in view.labels
    }
    return running | {each.name: each for verdict in verdicts for each in verdict.wanted.values()}
