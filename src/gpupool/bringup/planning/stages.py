"""Takes one node through its stages: discovery, driver, toolkit, agent and validation."""

from gpupool.bringup.operands.pod_parts import Revision, daemon_set_name
from gpupool.bringup.planning.discovery import discover
from gpupool.bringup.planning.gpu_operator import rival_operand, yield_to_upgrade
from gpupool.bringup.planning.other_stack import is_half_replaced, observe
from gpupool.bringup.planning.supplies import HOST, Supplies, Supply
from gpupool.bringup.planning.upgrade_steps import advance_upgrade, resume_agent
from gpupool.bringup.planning.verdict import DEFERRED, LABEL_OF, Errand, Standing, Task, Verdict
from gpupool.bringup.state.objects import AGENT, REVISION_LABEL, created_at
from gpupool.bringup.state.snapshot import NodeView, Snapshot
from gpupool.bringup.validation.outcome import Outcome, State
from gpupool.model.pool_names import AGENT_LABEL, DRIVER_LABEL, PAUSED, TOOLKIT_LABEL, Stage
from gpupool.picture.readiness import CLOSED, VALIDATED_LABEL

# How long a pod may be missing, or an agent unready, before that counts as a failure.
PATIENCE_S = 300
OPEN = "true"


def judge(view: NodeView, snapshot: Snapshot, supplies: Supplies) -> Verdict:
    if snapshot.site.migration.gives_us(view.labels):
        return _judge_own(view, snapshot, supplies)
    if view.record.upgrade and is_half_replaced(verdict := _judge_own(view, snapshot, supplies)):
        return verdict
    return observe(view)


def _judge_own(view: NodeView, snapshot: Snapshot, supplies: Supplies) -> Verdict:
    verdict = Verdict.unchanged(view)
    _adopt(verdict, snapshot)
    discovered = verdict.reach(Stage.DISCOVERY, discover(verdict, snapshot))
    if discovered and not verdict.has_cards:
        verdict.reach(Stage.NO_GPU, Standing("NoGpu", done=True))
        _let_go(verdict)
    else:
        if not view.node.ready:
            stage = (
                Stage(view.stage)
                if view.stage in (Stage.DRIVER, Stage.TOOLKIT, Stage.UPGRADE)
                else Stage.AGENT
            )
            # A new driver may be what took it down.
            failed = bool(verdict.record.upgrade) and view.node.seconds_as_it_is(snapshot.now) > PATIENCE_S
            verdict.reach(
                stage if verdict.has_cards else Stage.DISCOVERY,
                Standing("NodeNotReady", "the node is not Ready", failed=failed),
            )
        elif discovered:
            _bring_up(verdict, snapshot, supplies)
        _set_gate(verdict, snapshot)
    return verdict


def _bring_up(verdict: Verdict, snapshot: Snapshot, supplies: Supplies) -> None:
    driver = supplies.driver(verdict)
    parts = {Stage.DRIVER: driver, Stage.TOOLKIT: supplies.toolkit(verdict, driver)}
    verdict.wanted = {stage: supply for stage, supply in parts.items() if isinstance(supply, Revision)}
    verdict.problem = rival_operand(verdict, snapshot)
    if yield_to_upgrade(verdict, snapshot) or not advance_upgrade(verdict, snapshot):
        return
    for stage, supply in parts.items():
        if not verdict.reach(stage, _install(verdict, stage, supply, snapshot)):
            return
    resume_agent(verdict)
    if not verdict.reach(Stage.AGENT, _agent(verdict, snapshot.now)):
        return
    if verdict.reach(Stage.VALIDATION, _validation(verdict, snapshot)):
        verdict.stage = Stage.READY
        verdict.remember(upgrade=None)


def _install(verdict: Verdict, stage: Stage, supply: Supply, snapshot: Snapshot) -> Standing:
    component, label = stage.lower(), LABEL_OF[stage]
    pods = verdict.view.pods.get(component, ())
    if supply is HOST:
        verdict.labels.pop(label, None)
        verdict.remember(**{f"owns_{component}": False})
    if label not in verdict.labels:
        if isinstance(supply, Standing):
            return supply
        if refusal := snapshot.refusals.get(supply.name):
            return Standing(
                "CannotInstall", f"cannot create the {component}'s DaemonSet: {refusal}", failed=True
            )
        if not pods and supply.name in snapshot.daemon_sets:
            verdict.labels[label] = supply.id
            verdict.remember(**{f"owns_{component}": True})
        return Standing("Installing", f"starting {supply.image}")
    if isinstance(supply, Standing) and supply.failed:
        verdict.problem = supply.message
    revision = verdict.labels[label]
    pod = next((each for each in pods if each.metadata.labels.get(REVISION_LABEL) == revision), None)
    if pod is None and verdict.seconds_in(stage, snapshot.now) > PATIENCE_S:
        name = daemon_set_name(component, revision)
        return Standing("NoPod", f"the DaemonSet {name} starts no pod here. See its events.", failed=True)
    if pod and (trouble := pod.trouble):
        return Standing(trouble.reason, f"the {component} failed: {trouble.message}", failed=True)
    if pod and pod.ready:
        return Standing("Installed", pod.image, done=True)
    if (
        pod
        and pod.unstarted
        and snapshot.now - created_at(pod) > snapshot.spec.driver.startup_timeout_seconds
    ):
        return Standing(
            "CannotStart", f"the pod {pod.metadata.name} does not start. See its events.", failed=True
        )
    return Standing("Installing", f"starting {pod.image}" if pod else f"waiting for the {component}'s pod")


def _agent(verdict: Verdict, now: int) -> Standing:
    view = verdict.view
    pods = view.pods.get(AGENT, ())
    for key, value in () if pods else verdict.labels.items():
        if (key, value) == (AGENT_LABEL, PAUSED) or value.startswith("paused-for-"):
            return Standing("Paused", f"the label {key}={value} keeps the agent off the node")
    if view.agent_serves:
        return Standing("Serving", done=True)
    if trouble := next((pod.trouble for pod in pods if pod.trouble), None):
        return Standing(trouble.reason, f"the agent failed: {trouble.message}", failed=True)
    message = (view.report.message if pods else "") or "waiting for the agent"
    if (driver := verdict.passed[Stage.DRIVER]).reason in ("Disabled", "GpuOperator", "Awaited"):
        message += f" (driver: {driver.message})"
    return Standing("AgentNotReady", message, failed=verdict.seconds_in(Stage.AGENT, now) > PATIENCE_S)


def _validation(verdict: Verdict, snapshot: Snapshot) -> Standing:
    setup = _setup(verdict)
    if verdict.record.validated == setup:
        return Standing("Passed", done=True)
    if not snapshot.spec.validation.enabled:
        return Standing("Disabled", "not validated: spec.validation.enabled is false", done=True)
    verdict.errand = Errand(Task.VALIDATE, setup)
    outcome = verdict.view.findings.get(setup)
    if not isinstance(outcome, Outcome):
        standing = _until_told(verdict.view)
    elif outcome.state is State.PASSED:
        # The errand goes on until this is on the Node, so that the result is not lost with its pods.
        verdict.remember(validated=setup, adopted="")
        return Standing("Passed", done=True)
    else:
        standing = Standing(outcome.reason, outcome.message, failed=outcome.state is State.FAILED)
        if outcome.state is State.UNTESTED and verdict.record.upgrade and verdict.record.keeps_tenants:
            # Its tenants may never leave room for a validator, and the other nodes wait for this one.
            verdict.remember(adopted=setup)
    if verdict.record.adopted == setup and not standing.failed:
        return Standing(DEFERRED, f"in service, and not validated yet: {standing.message}", done=True)
    return standing


def _until_told(view: NodeView) -> Standing:
    """A new controller keeps to what its predecessor said, until it has looked for itself."""
    for each in view.report.conditions if view.stage == Stage.VALIDATION else ():
        if each.type == "Validated":
            return Standing(each.reason, each.message, failed=each.status == "False")
    return Standing("Running", "validating")


def _setup(verdict: Verdict) -> str:
    """All that a validation vouches for."""
    view = verdict.view
    revisions = (verdict.labels.get(label, "") for label in (DRIVER_LABEL, TOOLKIT_LABEL))
    return "/".join((view.report.driver_version, *revisions, view.node.status.node_info.boot_id))


def _adopt(verdict: Verdict, snapshot: Snapshot) -> None:
    """A node that served under a release with no validation stays open, until its setup changes."""
    view, setup = verdict.view, _setup(verdict)
    is_from_before = not view.stage and view.gpu_node and created_at(view.gpu_node) < snapshot.installed_at
    # The same upgrade restarts its agent, which names no driver until it has opened it.
    if is_from_before or verdict.record.adopted == setup.removeprefix(view.report.driver_version):
        verdict.remember(adopted=setup)


def _set_gate(verdict: Verdict, snapshot: Snapshot) -> None:
    """This label is also the upgrade's cordon. Unlike the Node's own, it holds back GPU pods only."""
    record, setup = verdict.record, _setup(verdict)
    lacks_a_part = verdict.stage in LABEL_OF and LABEL_OF[verdict.stage] in verdict.labels
    if record.upgrade or record.yielding or lacks_a_part:
        verdict.labels[VALIDATED_LABEL] = CLOSED
    elif record.validated == setup:
        verdict.labels[VALIDATED_LABEL] = OPEN
    elif record.adopted == setup or not snapshot.spec.validation.enabled:
        verdict.labels.pop(VALIDATED_LABEL, None)
    else:
        verdict.labels[VALIDATED_LABEL] = CLOSED


def _let_go(verdict: Verdict) -> None:
    resume_agent(verdict)
    for label in (DRIVER_LABEL, TOOLKIT_LABEL, VALIDATED_LABEL):
        verdict.labels.pop(label, None)
    verdict.remember(upgrade=None, owns_driver=False, owns_toolkit=False, validated="", adopted="")
    verdict.remember(yielding=False)
