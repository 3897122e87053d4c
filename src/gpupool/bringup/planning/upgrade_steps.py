"""One node's upgrade, from its cordon until the old revision has gone. The usual stages do the rest."""

from gpupool.bringup.planning.verdict import LABEL_OF, Errand, Standing, Task, Verdict
from gpupool.bringup.state.objects import AGENT
from gpupool.bringup.state.record import Step, Upgrade
from gpupool.bringup.state.snapshot import Clearing, Snapshot
from gpupool.model.pool_names import AGENT_LABEL, PAUSED, Stage

# How long the agent, or the old driver, may take to leave.
LEAVING_S = 300
BEFORE_REMOVAL = (Step.WAITING, Step.DRAINING, Step.PAUSING)


def begin_upgrade(verdict: Verdict, snapshot: Snapshot) -> None:
    """Running pods do not use the toolkit, so only a new driver needs them gone."""
    was_serving = verdict.record.keeps_tenants if verdict.record.upgrade else verdict.view.is_open
    verdict.remember(keeps_tenants=was_serving and Stage.DRIVER not in verdict.outdated)
    if Stage.DRIVER not in verdict.outdated:
        _remove(verdict, snapshot, [Stage.TOOLKIT])
    else:
        waits = snapshot.spec.upgrade.wait_for_completion.pod_selector
        _enter(verdict, Step.WAITING if waits else Step.DRAINING, snapshot)


def advance_upgrade(verdict: Verdict, snapshot: Snapshot) -> bool:
    """Whether the node may go through its stages."""
    upgrade = verdict.record.upgrade
    if upgrade is None:
        return True
    if upgrade.step in BEFORE_REMOVAL and Stage.DRIVER not in verdict.outdated:
        # Set back before anything was replaced.
        resume_agent(verdict)
        verdict.remember(upgrade=None)
        return True
    if upgrade.step is Step.INSTALLING:
        if not verdict.outdated:
            return True
        stuck_at_toolkit = verdict.view.stage == Stage.TOOLKIT and verdict.view.agent_serves
        if stuck_at_toolkit and Stage.DRIVER in verdict.outdated:
            # Its turn was for a toolkit alone, which may have begun on every node at once.
            verdict.remember(upgrade=None)
            return True
        begin_upgrade(verdict, snapshot)
    verdict.reach(Stage.UPGRADE, _take_step(verdict, snapshot))
    return False


def resume_agent(verdict: Verdict) -> None:
    if verdict.record.paused_agent:
        verdict.labels.pop(AGENT_LABEL, None)
        verdict.remember(paused_agent=False)


def _take_step(verdict: Verdict, snapshot: Snapshot) -> Standing:
    upgrade, view, policy = verdict.record.upgrade, verdict.view, snapshot.spec.upgrade
    assert upgrade is not None
    step, taken_s = upgrade.step, snapshot.now - upgrade.since
    match step:
        case Step.WAITING:
            wait = policy.wait_for_completion
            clearing = ask(verdict, Task.WAIT_FOR_JOBS, f"{upgrade.since}/{wait.pod_selector}")
            if clearing.done or not wait.pod_selector or 0 < wait.timeout_seconds < taken_s:
                _enter(verdict, Step.DRAINING, snapshot)
            return Standing(step, f"waiting for {clearing.waiting_for or 'jobs'} to finish")
        case Step.DRAINING:
            clearing = ask(verdict, Task.DRAIN, f"{upgrade.since}/{policy.drain.force}")
            if clearing.done:
                _pause_agent(verdict)
                _enter(verdict, Step.PAUSING, snapshot)
            message = f"draining: waiting for {clearing.waiting_for or 'GPU pods to leave'}"
            if not clearing.done and 0 < policy.drain.timeout_seconds < taken_s:
                return Standing("DrainTimedOut", message, failed=True)
            return Standing(step, message)
        case Step.PAUSING:
            staying = view.pods.get(AGENT, ())
            if not staying:
                # The toolkit's CDI spec names the driver's files, so it is installed anew too.
                _remove(verdict, snapshot, [stage for stage in LABEL_OF if stage in verdict.wanted])
        case _:
            gone = [stage for stage, label in LABEL_OF.items() if label not in verdict.labels]
            staying = [pod for stage in gone for pod in view.pods.get(stage.lower(), ())]
            if not staying:
                _enter(verdict, Step.INSTALLING, snapshot)
    names = ", ".join(sorted(pod.metadata.name for pod in staying)) or "pods"
    return Standing(step, f"waiting for {names} to end", failed=bool(staying) and taken_s > LEAVING_S)


def ask(verdict: Verdict, task: Task, occasion: str) -> Clearing:
    verdict.errand = Errand(task, f"{task.name}/{occasion}")
    found = verdict.view.findings.get(verdict.errand.key)
    return found if isinstance(found, Clearing) else Clearing(done=False)


def _enter(verdict: Verdict, step: Step, snapshot: Snapshot) -> None:
    verdict.remember(upgrade=Upgrade(step=step, since=snapshot.now))


def _pause_agent(verdict: Verdict) -> None:
    """It keeps the driver open."""
    if verdict.labels.get(AGENT_LABEL) != PAUSED:
        verdict.labels[AGENT_LABEL] = PAUSED
        verdict.remember(paused_agent=True)


def _remove(verdict: Verdict, snapshot: Snapshot, stages: list[Stage]) -> None:
    for stage in stages:
        verdict.labels.pop(LABEL_OF[stage], None)
    # So that a revision which is set back is validated again.
    verdict.remember(validated="", adopted="")
    _enter(verdict, Step.REMOVING, snapshot)
