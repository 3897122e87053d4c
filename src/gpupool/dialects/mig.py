"""MIG instances, as NVIDIA's plugin names them under the `mixed` strategy.

Under `single` they need no reading: they are asked for as `nvidia.com/gpu`.
"""

import re

from gpupool.dialects import native, nvidia
from gpupool.dialects.ask import Ask
from gpupool.dialects.pod_view import ContainerView, PodView
from gpupool.dialects.problems import Code
from gpupool.dialects.settings import DialectSettings
from gpupool.model.names import MIG_MARKER_RESOURCE, MIG_RESOURCE_PREFIX

EXAMPLE = f"{MIG_RESOURCE_PREFIX}1g.10gb"
# Compute slices if it is a part of a GPU instance, GPU slices, memory, and attributes such as .me or -me.
_PROFILE = re.compile(r"([1-9]c\.)?[1-9]g\.[1-9]\d{0,3}gb([.-][a-z]{1,8}){0,3}", re.ASCII)


def is_resource(key: str) -> bool:
    return key == MIG_MARKER_RESOURCE or key.startswith(MIG_RESOURCE_PREFIX)


def nominal_mib(profile: str) -> int:
    """What its name says. An instance has a little less."""
    return int(profile.partition("gb")[0].rpartition(".")[2]) * 1024


def read(container: ContainerView, pod: PodView, settings: DialectSettings) -> Ask | None:
    keys = (key for key in container.limits if key.startswith(MIG_RESOURCE_PREFIX))
    values = [value for key in keys if (value := container.limit(key))]
    if not values:
        if marker := container.limit(MIG_MARKER_RESOURCE):
            raise marker.refusal(Code.UNKNOWN_KEY, f"only gpupool writes it. Name a profile: {EXAMPLE}.")
        return None
    value, *others = values
    if others:
        raise others[0].refusal(
            Code.CONFLICTING_VALUES,
            f"a container's instances have one profile, and {value.key} is also set. Remove one of them.",
        )
    profile = value.key.removeprefix(MIG_RESOURCE_PREFIX)
    if not _PROFILE.fullmatch(profile):
        respelt = profile.lower().replace("+", ".")
        fix = MIG_RESOURCE_PREFIX + respelt if _PROFILE.fullmatch(respelt) else f"one such as {EXAMPLE}"
        raise value.refusal(Code.UNKNOWN_KEY, f"names no MIG profile. Write {fix}.")
    if nvidia.millicards_of(value.raw):
        raise value.refusal(
            Code.INVALID_VALUE,
            f"an instance cannot be shared. Ask for a smaller profile, or for a share with {native.MEMORY}.",
        )
    return Ask(dialect=nvidia.NAME, source=value, gpus=value.card_count(), whole=True, mig_profile=profile)
