"""Nodes that another stack serves. One that was given back to it must not stay as an upgrade left it."""

from gpupool.bringup.planning.upgrade_steps import BEFORE_REMOVAL, resume_agent
from gpupool.bringup.planning.verdict import Standing, Verdict
from gpupool.bringup.state.snapshot import NodeView
from gpupool.model.pool_names import STAGE_LABEL, Stage
from gpupool.picture.readiness import VALIDATED_LABEL


def observe(view: NodeView) -> Verdict:
    """Changes nothing on a node, unless gpupool had closed it."""
    verdict = Verdict.unchanged(view)
    verdict.has_cards = view.report.card_count > 0
    verdict.reach(Stage.OBSERVED, Standing("Observed", "another stack serves this node", done=True))
    if view.record.upgrade or (view.stage and not view.is_open):
        resume_agent(verdict)
        verdict.remember(upgrade=None, yielding=False)
        verdict.labels.pop(VALIDATED_LABEL, None)
        verdict.labels[STAGE_LABEL] = Stage.OBSERVED
    return verdict


def is_half_replaced(verdict: Verdict) -> bool:
    """Whether ending its upgrade now would leave the other stack without a driver or a toolkit."""
    before, after = verdict.view.record.upgrade, verdict.record.upgrade
    if not (before and after) or verdict.stage in (Stage.AGENT, Stage.VALIDATION):
        return False
    has_driver = any(pod.ready for pod in verdict.view.pods.get(Stage.DRIVER.lower(), ()))
    return not (has_driver and (before.step in BEFORE_REMOVAL or after.step in BEFORE_REMOVAL))
