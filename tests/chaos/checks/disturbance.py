"""Finds every tenant that was stopped, restarted, failed or evicted, and looks for a fair cause."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from tests.chaos.checks.facts import Finding
from tests.chaos.checks.refusals import is_kubelets_own
from tests.chaos.checks.timing import AFTERMATH_S, INSTANT_S, SKEW_S, during

# Half of the silence after which the tunnel gives a connection up.
TUNNEL_RIDES_OUT_S = 6
RESIDENT = "resident-"
# For its turn on the card, or for a link.
MAY_WAIT = ("elastic", "remote")
# containerd kills the shim that it is starting when its caller goes away.
CANCELLED_START = re.compile(r"StartError.*(context canceled|failed to start shim.*signal: killed)")

REFUSED_BY_KUBELET = "refused by the kubelet while the plugin was away"
FAILED_BY_KUBELET = "running, and failed by a restarted kubelet"
START_CUT_OFF = "being started when its kubelet was killed, as befalls any pod"
BROKEN_CARD = "on a broken card"
KILLED = "killed by the run"
LINK_CUT = "remote, and its link was cut"
SERVER_LOST = "remote, and its server was lost for a cause listed here"
PREEMPTED = "evicted for a higher priority, which then got its card"
PREEMPTED_IN_VAIN = "evicted while a higher priority waited, which was then deleted or went elsewhere"
MADE_WAY = "elastic, and evicted for a reserved pod"
GANG_BROKEN = "evicted with its gang, which had lost a pod"


@dataclass(frozen=True)
class Upset:
    pod: str
    at: float
    what: str
    cause: str | None  # None: it was disturbed


def upsets(record):
    judge = _Judge(record)
    # Servers first: what befalls one explains its tenant's trouble.
    for life in sorted(record.lives.values(), key=lambda life: not life.serves):
        for upset in judge.upsets_of(life):
            if life.serves and upset.cause:
                judge.servers_lost[life.serves].append(upset.at)
            yield upset


def disturbed(found, began):
    for upset in (each for each in found if not each.cause):
        yield Finding("disturbed", upset.pod, f"at {upset.at - began:.0f} s, {upset.what}")


def overruns(controller_logs):
    """No tenant of the run takes more than its share, so no waiting pod can excuse these."""
    for pod, text in re.findall(r"Pod \S+/(\S+): OverGrantEvicted: (.*)", controller_logs):
        yield Finding("disturbed", pod, f"evicted by the watchdog: {text}")


class _Judge:
    def __init__(self, record):
        self._record = record
        self._workloads, self._servers = defaultdict(list), defaultdict(list)
        for life in record.lives.values():
            self._workloads[life.workload].append(life)
            self._servers[life.serves].append(life)
        self._entries, self.servers_lost = defaultdict(list), defaultdict(list)
        for entry in record.journal:
            self._entries[entry.pod_uid].append(entry)

    def upsets_of(self, life):
        entries = self._entries[life.uid]
        if life.refusal:
            cause = self._why_refused(life, ran=any(each.at < life.failed for each in entries))
            yield Upset(life.name, life.failed, f"refused on {life.node}: {life.refusal}", cause)
        elif life.evicted is not None:
            cause = self._why_evicted(life, life.evicted)
            yield Upset(life.name, life.evicted, f"evicted from {life.node}", cause)
        elif life.failed is not None and not any(each.event == "failed" for each in entries):
            cause = self._why_not_started(life) or self._why_ended(life, life.created, life.failed)
            yield Upset(life.name, life.failed, f"failed on {life.node}: {life.last_status}", cause)
        elif (
            entries and life.workload.startswith(RESIDENT) and _is_before(life.deleted, self._record.emptied)
        ):
            cause = self._why_evicted(life, life.deleted)  # the watch may have missed the mark
            yield Upset(life.name, life.deleted, f"deleted from {life.node}", cause)
        for began, entry, what in _interruptions(life, entries):
            cause = self._why_ended(life, began, entry.at, was_killed=entry.event == "started")
            yield Upset(life.name, entry.at, f"{entry.container} on {life.node} {what}", cause)

    def _during(self, kinds, since, until, node=None):
        return during(self._record.faults, kinds, since, until, node)

    def _why_refused(self, life, ran):
        since = life.bound if life.bound is not None and not ran else life.failed
        if is_kubelets_own(life, self._record, since, ran):
            return FAILED_BY_KUBELET if ran else REFUSED_BY_KUBELET
        sick = self._during(("break-card",) if ran else ("card-xid", "break-card"), since, life.failed)
        return BROKEN_CARD if any(_is_on(life, each.target) for each in sick) else None

    def _why_not_started(self, life):
        """The next kubelet reports it only once it has its pods, which may take a minute or more."""
        killed = self._during(("kill-kubelet",), life.bound or life.created, life.failed, life.node)
        return START_CUT_OFF if killed and CANCELLED_START.search(life.last_status) else None

    def _why_ended(self, life, began, at, *, was_killed=False):
        if any(each.target == life.uid for each in self._during(("kill-tenant",), began, at)):
            return KILLED
        if any(_is_on(life, each.target) for each in self._during(("break-card",), began, at)):
            return BROKEN_CARD
        kills = self._during(("kill-kubelet",), began, at, life.node)
        if was_killed and any(each.began - INSTANT_S < began < each.struck + INSTANT_S for each in kills):
            return START_CUT_OFF
        return self._why_unreachable(life, began, at)

    def _why_unreachable(self, life, began, at):
        if life.kind != "remote":
            return None
        nodes = {life.node, *(each.node for each in self._servers[life.uid])}
        cuts = (each for each in self._during(("cut-link",), at, at) if each.node in nodes)
        # A tunnel needs no API server, so an outage gives it no more time.
        for cut in (each for each in cuts if at <= each.ended + AFTERMATH_S):
            # A short cut may fail a connection that is being opened, but none that stands.
            if cut.ended - cut.began >= TUNNEL_RIDES_OUT_S or cut.began - SKEW_S < began < cut.ended:
                return LINK_CUT
        return (
            SERVER_LOST if any(abs(at - lost) < AFTERMATH_S for lost in self.servers_lost[life.uid]) else None
        )

    def _why_evicted(self, life, at):
        gang = self._workloads[life.workload] if life.kind == "gang" else [life]
        cards = {uuid for each in gang if not _is_before(each.deleted, at - SKEW_S) for uuid in each.cards}
        tenants = [each for each in self._record.lives.values() if not each.serves]
        waiting = [each for each in tenants if _waited(each, at - SKEW_S, at + SKEW_S)]
        higher = [
            e for e in waiting if e.priority > life.priority and (e.kind == "mig") == (life.kind == "mig")
        ]
        if any(each.cards & cards for each in higher):
            return PREEMPTED
        if life.kind == "gang" and any(
            e in waiting and e.created < at - SKEW_S for e in gang if e is not life
        ):
            return GANG_BROKEN
        if life.kind == "elastic" and any(
            each.kind != "elastic" and each.cards & cards and self._was_starting(each, at) for each in tenants
        ):
            return MADE_WAY
        in_vain = any(each.created <= at and not _is_before(each.bound, at) for each in higher)
        return self._why_unreachable(life, life.created, at) or (PREEMPTED_IN_VAIN if in_vain else None)

    def _was_starting(self, life, at):
        """Room is made when the kubelet comes to start it, which may be long after its Binding."""
        ends = (life.failed, life.deleted, *(each.at for each in self._entries[life.uid][:1]))
        until = min((each for each in ends if each is not None), default=math.inf)
        return _is_before(life.bound, at + SKEW_S) and until >= at - AFTERMATH_S


def _interruptions(life, entries):
    """Yields when the process began, the entry that shows its trouble, and what that was."""
    refused = life.failed if life.refusal else None
    given_up = min((at for at in (life.deleted, refused) if at), default=math.inf)
    # Where only the watch gives the time, it may be far behind.
    causes = (
        life.asked_to_go or (life.deleted and life.deleted - AFTERMATH_S),
        refused and refused - AFTERMATH_S,
    )
    may_stop = min((at for at in causes if at), default=math.inf) - SKEW_S
    began, last = {}, {}
    for entry in entries:
        start, before = began.get(entry.container, entry.at), last.get(entry.container)
        if entry.event == "failed" and entry.at < given_up:
            yield start, entry, f"failed: {entry.detail}"
        elif entry.event == "stopped" and entry.at < may_stop:
            yield start, entry, "was told to stop"
        elif entry.event == "started":
            if before and (
                before.event in ("started", "holding")
                or (before.event == "stopped" and before.at >= may_stop)
            ):
                yield start, entry, "was restarted"
            began[entry.container] = entry.at
        elif before and life.kind not in MAY_WAIT and (silent_s := entry.at - before.at) > AFTERMATH_S:
            yield start, entry, f"stood still for {silent_s:.0f} s"
        last[entry.container] = entry


def _waited(life, since, until):
    placed = min((at for at in (life.bound, life.deleted) if at is not None), default=math.inf)
    return life.created <= until and placed >= since


def _is_before(moment, other):
    return moment is not None and moment < other


def _is_on(life, uuid):
    """The simulated driver ends an instance's UUID as it does its card's."""
    return any(each[-27:] == uuid[-27:] for each in life.cards)
