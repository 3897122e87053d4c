"""Reserved shares that stand idle for so long that they had better be elastic."""

from collections.abc import Mapping

import msgspec

from gpupool.history.manifest_change import ManifestChange, elastic_change, patch_command
from gpupool.history.profiles import Profile, Subject

LEAST_IDLE_PART = 0.5


class IdleShare(msgspec.Struct, frozen=True, kw_only=True):
    """An hour is idle if no pod of the workload reached 1% of a card in it."""

    namespace: str
    workload: str
    container: str
    evidence_hours: int
    idle_hours: int
    # What its Grant took in those hours, and others could have had.
    idle_gpu_hours: float
    # Whether it kept GPU memory through most of them, which only parking frees.
    needs_parking: bool
    change: ManifestChange
    command: str | None


def find_idle_shares(profiles: Mapping[Subject, Profile], least_hours: int) -> list[IdleShare]:
    """Largest first. One that never used its card is left to the right-sizes, which say to remove it."""
    found = [
        _row(subject, profile)
        for subject, profile in sorted(profiles.items())
        if not (profile.whole or profile.elastic or profile.refused)
        and profile.peak_memory_mib
        and profile.compute_hours >= least_hours
        and profile.idle.hours >= LEAST_IDLE_PART * profile.compute_hours
    ]
    return sorted(found, key=lambda row: -row.idle_gpu_hours)


def _row(subject: Subject, profile: Profile) -> IdleShare:
    idle, change = profile.idle, elastic_change(profile)
    return IdleShare(
        namespace=subject.namespace,
        workload=subject.workload,
        container=subject.container,
        evidence_hours=profile.compute_hours,
        idle_hours=idle.hours,
        idle_gpu_hours=round(idle.gpu_hours, 2),
        needs_parking=2 * idle.hours_with_memory > idle.hours,
        change=change,
        command=patch_command(subject, profile.role, change),
    )
