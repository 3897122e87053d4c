"""Finds every tenant that was stopped, restarted, failed or evicted, and looks for a fair cause."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from tests.chaos.checks.facts import Finding

# How long a part may take to come back, or an effect to be seen, on a busy machine.
AFTERMATH_S = 45
# The watch may deliver two things in either order.
SKEW_S = 5
PLUGIN_AWAY = ("kill-agent", "replace-agent", "kill-kubelet")
KUBELETS_OWN = re.compile(
    r"no healthy devices present|previously allocated devices are no longer healthy|unregistered device"
    r"|unknown Device Plugin|endpoint|code = (Unavailable|Canceled)|^OutOf(nvidia\.com|gpupool\.io)/",
    re.IGNORECASE,
)

REFUSED_BY_KUBELET = "refused by the kubelet while the plugin was away"
FAILED_BY_KUBELET = "running, and failed by a restarted kubelet"
START_CUT_OFF = "being started when its kubelet was killed, which fails any Job's pod"
BROKEN_CARD = "on a broken card"
KILLED = "killed by the run"
LINK_CUT = "remote, and its link was cut"
SERVER_LOST = "remote, and its server was lost for a cause listed here"
PREEMPTED = "evicted for a higher priority"
MADE_WAY = "elastic, and evicted for a reserved pod"
GANG_BROKEN = "evicted with its gang, which had lost a pod"


@dataclass(frozen=True)
class Upset:
    pod: str
    at: float
    what: str
    cause: str | None  # None: it was disturbed


def with_refusals(lives, refusals):
    """A restarted kubelet stops a pod that it refuses, and calls it Succeeded if it exits with 0."""
    merged = dict(lives)
    for uid, (at, text) in refusals.items():
        if (life := lives.get(uid)) and (life.deleted is None or at < life.deleted):
            merged[uid] = replace(life, failed=at, refusal=text)
    return merged


def upsets(lives, journal, faults):
    """`lives` are by UID."""
    judge, entries = _Judge(lives, faults), defaultdict(list)
    for entry in journal:
        entries[entry.pod_uid].append(entry)
    # Servers first: what befalls one explains its tenant's trouble.
    for life in sorted(lives.values(), key=lambda life: not life.serves):
        for upset in judge.upsets_of(life, entries[life.uid]):
            if life.serves and upset.cause:
                judge.servers_lost[life.serves].append(upset.at)
            yield upset


def disturbed(found, began):
    for upset in (each for each in found if not each.cause):
        yield Finding("disturbed", upset.pod, f"at {upset.at - began:.0f} s, {upset.what}")


class _Judge:
    def __init__(self, lives, faults):
        self._lives, self._faults = lives, faults
        self.servers_lost = defaultdict(list)

    def upsets_of(self, life, entries):
        if life.refusal:
            cause = self._why_refused(life, ran=bool(entries))
            yield Upset(life.name, life.failed, f"refused on {life.node}: {life.refusal}", cause)
        elif life.evicted is not None:
            yield Upset(life.name, life.evicted, f"evicted from {life.node}", self._why_evicted(life))
        elif life.failed is not None and not any(each.event == "failed" for each in entries):
            cause = self._why_not_started(life) or self._why_ended(life, life.created, life.failed)
            yield Upset(life.name, life.failed, f"failed on {life.node}: {life.last_status}", cause)
        for began, entry, what in _interruptions(life, entries):
            cause = self._why_ended(life, began, entry.at)
            yield Upset(life.name, entry.at, f"{entry.container} on {life.node} {what}", cause)

    def _during(self, kinds, since, until):
        return [
            each
            for each in self._faults
            if each.kind in kinds and each.began <= until and since <= each.ended + AFTERMATH_S
        ]

    def _why_refused(self, life, ran):
        since = life.bound if life.bound is not None and not ran else life.failed
        away = {each.kind for each in self._during(PLUGIN_AWAY, since, life.failed) if each.node == life.node}
        if away and KUBELETS_OWN.search(life.refusal) and not ran:
            return REFUSED_BY_KUBELET
        if "kill-kubelet" in away and KUBELETS_OWN.search(life.refusal):
            return FAILED_BY_KUBELET
        sick = self._during(("card-xid", "break-card"), since, life.failed)
        return BROKEN_CARD if any(_is_on(life, each.target) for each in sick) else None

    def _why_not_started(self, life):
        killed = any(e.node == life.node for e in self._during(("kill-kubelet",), life.failed, life.failed))
        return (
            START_CUT_OFF if killed and re.search("StartError.*context canceled", life.last_status) else None
        )

    def _why_ended(self, life, began, at):
        if any(each.target == life.uid for each in self._during(("kill-tenant",), at, at)):
            return KILLED
        if any(_is_on(life, each.target) for each in self._during(("break-card",), began, at)):
            return BROKEN_CARD
        return self._why_unreachable(life, at)

    def _why_unreachable(self, life, at):
        if life.kind != "remote":
            return None
        nodes = {life.node, *(each.node for each in self._lives.values() if each.serves == life.uid)}
        if any(each.node in nodes for each in self._during(("cut-link",), at, at)):
            return LINK_CUT
        return (
            SERVER_LOST if any(abs(at - lost) < AFTERMATH_S for lost in self.servers_lost[life.uid]) else None
        )

    def _why_evicted(self, life):
        at = life.evicted
        waiting = [each for each in self._lives.values() if _waited(each, at - AFTERMATH_S, at + SKEW_S)]
        if any(each.priority > life.priority for each in waiting):
            return PREEMPTED
        if life.kind == "gang" and any(
            each.workload == life.workload and each is not life for each in waiting
        ):
            return GANG_BROKEN
        if life.kind == "elastic" and any(e.kind != "elastic" and e.cards & life.cards for e in waiting):
            return MADE_WAY
        return self._why_unreachable(life, at)


def _interruptions(life, entries):
    """Yields when the process began, the entry that shows its trouble, and what that was."""
    given_up = min((at for at in (life.deleted, life.refusal and life.failed) if at), default=float("inf"))
    began, last = {}, {}
    for entry in entries:
        start, before = began.get(entry.container, entry.at), last.get(entry.container)
        if entry.event == "failed" and entry.at < given_up:
            yield start, entry, f"failed: {entry.detail}"
        elif entry.event == "stopped" and entry.at < given_up - AFTERMATH_S:
            yield start, entry, "was told to stop"
        elif entry.event == "started":
            if before in ("started", "holding") or (
                before == "stopped" and entry.at >= given_up - AFTERMATH_S
            ):
                yield start, entry, "was restarted"
            began[entry.container] = entry.at
        last[entry.container] = entry.event


def _waited(life, since, until):
    placed = min((at for at in (life.bound, life.deleted) if at is not None), default=float("inf"))
    return not life.serves and life.created <= until and placed >= since


def _is_on(life, uuid):
    """The simulated driver ends an instance's UUID as it does its card's."""
    return any(each[-27:] == uuid[-27:] for each in life.cards)
