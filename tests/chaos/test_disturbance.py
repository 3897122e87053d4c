"""A tenant's trouble is excused by a cause that fits it, and by no other."""

import time
from datetime import UTC, datetime

import pytest

from tests.chaos.api import advance
from tests.chaos.checks import disturbance as causes
from tests.chaos.checks.facts import Entry, Fault, Life
from tests.chaos.nodes import refusals_in

CARD, OTHER_CARD = "GPU-00000000-aaaa-0000-0000-000000000000", "GPU-00000000-bbbb-0000-0000-000000000000"
NO_PLUGIN = "UnexpectedAdmissionError: Allocate failed due to no healthy devices present"
AGENT_REFUSED = "UnexpectedAdmissionError: rpc error: code = FailedPrecondition desc = UnknownPod: gpupool"
CUT_OFF = "Failed; StartError failed to create shim task: context canceled: unknown"
RAN = [(1, "started"), (2, "holding")]
FAILED, RESTARTED = [*RAN, (100, "failed")], [*RAN, (100, "started")]


def life(uid="a", kind="native", **fields):
    return Life(uid, uid, kind, **{"created": 0, "bound": 0, "node": "node1", "cards": {CARD}} | fields)


def fault(kind, at=99, node="node1", target=""):
    return Fault(kind, node, began=at, ended=at + 1, target=target)


def judged(lives, events=RAN, faults=()):
    journal = [Entry(at, "a", "main", event) for at, event in events]
    return [each.cause for each in causes.upsets({each.uid: each for each in lives}, journal, faults)]


def test_a_pod_that_ends_or_is_deleted_was_not_disturbed():
    assert judged([life()], [*RAN, (5, "ended")]) == []
    assert judged([life(deleted=99)], [*RAN, (100, "stopped")]) == []


@pytest.mark.parametrize(
    ("pod", "events", "faults", "cause"),
    [
        (life(), FAILED, [fault("break-card", target=CARD)], causes.BROKEN_CARD),
        (life(), FAILED, [fault("break-card", target=OTHER_CARD), fault("card-xid", target=CARD)], None),
        (life(), FAILED, [fault("break-card", at=101, target=CARD)], None),
        (life(), RESTARTED, [fault("kill-tenant", target="a")], causes.KILLED),
        (life(), RESTARTED, [fault("kill-tenant", target="b"), fault("kill-kubelet")], None),
        (life(deleted=500), [*RAN, (100, "stopped")], [], None),
        (life(failed=100), RAN, [fault("kill-agent")], None),
        (life(failed=100, last_status=CUT_OFF), [], [fault("kill-kubelet")], causes.START_CUT_OFF),
        (life(failed=100, last_status=CUT_OFF), [], [fault("kill-agent")], None),
        (life(failed=100, last_status="StartError no such file"), [], [fault("kill-kubelet")], None),
        (life(kind="remote"), FAILED, [fault("cut-link")], causes.LINK_CUT),
        (life(kind="remote"), FAILED, [fault("cut-link", node="node2"), fault("kill-agent")], None),
        (life(), FAILED, [fault("cut-link")], None),
        (life(failed=100, refusal=NO_PLUGIN), [], [fault("kill-agent")], causes.REFUSED_BY_KUBELET),
        (life(failed=100, refusal=NO_PLUGIN), [], [fault("kill-agent", node="node2")], None),
        (life(failed=100, refusal=AGENT_REFUSED), [], [fault("kill-agent")], None),
        (life(failed=100, refusal=NO_PLUGIN), RAN, [fault("kill-kubelet")], causes.FAILED_BY_KUBELET),
        (life(failed=100, refusal=NO_PLUGIN), RAN, [fault("kill-kubelet", at=10), fault("kill-agent")], None),
    ],
)
def test_a_failure_needs_a_fault_that_explains_it(pod, events, faults, cause):
    assert judged([pod], events, faults) == [cause]


@pytest.mark.parametrize(
    ("kind", "other", "cause"),
    [
        ("native", life("b", priority=1, created=99, bound=103), causes.PREEMPTED),
        ("native", life("b", priority=1), None),
        ("native", life("b", created=99, bound=None), None),
        ("gang", life("b", "gang", created=30, bound=None), causes.GANG_BROKEN),
        ("gang", life("b", "gang"), None),
        ("elastic", life("b", created=90, bound=91), causes.MADE_WAY),
        ("elastic", life("b", created=90, bound=91, cards={OTHER_CARD}), None),
    ],
)
def test_an_eviction_needs_a_pod_that_was_waiting(kind, other, cause):
    assert judged([life(kind=kind, evicted=100, deleted=100), other]) == [cause]


def test_refusals_and_evictions_are_read_from_the_pod():
    def version(**status):
        return {"metadata": {"uid": "a", "name": "a", "labels": {}}, "spec": {}, "status": status}

    refused = advance(None, version(phase="Failed", reason="UnexpectedAdmissionError", message="no"), now=7)
    assert (refused.failed, refused.refusal) == (7, "UnexpectedAdmissionError: no")
    mark = {"type": "DisruptionTarget", "status": "True"}
    assert advance(None, version(phase="Running", conditions=[mark]), now=7).evicted == 7


def test_a_refusal_that_only_the_kubelets_log_shows_counts_too():
    head = f"I{datetime.now(UTC):%m%d %H:%M:%S.%f}   91 allocation_manager.go:702]"
    fields = 'podUID="a" pod="chaos/a" reason="UnexpectedAdmissionError" message="no healthy devices present"'
    ((uid, (at, text)),) = refusals_in(f'{head} "SyncLoop ADD"\n{head} "Pod admission denied" {fields}\n')
    assert at == pytest.approx(time.monotonic(), abs=30)
    (refused,) = causes.with_refusals({"a": life()}, {uid: (100, text)}).values()
    assert judged([refused], [*RAN, (103, "stopped")], [fault("kill-kubelet")]) == [causes.FAILED_BY_KUBELET]
