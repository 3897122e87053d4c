"""Which Grants are the wrong size, and what to ask for instead. See docs/reference/report.md."""

import math
from collections import Counter
from collections.abc import Mapping

import msgspec

from gpupool.history.manifest_change import ManifestChange, Size, change_for, memory_step_mib, patch_command
from gpupool.history.profiles import Profile, Subject

HEADROOM = 1.25
COMPUTE_STEP_PERCENT = 5
# A cut that leaves more than this is not worth a restart.
WORTHWHILE = 0.75
# A cap that bites for more of an hour than this hides what the container would use.
THROTTLED_RATIO = 0.01
METHOD = (
    "Memory is the peak, and compute the 95th percentile of the busiest hour, each plus 25%. "
    "Nothing is cut by less than a quarter, or where its limit was hit."
)


class RightSize(msgspec.Struct, frozen=True, kw_only=True):
    """Sizes are for each card. A container that never used its card has no suggested size, and no change."""

    namespace: str
    workload: str
    container: str
    whole: bool
    evidence_hours: int
    granted_memory_mib: int
    peak_memory_mib: int
    suggested_memory_mib: int | None
    granted_compute_percent: int | None
    busy_compute_percent: float | None
    suggested_compute_percent: int | None
    # Had it been this size since it got its present Grant. Negative for a raise.
    saved_gpu_hours: float
    reason: str
    change: ManifestChange | None
    # None for a Pod, a Job or a custom kind: edit its manifest, and create it again.
    command: str | None


def suggest(profiles: Mapping[Subject, Profile], least_hours: int) -> tuple[list[RightSize], int]:
    """The suggestions, largest saving first, and how many containers have too little data for one."""
    known = {
        subject: profile
        for subject, profile in profiles.items()
        if profile.memory_hours >= least_hours
        and profile.memory_mib
        and profile.card_memory_mib
        # Kernels cannot run in no memory, so that reading is wrong.
        and (profile.peak_memory_mib or not profile.busy_compute_percent)
        and not (profile.whole and profile.compute_hours < least_hours)
    }
    containers = Counter((subject.namespace, subject.workload) for subject in profiles)
    found = []
    for subject, profile in sorted(known.items()):
        compute_known = profile.compute_hours >= least_hours
        if not profile.peak_memory_mib and not profile.refused:
            found.append(_row(subject, profile, None, None, compute_known))
        elif size := _better_size(profile, compute_known):
            alone = containers[subject.namespace, subject.workload] == 1
            change = change_for(profile, subject.container, size, alone=alone)
            found.append(_row(subject, profile, size, change, compute_known))
    return sorted(found, key=lambda row: -row.saved_gpu_hours), len(profiles) - len(known)


def _better_size(profile: Profile, compute_known: bool) -> Size | None:
    step_mib = memory_step_mib(profile)
    now = Size(profile.memory_mib, profile.compute_percent)
    memory_mib = _with_headroom(profile.peak_memory_mib, step_mib)
    compute_percent = _with_headroom(profile.busy_compute_percent, COMPUTE_STEP_PERCENT)
    if profile.whole:
        share = Size(memory_mib, compute_percent)
        return share if _card_ratio(profile, share) <= WORTHWHILE else None
    if profile.refused:
        most_mib = profile.card_memory_mib // step_mib * step_mib
        memory_mib = max(now.memory_mib, min(_with_headroom(now.memory_mib, step_mib), most_mib))
    elif memory_mib > now.memory_mib * WORTHWHILE:
        memory_mib = now.memory_mib
    # A container that is refused memory may be idle only because it keeps failing.
    may_cut = compute_known and not profile.refused and profile.throttled_ratio <= THROTTLED_RATIO
    cut = may_cut and compute_percent <= (now.compute_percent or 0) * WORTHWHILE
    better = Size(memory_mib, compute_percent if cut else now.compute_percent)
    return None if better == now else better


def _with_headroom(amount: float, step: int) -> int:
    return max(1, math.ceil(round(amount * HEADROOM / step, 6))) * step


def _card_ratio(profile: Profile, size: Size) -> float:
    return min(1, max(size.memory_mib / profile.card_memory_mib, (size.compute_percent or 0) / 100))


def _reason(profile: Profile, size: Size | None) -> str:
    if size is None:
        return "never used its card: remove the request, or stop it"
    if profile.whole:
        return "would fit in a share"
    return "was refused memory" if profile.refused else "is granted more than it uses"


def _row(
    subject: Subject, profile: Profile, size: Size | None, change: ManifestChange | None, compute_known: bool
) -> RightSize:
    now = _card_ratio(profile, Size(profile.memory_mib, profile.compute_percent))
    return RightSize(
        namespace=subject.namespace,
        workload=subject.workload,
        container=subject.container,
        whole=profile.whole,
        evidence_hours=profile.memory_hours,
        granted_memory_mib=profile.memory_mib,
        peak_memory_mib=math.ceil(profile.peak_memory_mib),
        suggested_memory_mib=size.memory_mib if size else None,
        granted_compute_percent=profile.compute_percent,
        busy_compute_percent=round(profile.busy_compute_percent, 1) if compute_known else None,
        suggested_compute_percent=size.compute_percent if size else None,
        saved_gpu_hours=round((now - (_card_ratio(profile, size) if size else 0)) * profile.card_hours, 2),
        reason=_reason(profile, size),
        change=change,
        command=patch_command(subject, profile.role, change) if change else None,
    )
