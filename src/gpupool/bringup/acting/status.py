"""A plan in words: the status of each GpuNode and of the GpuPool."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from gpupool.bringup.planning.plan import Plan
from gpupool.bringup.planning.verdict import DEFERRED, Standing, Verdict
from gpupool.bringup.state.objects import Manifest, Pool
from gpupool.kube.gpu_pools import GpuPoolStatus, TimedCondition
from gpupool.kube.timestamps import format_time
from gpupool.model.pool_names import Stage

CONDITIONS = {
    Stage.DRIVER: "DriverReady",
    Stage.TOOLKIT: "ToolkitReady",
    Stage.AGENT: "AgentReady",
    Stage.VALIDATION: "Validated",
}
NOT_REACHED = Standing("NotReached")


def node_status(verdict: Verdict, now: int) -> Manifest | None:
    """The reconciler's part of the GpuNode's status. None if that is as it should be."""
    report, standing = verdict.view.report, verdict.standing
    conditions = [
        _condition(kind, verdict.passed.get(stage, NOT_REACHED)) for stage, kind in CONDITIONS.items()
    ]
    is_ready = verdict.stage is Stage.READY
    message = "" if is_ready and standing.reason != DEFERRED else standing.message
    conditions.append(TimedCondition("Ready", str(is_ready), str(standing.reason), message))
    timed = _timed(conditions, report.conditions, now)
    message = f"{standing.reason}: {message}" if standing.failed else message
    if (report.stage, report.stage_message, report.conditions) == (verdict.stage, message, timed):
        return None
    return {"stage": verdict.stage, "stageMessage": message, "conditions": timed}


def pool_status(plan: Plan, pool: Pool, now: int) -> GpuPoolStatus:
    nodes = plan.gpu_nodes
    failed = [each for each in plan.verdicts if each.standing.failed]
    outdated = [each for each in nodes if each.outdated or each.record.upgrade]
    state, message = _state(plan, failed)
    upgrading = plan.rollout.reason or ("Rolling" if outdated else "UpToDate")
    conditions = [
        TimedCondition("Ready", str(state == "Ready"), state, message),
        TimedCondition("Upgrading", str(upgrading == "Rolling"), upgrading, plan.rollout.message),
    ]
    return GpuPoolStatus(
        observed_generation=pool.metadata.generation,
        state=state,
        message=message,
        nodes=len(nodes),
        ready_nodes=sum(each.stage is Stage.READY for each in nodes),
        failed_nodes=len(failed),
        outdated_nodes=len(outdated),
        conditions=_timed(conditions, pool.status.conditions, now),
    )


def _state(plan: Plan, failed: Sequence[Verdict]) -> tuple[str, str]:
    rollout = plan.rollout
    if rollout.reason == "Stopped":
        cause = next((each for each in failed if each.record.upgrade), failed[0] if failed else None)
        return "UpgradeStopped", f"{rollout.message}: {cause.standing.message}" if cause else rollout.message
    if failed:
        others = f" ({len(failed) - 1} more failed)" if failed[1:] else ""
        return "Failed", f"{failed[0].view.name}: {failed[0].standing.message}{others}"
    if plan.problem:
        return "Failed", plan.problem
    if moving := [each for each in plan.gpu_nodes if each.record.upgrade or each.record.yielding]:
        others = f" ({len(moving) - 1} more under way)" if moving[1:] else ""
        return "Upgrading", f"{moving[0].view.name}: {moving[0].standing.message}{others}"
    if rollout.reason:
        return "UpgradeWaiting", rollout.message
    for each in plan.gpu_nodes:
        if each.outdated and not each.is_skipped:
            return "Upgrading", f"{each.view.name}: waiting for its turn"
    # A node that is down, and never showed a card, does not keep the pool from being ready.
    stages = Counter(each.stage for each in plan.verdicts if each.has_cards or each.view.node.ready)
    unfinished = [stage for stage in Stage if stage not in (Stage.READY, Stage.NO_GPU, Stage.OBSERVED)]
    if behind := [f"{stages[stage]} at {stage}" for stage in unfinished if stages[stage]]:
        return "Progressing", ", ".join(behind)
    return ("Ready", "") if plan.gpu_nodes else ("NoGpuNodes", "no node has an NVIDIA card")


def _condition(kind: str, standing: Standing) -> TimedCondition:
    """False is a failure. What is under way, or was not checked, is Unknown."""
    is_met = standing.done and standing.reason not in ("Disabled", "Awaited", DEFERRED)
    status = "True" if is_met else "False" if standing.failed else "Unknown"
    return TimedCondition(kind, status, str(standing.reason), standing.message)


def _timed(
    new: Iterable[TimedCondition], old: Sequence[TimedCondition], now: int
) -> tuple[TimedCondition, ...]:
    since = {(each.type, each.status): each.last_transition_time for each in old}

    def time_of(condition: TimedCondition) -> str:
        known = since.get((condition.type, condition.status))
        return known or format_time(datetime.fromtimestamp(now, UTC))

    return tuple(replace(each, last_transition_time=time_of(each)) for each in new)
