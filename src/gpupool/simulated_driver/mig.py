"""MIG profiles, and the instances that a card starts with."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from gpupool.errors import GpupoolError

# Mirrored in kernel/mig.h and kernel/machine.h.
CONFIG_MINOR, MONITOR_MINOR, FIRST_ACCESS_MINOR = 1, 2, 3
GPU_INSTANCE_IDS, COMPUTE_IDS = 15, 8


class MigProfile(msgspec.Struct, frozen=True):
    name: str
    kind: int  # NVML_GPU_INSTANCE_PROFILE_*
    id: int
    slices: int
    memory_slices: int
    placements: int  # it can start at this many multiples of `memory_slices`
    memory_mib: int
    multiprocessors: int
    decoders: int
    jpeg_decoders: int = 0
    optical_flows: int = 0


# The last of each is the whole card.
A30_PROFILES = (
    MigProfile("1g.6gb", 0, 14, 1, 1, 4, 5952, 14, 1),
    MigProfile("1g.6gb+me", 7, 21, 1, 1, 4, 5952, 14, 1, 1, 1),
    MigProfile("2g.12gb", 1, 5, 2, 2, 2, 11968, 28, 2),
    MigProfile("2g.12gb+me", 8, 6, 2, 2, 2, 11968, 28, 2, 1, 1),
    MigProfile("4g.24gb", 3, 0, 4, 4, 1, 24000, 56, 4, 1, 1),
)
A100_PROFILES = (
    MigProfile("1g.10gb", 0, 19, 1, 1, 7, 9728, 14, 0),
    MigProfile("1g.10gb+me", 7, 20, 1, 1, 7, 9728, 14, 1, 1, 1),
    MigProfile("1g.20gb", 9, 15, 1, 2, 4, 19968, 14, 1),
    MigProfile("2g.20gb", 1, 14, 2, 2, 3, 19968, 28, 1),
    MigProfile("3g.40gb", 2, 9, 3, 4, 2, 40192, 42, 2),
    MigProfile("4g.40gb", 3, 5, 4, 4, 1, 40192, 56, 2),
    MigProfile("7g.80gb", 4, 0, 7, 8, 1, 80384, 98, 5, 1, 1),
)
H100_PROFILES = (
    MigProfile("1g.10gb", 0, 19, 1, 1, 7, 9984, 16, 1, 1),
    MigProfile("1g.10gb+me", 7, 20, 1, 1, 7, 9984, 16, 1, 1, 1),
    MigProfile("1g.20gb", 9, 15, 1, 2, 4, 20096, 26, 1, 1),
    MigProfile("2g.20gb", 1, 14, 2, 2, 3, 20096, 32, 2, 2),
    MigProfile("3g.40gb", 2, 9, 3, 4, 2, 40448, 60, 3, 3),
    MigProfile("4g.40gb", 3, 5, 4, 4, 1, 40448, 64, 4, 4),
    MigProfile("7g.80gb", 4, 0, 7, 8, 1, 81152, 132, 7, 7, 1),
)


class Instance(msgspec.Struct, frozen=True):
    """A GPU instance with one compute instance that fills it."""

    profile: MigProfile
    start: int
    id: int

    def uuid(self, card_uuid: str) -> str:
        """Mirrored in kernel/mig.c."""
        key = self.profile.id << 16 | self.id << 8 | self.profile.slices
        return f"MIG-{(int(card_uuid[4:12], 16) ^ key * 2654435761) % 2**32:08x}{card_uuid[12:]}"

    def capability_minors(self, card_minor: int) -> tuple[int, int]:
        first = _access_minor(card_minor, self.id)
        return first, first + 1


def parse_instances(text: str, model: str, profiles: Sequence[MigProfile]) -> tuple[Instance, ...]:
    """Reads `7x1g.10gb` or `3g.40gb/2x1g.10gb`; `mig` is MIG mode with no instance."""
    if not profiles:
        raise GpupoolError(f"the {model} has no MIG. Use an A30, an A100 or an H100.")
    by_name, wanted = {profile.name: profile for profile in profiles}, []
    for part in () if text == "mig" else text.split("/"):
        match = re.fullmatch(r"(?:([1-9])x)?(.*)", part.strip())
        if not match or match[2] not in by_name:
            raise GpupoolError(f"{part!r} is no MIG profile of the {model}. It has {', '.join(by_name)}.")
        wanted += [by_name[match[2]]] * int(match[1] or 1)
    wanted.sort(key=lambda profile: -profile.memory_slices)
    layout = next(_layouts(wanted, profiles[-1].memory_slices, ()), None)
    if layout is None or sum(profile.optical_flows for profile in wanted) > 1:
        raise GpupoolError(f"{text} does not fit on one {model}. Ask for fewer or smaller instances.")
    return tuple(sorted(layout, key=lambda instance: instance.id))


def minors_table(card_count: int) -> str:
    """/proc/driver/nvidia-caps/mig-minors, which lists every possible instance by its card's minor."""
    lines = [f"config {CONFIG_MINOR}", f"monitor {MONITOR_MINOR}"]
    for card in range(card_count):
        for gpu_id in range(GPU_INSTANCE_IDS):
            folder, first = f"gpu{card}/gi{gpu_id}", _access_minor(card, gpu_id)
            lines.append(f"{folder}/access {first}")
            lines += [f"{folder}/ci{each}/access {first + 1 + each}" for each in range(COMPUTE_IDS)]
    return "\n".join(lines) + "\n"


def _access_minor(card_minor: int, gpu_id: int) -> int:
    return FIRST_ACCESS_MINOR + (card_minor * GPU_INSTANCE_IDS + gpu_id) * (1 + COMPUTE_IDS)


def _layouts(
    wanted: Sequence[MigProfile], card_slices: int, placed: tuple[Instance, ...]
) -> Iterator[tuple[Instance, ...]]:
    if len(placed) == len(wanted):
        yield placed
        return
    profile = wanted[len(placed)]
    size = profile.memory_slices
    for place in range(profile.placements):
        # Larger ones come first, so an overlap covers this one's start.
        if not any(0 <= place * size - each.start < each.profile.memory_slices for each in placed):
            instance = Instance(profile, place * size, card_slices // size - 1 + place)
            yield from _layouts(wanted, card_slices, (*placed, instance))
