"""The verdict on a finished run, as JSON and as text."""

import time
from collections import Counter
from dataclasses import asdict

from tests.chaos.checks import disturbance, growth
from tests.chaos.checks.facts import Finding

CHECKS = {
    "overbooked": "No card overbooked",
    "leaked": "Nothing leaked",
    "disturbed": "No tenant on a healthy card disturbed",
    "stuck": "Every pod that fits running in the end",
    "growth": "No growth in memory",
    "run": "Every fault and pod that was asked for",
}
MOST_SHOWN = 10


def verdict(run, logs):
    lives, watcher = run.record.lives, run.watcher
    started = {entry.pod_uid for entry in run.record.journal if entry.event == "started"}
    upsets = sorted(disturbance.upsets(run.record), key=lambda each: each.at)
    trends = list(growth.trends(watcher.samples))
    own_logs = "".join(
        path.read_text(errors="replace") for path in logs.glob("*/pods/gpupool-system_*/*/*.log")
    )
    expired = sum("watching" in line and "too old resource version" in line for line in own_logs.splitlines())
    watcher.report([*disturbance.disturbed(upsets, run.began), *growth.growing(trends, len(started))])
    watcher.report([*disturbance.overruns(own_logs), *_blindness(started, watcher.seen)])
    findings = list(watcher.findings.values())
    return {
        "ok": not findings,
        "seed": run.seed,
        "seconds": round(time.monotonic() - run.began),
        "pods": len(started),
        "pods_by_kind": dict(Counter(lives[uid].kind for uid in started if uid in lives).most_common()),
        "pods_examined": len(started & watcher.seen),
        "faults_by_kind": dict(Counter(fault.kind for fault in run.faults).most_common()),
        "expired_watches": expired,
        "looks": watcher.looks,
        "bindings": sum(life.bound is not None for life in lives.values()),
        "at_rest": {"running": run.running_at_rest, "without_room": run.waiting_at_rest},
        "violations": [asdict(each) for each in findings],
        "counted_apart": dict(Counter(cause for _, cause in {(e.pod, e.cause) for e in upsets} if cause)),
        "memory": [asdict(each) for each in trends],
        "descriptors": {"before": _descriptors(run.idle_before), "after": _descriptors(run.idle_after)},
        "faults": [
            asdict(each) | {key: _since(run, getattr(each, key)) for key in ("began", "struck", "ended")}
            for each in run.faults
        ],
        "upsets": [asdict(each) | {"at": _since(run, each.at)} for each in upsets],
        "samples": [
            [e.name, e.process[:8], e.working, e.pods, round(e.memory_mib, 1)] for e in watcher.samples
        ],
    }


def summary(result):
    def listed(counts):
        return ", ".join(f"{count} {name}" for name, count in counts.items())

    faults = result["faults_by_kind"]
    lines = [
        f"Seed {result['seed']}: {sum(faults.values())} faults and {result['pods']} pods "
        f"in {result['seconds']} s, on simulated cards.",
        f"Faults: {listed(faults)}.",
        f"gpupool was told {result['expired_watches']} times that a watch had expired.",
        f"Pods: {listed(result['pods_by_kind'])}.",
        f"Checked: {result['bindings']} Bindings, and {result['pods_examined']} pods' containers "
        f"in {result['looks']} looks at a node.",
        "",
    ]
    for check, title in CHECKS.items():
        found = [each for each in result["violations"] if each["check"] == check]
        unjudged = check == "growth" and not result["memory"]
        lines.append(f"{'FAILED' if found else 'untried' if unjudged else 'ok':8}{title}")
        lines += [f"{'':10}{each['subject']}: {each['detail']}" for each in found[:MOST_SHOWN]]
        lines += [f"{'':10}and {len(found) - MOST_SHOWN} more"] if len(found) > MOST_SHOWN else []
    lines += ["", "Pods counted apart:"] if result["counted_apart"] else []
    lines += [f"{count:6}  {cause}" for cause, count in sorted(result["counted_apart"].items())]
    lines += (
        ["", "Memory, in the first and the last third of each process's work:"] if result["memory"] else []
    )
    lines += [
        f"  {e['name']}: {e['first_mib']} and {e['last_mib']} MiB, {e['pods']} pods" for e in result["memory"]
    ]
    return "\n".join(lines)


def _blindness(started, examined):
    """A pod may start and end between two looks, but not most."""
    if len(started & examined) < len(started) / 2:
        yield Finding("run", "the checker", f"saw only {len(started & examined)} of {len(started)} pods")


def _since(run, at):
    return round(min(at, time.monotonic()) - run.began, 1)


def _descriptors(samples):
    return {each.name: {"files": each.descriptors, "to_api": each.connections} for each in samples}
