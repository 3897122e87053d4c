"""A tenant's trouble is excused by a cause that fits it, and by no other."""

import threading
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.chaos.api import Pods, advance
from tests.chaos.checks import disturbance as causes
from tests.chaos.checks.facts import Entry, Fault, Life, Record
from tests.chaos.checks.refusals import with_refusals
from tests.chaos.nodes import node_listings_in, refusals_in, registrations_in

CARD, OTHER_CARD = "GPU-00000000-aaaa-0000-0000-000000000000", "GPU-00000000-bbbb-0000-0000-000000000000"
NO_PLUGIN = "UnexpectedAdmissionError: Allocate failed due to no healthy devices present"
AGENT_REFUSED = "UnexpectedAdmissionError: rpc error: code = FailedPrecondition desc = UnknownPod: gpupool"
TAKEN = "UnexpectedAdmissionError: Allocate failed due to requested number of devices unavailable"
NO_CAPACITY = "OutOfgpupool.io/vgpu: Node didn't have enough resource: requested: 1, used: 9, capacity: 9"
CUT_OFF = "Failed; StartError failed to create shim task: context canceled: unknown"
RAN = [(60, "started"), (61, "holding")]
FAILED, RESTARTED = [*RAN, (100, "failed")], [*RAN, (100, "started")]


def life(uid="a", kind="native", **fields):
    return Life(uid, uid, kind, **{"created": 0, "bound": 0, "node": "node1", "cards": {CARD}} | fields)


def fault(kind, at=99, node="node1", target="", seconds=1, struck=None):
    return Fault(kind, node, began=at, struck=struck or at, ended=at + seconds, target=target)


def judged(lives, events=RAN, faults=(), **rest):
    journal = [Entry(at, "a", "main", event) for at, event in events]
    record = Record({each.uid: each for each in lives}, journal, faults, **rest)
    return [each.cause for each in causes.upsets(record)]


def test_a_pod_that_ends_or_is_deleted_was_not_disturbed():
    assert judged([life()], [*RAN, (65, "ended")]) == []
    assert judged([life(deleted=99)], [*RAN, (100, "stopped")]) == []
    assert judged([life(deleted=120, asked_to_go=99)], [*RAN, (100, "stopped")]) == []
    assert judged([life(workload="resident-a", deleted=99)], emptied=98) == []


def test_a_tenant_may_stand_still_only_if_it_takes_turns_or_needs_a_link():
    late = [*RAN, (200, "holding")]
    assert judged([life()], late) == [None]
    assert judged([life(kind="elastic")], late) == []


def test_the_watchdog_has_no_cause_to_evict():
    (found,) = causes.overruns("INFO gpupool.kube.events: Pod chaos/a-1: OverGrantEvicted: holds too much")
    assert (found.check, found.subject) == ("disturbed", "a-1")


@pytest.mark.parametrize(
    ("pod", "events", "faults", "cause"),
    [
        (life(), FAILED, [fault("break-card", target=CARD)], causes.BROKEN_CARD),
        (life(), FAILED, [fault("break-card", target=OTHER_CARD), fault("card-xid", target=CARD)], None),
        (life(), FAILED, [fault("break-card", at=101, target=CARD)], None),
        (life(), RESTARTED, [fault("kill-tenant", target="a")], causes.KILLED),
        (life(failed=200), RAN, [fault("kill-tenant", target="a")], causes.KILLED),
        (life(), RESTARTED, [fault("kill-tenant", at=5, target="a")], None),
        (life(failed=50, refusal=NO_PLUGIN), RAN, [fault("kill-agent", at=49)], causes.REFUSED_BY_KUBELET),
        (life(), RESTARTED, [fault("kill-tenant", target="b"), fault("kill-kubelet")], None),
        (life(), RESTARTED, [fault("kill-kubelet", at=60)], causes.START_CUT_OFF),
        (life(), RESTARTED, [fault("kill-kubelet", at=57, struck=60, seconds=5)], causes.START_CUT_OFF),
        (life(), RESTARTED, [fault("kill-kubelet", at=57, seconds=5)], None),
        (life(), FAILED, [fault("kill-kubelet", at=60)], None),
        (
            life(bound=90, failed=100, refusal=TAKEN),
            [],
            [fault("kill-kubelet", at=90)],
            causes.REFUSED_BY_KUBELET,
        ),
        (life(bound=95, failed=100, refusal=TAKEN), [], [fault("kill-kubelet", at=90)], None),
        (life(deleted=500), [*RAN, (100, "stopped")], [], None),
        (life(deleted=120, asked_to_go=119), [*RAN, (100, "stopped")], [], None),
        (life(workload="resident-a", deleted=100), RAN, [fault("kill-api-server")], None),
        (life(failed=100), RAN, [fault("kill-agent")], None),
        (life(failed=100, last_status=CUT_OFF), [], [fault("kill-kubelet")], causes.START_CUT_OFF),
        (life(failed=170, last_status=CUT_OFF), [], [fault("kill-kubelet")], causes.START_CUT_OFF),
        (life(bound=160, failed=170, last_status=CUT_OFF), [], [fault("kill-kubelet")], None),
        (life(failed=100, last_status=CUT_OFF), [], [fault("kill-agent")], None),
        (life(failed=100, last_status="StartError no such file"), [], [fault("kill-kubelet")], None),
        (life(kind="remote"), FAILED, [fault("cut-link", seconds=13)], causes.LINK_CUT),
        (life(kind="remote"), FAILED, [fault("cut-link")], None),
        (life(kind="remote"), [(99.5, "started"), (103, "failed")], [fault("cut-link")], causes.LINK_CUT),
        (life(kind="remote"), FAILED, [fault("cut-link", node="node2", seconds=13)], None),
        (life(), FAILED, [fault("cut-link", seconds=13)], None),
        (
            life(kind="remote"),
            FAILED,
            [fault("cut-link", at=10, seconds=13), fault("kill-api-server", at=20, seconds=60)],
            None,
        ),
        (life(failed=100, refusal=NO_PLUGIN), [], [fault("card-xid", target=CARD)], causes.BROKEN_CARD),
        (life(failed=100, refusal=NO_PLUGIN), RAN, [fault("card-xid", target=CARD)], None),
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
    ("registered", "cause"),
    [
        ([104], causes.REFUSED_BY_KUBELET),
        ([99], causes.REFUSED_BY_KUBELET),
        ([81, 104], causes.REFUSED_BY_KUBELET),  # the old agent was still there at first
        ([81], None),
        ([81, 125], None),  # that was after the next fault
    ],
)
def test_a_refusal_is_the_kubelets_own_only_while_no_plugin_is_registered(registered, cause):
    faults = [fault("replace-agent", at=80), fault("kill-agent", at=120)]
    refused = life(failed=100, refusal=NO_PLUGIN)
    assert judged([refused], [], faults, registrations={"node1": registered}) == [cause]


@pytest.mark.parametrize(
    ("refusal", "kind", "bound", "outage_s", "cause"),
    [
        (TAKEN, "kill-kubelet", 80, 1, causes.REFUSED_BY_KUBELET),  # the old kubelet never heard of it
        (TAKEN, "kill-kubelet", 140, 50, causes.REFUSED_BY_KUBELET),
        (TAKEN, "kill-kubelet", 145, 50, None),
        (TAKEN, "kill-kubelet", 100, 1, None),
        (NO_PLUGIN, "kill-agent", 145, 50, causes.REFUSED_BY_KUBELET),
        (NO_PLUGIN, "kill-agent", 145, 1, None),
    ],
)
def test_no_fault_is_known_until_the_api_server_is_back(refusal, kind, bound, outage_s, cause):
    faults = [fault("kill-api-server", at=89, node="", seconds=outage_s), fault(kind, at=92)]
    assert judged([life(bound=bound, failed=150, refusal=refusal)], [], faults) == [cause]


@pytest.mark.parametrize(
    ("listed", "registered", "cause"),
    [([199], [], causes.FAILED_BY_KUBELET), ([101, 199], [], None), ([199], [101], None)],
)
def test_a_restarted_kubelet_fails_running_pods_only_once_it_has_its_node(listed, registered, cause):
    log = {"registrations": {"node1": registered}, "node_listings": {"node1": listed}}
    assert judged([life(failed=200, refusal=NO_PLUGIN)], RAN, [fault("kill-kubelet")], **log) == [cause]


@pytest.mark.parametrize(
    ("refusal", "agent_killed", "listed", "cause"),
    [
        (NO_CAPACITY, 60, [62, 110], causes.REFUSED_BY_KUBELET),
        (NO_CAPACITY, 60, [66, 110], causes.REFUSED_BY_KUBELET),  # the watch ended a little later
        (NO_CAPACITY, 60, [66], None),
        (NO_CAPACITY, 60, [62, 90], None),
        (NO_CAPACITY, 30, [62, 110], None),  # it had seen the plugin return
        (NO_CAPACITY, 75, [62, 110], None),  # it never saw the plugin go
        (NO_PLUGIN, 60, [62, 110], None),
    ],
)
def test_a_kubelet_that_has_lost_its_watch_admits_by_an_old_node(refusal, agent_killed, listed, cause):
    faults = [fault("kill-agent", at=agent_killed), fault("expire-watches", at=64, node="")]
    log = {"registrations": {"node1": [agent_killed + 7]}, "node_listings": {"node1": listed}}
    assert judged([life(bound=99, failed=100, refusal=refusal)], [], faults, **log) == [cause]


@pytest.mark.parametrize(("failed", "cause"), [(100, causes.REFUSED_BY_KUBELET), (1000, None)])
def test_a_kubelet_is_not_without_its_node_for_ever(failed, cause):
    faults = [fault("kill-agent", at=10), fault("expire-watches", at=14, node="")]
    refused = life(bound=failed, failed=failed, refusal=NO_CAPACITY)
    assert judged([refused], [], faults, registrations={"node1": [17]}) == [cause]


@pytest.mark.parametrize(
    ("reserved", "events", "cause"),
    [
        (life(), [(104, "started")], causes.MADE_WAY),
        (life(), [(1, "started")], None),
        (life(deleted=1), [], None),
        (life(bound=900), [(901, "started")], None),
    ],
)
def test_an_elastic_pod_makes_way_only_for_one_that_is_starting(reserved, events, cause):
    assert judged([life("b", "elastic", evicted=100, deleted=100), reserved], events) == [cause]


def test_what_one_list_shows_happened_at_one_time():
    listed = [
        {"metadata": {"uid": uid, "name": uid, "labels": {}}, "spec": {}, "status": {"phase": "Pending"}}
        for uid in ("victim", "preemptor")
    ]
    api = SimpleNamespace(get=lambda _: {"items": listed, "metadata": {"resourceVersion": "1"}})
    stopping = threading.Event()
    pods = Pods(api, lambda _: stopping.set())
    pods.follow(stopping)
    assert len({each.created for each in pods.lives().values()}) == 1


@pytest.mark.parametrize(
    ("kind", "other", "cause"),
    [
        ("native", life("b", priority=1, created=99, bound=103), causes.PREEMPTED),
        (
            "native",
            life("b", priority=1, created=99, bound=103, cards={OTHER_CARD}),
            causes.PREEMPTED_IN_VAIN,
        ),
        ("native", life("b", "mig", priority=1, created=99, bound=None, cards=set()), None),
        ("native", life("b", priority=1, created=60, bound=61), None),
        ("native", life("b", created=99, bound=None), None),
        ("gang", life("b", "gang", created=30, bound=None), causes.GANG_BROKEN),
        ("gang", life("b", "gang"), None),
        ("gang", life("b", "gang", created=101, bound=None), None),  # its own replacement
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
    deleted = version(phase="Running")
    due = datetime.now(UTC) + timedelta(seconds=300)
    deleted["metadata"] |= {"deletionTimestamp": due.isoformat(), "deletionGracePeriodSeconds": 900}
    assert advance(None, deleted, now=1000).asked_to_go == pytest.approx(400, abs=30)


def test_a_refusal_that_only_the_kubelets_log_shows_counts_too():
    head = f"I{datetime.now(UTC):%m%d %H:%M:%S.%f}   91 allocation_manager.go:702]"
    fields = 'podUID="a" pod="chaos/a" reason="UnexpectedAdmissionError" message="no healthy devices present"'
    log = f'{head} "Got registration request from device plugin"\n{head} "Pod admission denied" {fields}\n'
    log += "".join(f'{head} "Caches populated" type="*v1.{kind}"\n' for kind in ("Node", "Pod"))
    ((uid, (at, text)),) = refusals_in(log).items()
    assert registrations_in(log) == [pytest.approx(at, abs=30)] == node_listings_in(log)
    assert at == pytest.approx(time.monotonic(), abs=30)
    (refused,) = with_refusals({"a": life()}, {uid: (100, text)}).values()
    assert judged([refused], [*RAN, (103, "stopped")], [fault("kill-kubelet")]) == [causes.FAILED_BY_KUBELET]
