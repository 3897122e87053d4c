"""Whether the kubelet refused a pod for a reason of its own, which gpupool could not have kept from it."""

import math
import re
from dataclasses import replace

from tests.chaos.checks.timing import AFTERMATH_S, API_AWAY, INSTANT_S, SKEW_S, during, once_api_is_back

# The kubelet admits by its Node's status, which it updates every 10 s.
NODE_STATUS_S = 15
# Its back-off is up to 60 s, and one try may come just too soon.
RELIST_S = 120
PLUGIN_AWAY = ("kill-agent", "replace-agent", "kill-kubelet")
NO_PLUGIN = re.compile(
    r"no healthy devices present|previously allocated devices are no longer healthy|unregistered device"
    r"|unknown Device Plugin|endpoint .* has been stopped|code = (Unavailable|Canceled)",
    re.IGNORECASE,
)
NOT_ON_THE_NODE = ("OutOfnvidia.com/", "OutOfgpupool.io/")
STALE_DEVICES = "requested number of devices unavailable"


def with_refusals(lives, refusals):
    """A restarted kubelet stops a pod that it refuses, and calls it Succeeded if it exits with 0."""
    merged = dict(lives)
    for uid, (at, text) in refusals.items():
        if (life := lives.get(uid)) and (life.deleted is None or at < life.deleted):
            merged[uid] = replace(life, failed=at, refusal=text)
    return merged


def is_kubelets_own(life, record, since, ran):
    """`since` is when the pod was bound or, if it `ran`, refused."""
    if ran:
        since = min([since, *_kills_just_recovered_from(life, record)])
    away = during(record.faults, PLUGIN_AWAY, since, life.failed, life.node)
    kills = [each for each in away if each.kind == "kill-kubelet"]
    if ran:
        return bool(kills) and _plugin_was_away(life, record, away)
    if STALE_DEVICES in life.refusal:
        # Bound before anyone could know of the kill, it is in the next kubelet's first list.
        return any(since < once_api_is_back(record.faults, each.struck) + INSTANT_S for each in kills)
    return (bool(away) and _plugin_was_away(life, record, away)) or _missed_its_return(life, record)


def _kills_just_recovered_from(life, record):
    """A new kubelet admits nothing until it has listed its Node, which an outage can put off for long."""
    listings = record.node_listings.get(life.node, ())
    for kill in (each for each in record.faults if (each.kind, each.node) == ("kill-kubelet", life.node)):
        first = min((at for at in listings if at > kill.began), default=math.inf)
        if first <= life.failed < first + AFTERMATH_S:
            yield kill.began


def _plugin_was_away(life, record, away):
    by_status = life.refusal.startswith(NOT_ON_THE_NODE)
    if not by_status and not NO_PLUGIN.search(life.refusal):
        return False
    settled = life.failed - (NODE_STATUS_S if by_status else SKEW_S)
    causes = [each for each in record.faults if each.kind in PLUGIN_AWAY and each.node == life.node]
    return _was_yet_to_come(record.registrations.get(life.node, ()), away, settled, life.failed, causes)


def _missed_its_return(life, record):
    """The kubelet lost the watch on its Node while the plugin was away, and had not listed it again."""
    listings = record.node_listings.get(life.node, ())
    listed = max((at for at in listings if at < life.failed), default=-math.inf)
    causes = [
        e for e in record.faults if e.kind in API_AWAY or (e.kind, e.node) == ("kill-kubelet", life.node)
    ]
    lost = [e for e in causes if e.kind in API_AWAY and e.began <= life.failed and listed < e.ended + SKEW_S]
    if not (life.refusal.startswith(NOT_ON_THE_NODE) and lost):
        return False
    first = min(lost, key=lambda each: each.began)
    away = during(record.faults, PLUGIN_AWAY, first.began, min(first.ended + SKEW_S, life.failed), life.node)
    return (
        bool(away)
        and life.failed < max(each.ended for each in lost) + RELIST_S
        and not _came_since(record.registrations.get(life.node, ()), away, first.began - NODE_STATUS_S)
        and _was_yet_to_come(listings, lost, life.failed, life.failed, causes)
    )


def _was_yet_to_come(times, faults, settled, refused, causes):
    """By the kubelet's log: none had come since the faults, or one came next with no new cause."""
    if not _came_since(times, faults, settled):
        return True
    back = min((at for at in times if at >= settled), default=None)
    return back is not None and not any(refused < each.began < back for each in causes)


def _came_since(times, faults, until):
    return any(max(each.began for each in faults) < at < until for at in times)
