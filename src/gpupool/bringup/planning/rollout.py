"""Which outdated nodes may begin their upgrade now."""

from collections.abc import Sequence
from typing import NamedTuple

from gpupool.bringup.planning.verdict import LABEL_OF, Verdict
from gpupool.bringup.state.snapshot import Snapshot
from gpupool.model.pool_names import UPGRADE_LABEL, Stage


class Rollout(NamedTuple):
    starting: list[Verdict]
    # Why the other outdated nodes wait.
    reason: str = ""
    message: str = ""


def roll(nodes: Sequence[Verdict], snapshot: Snapshot) -> Rollout:
    policy = snapshot.spec.upgrade
    nodes = [each for each in nodes if not each.is_skipped or each.record.upgrade]
    outdated = [each for each in nodes if each.outdated and not each.record.upgrade]
    starting = [each for each in outdated if _is_broken(each) and not _refusal(each, snapshot)]
    waiting = [each for each in outdated if not _is_broken(each) or _refusal(each, snapshot)]
    counted = [each for each in nodes if not each.is_skipped]
    if failed := next((each for each in counted if _stops(each, outdated)), None):
        return Rollout([], "Stopped", f"the upgrade has stopped at {failed.view.name}")
    # One that has just finished counts until that is on its Node: the write may fail.
    under_way = len(starting) + sum(bool(each.record.upgrade or each.view.record.upgrade) for each in counted)
    unavailable, bound = sum(map(_is_unavailable, counted)), policy.unavailable_bound(len(counted))
    held = Rollout(starting)
    for node in sorted(waiting, key=lambda each: (not _is_unavailable(each), each.view.name)):
        if not policy.automatic and node.labels.get(UPGRADE_LABEL) != "now":
            held = Rollout(starting, "Manual", f"label a node {UPGRADE_LABEL}=now to upgrade it")
        elif refusal := _refusal(node, snapshot):
            held = Rollout(starting, "Held", refusal)
        elif 0 < policy.max_parallel <= under_way:
            break
        elif _is_unavailable(node) or unavailable < bound:
            starting.append(node)
            under_way += 1
            unavailable += not _is_unavailable(node)
        elif not under_way:
            out = next(each.view.name for each in counted if _is_unavailable(each))
            message = f"GPU nodes out of service: {unavailable}, such as {out}. maxUnavailable is {bound}."
            return Rollout(starting, "Held", message)
    return held


def _is_broken(node: Verdict) -> bool:
    """Such a node has nothing to lose. Tenants outlive the pods of a driver and a toolkit, though."""
    is_drained = Stage.DRIVER in node.outdated and node.may_have_tenants
    return node.standing.failed and node.stage in node.outdated and not is_drained


def _is_unavailable(node: Verdict) -> bool:
    """A node that still serves while it waits for room to be validated is available."""
    serving = node.stage in (Stage.READY, Stage.VALIDATION) and node.view.is_open
    return not serving or node.view.node.spec.unschedulable


def _stops(node: Verdict, waiting: Sequence[Verdict]) -> bool:
    """A new node that fails on the revision that others are waiting for is as good a warning."""
    if node.record.upgrade:
        return node.record.upgrade.failed
    if not node.standing.failed or node.outdated:
        return False
    runs = {node.labels.get(label) for label in LABEL_OF.values()}
    return any(each.wanted[stage].id in runs for each in waiting for stage in each.outdated)


def _refusal(node: Verdict, snapshot: Snapshot) -> str:
    """No node is drained for a DaemonSet that the API server will not take."""
    for revision in node.wanted.values():
        if revision.name not in snapshot.daemon_sets:
            return snapshot.refusals.get(revision.name, f"waiting for the DaemonSet {revision.name}")
    return ""
