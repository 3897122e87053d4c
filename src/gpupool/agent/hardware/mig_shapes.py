"""Whether a set of instances fits on a card, and where each goes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpupool.errors import GpupoolError

PROFILE_NAME = r"(?:([1-9])c\.)?([1-9]g\.[0-9]+gb(?:[-+.][a-z.,]+)?)"
# Those that a GPU instance of any size offers, beside one that fills it.
COMPUTE_SLICES = (1, 2)
SEVEN_SLICE_COMPUTE_SLICES = (1, 2, 3, 4)


class ShapeError(GpupoolError):
    """A config that cannot be had. It is found before anything is destroyed."""


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Of a GPU instance."""

    name: str
    id: int
    slices: int
    most: int  # on one card
    optical_flows: int
    placements: tuple[range, ...]  # of memory slices


@dataclass(frozen=True)
class Part:
    """A GPU instance, and the slices of each of its compute instances."""

    profile: Profile
    compute_slices: tuple[int, ...]
    place: range = range(0)


@dataclass(frozen=True)
class Shape:
    enabled: bool
    parts: tuple[Part, ...] = ()

    @property
    def names(self) -> Counter[str]:
        """Of its instances. A GPU instance with no compute instance counts as `0c`."""
        return Counter(
            instance_name(part.profile.name, part.profile.slices, slices)
            for part in self.parts
            for slices in part.compute_slices or (0,)
        )

    def is_like(self, other: "Shape") -> bool:
        """Wherever the instances lie."""
        return (self.enabled, self.names) == (other.enabled, other.names)


def instance_name(profile: str, slices: int, compute_slices: int) -> str:
    return profile if compute_slices == slices else f"{compute_slices}c.{profile}"


def as_label(profile: str) -> str:
    return profile.replace("+", ".")


def lay_out(counts: Mapping[str, int], profiles: Sequence[Profile]) -> Shape:
    """`counts` is by the instances' names, as in mig-parted's `mig-devices`."""
    parts = sorted(_gpu_instances(counts, profiles), key=lambda part: len(part.profile.placements))
    whole = max(profiles, key=lambda profile: profile.slices)
    numbers = Counter(part.profile for part in parts)
    if (
        all(number <= profile.most for profile, number in numbers.items())
        and sum(part.profile.slices for part in parts) <= whole.slices
        and sum(part.profile.optical_flows for part in parts) <= whole.optical_flows
        and (placed := next(_placements(parts, frozenset()), None)) is not None
    ):
        return Shape(True, placed)
    raise ShapeError(f"{_spelled(counts)} do not fit together. Ask for fewer or smaller instances.")


def _gpu_instances(counts: Mapping[str, int], profiles: Sequence[Profile]) -> list[Part]:
    """Compute instances share a GPU instance where they can, largest first."""
    parts: list[Part] = []
    wanted = [(*_find(name, profiles), count) for name, count in counts.items()]
    for profile, slices, count in sorted(wanted, key=lambda each: -each[1]):
        for _ in range(count):
            room = profile.slices - slices
            host = next((p for p in parts if p.profile is profile and sum(p.compute_slices) <= room), None)
            if host:
                parts.remove(host)
            parts.append(Part(profile, (*(host.compute_slices if host else ()), slices)))
    return parts


def _find(name: str, profiles: Sequence[Profile]) -> tuple[Profile, int]:
    match = re.fullmatch(PROFILE_NAME, name)
    for profile in profiles:
        if match and as_label(match[2]) == as_label(profile.name):
            slices = int(match[1] or profile.slices)
            smaller = SEVEN_SLICE_COMPUTE_SLICES if profile.slices >= 7 else COMPUTE_SLICES
            if slices == profile.slices or (slices < profile.slices and slices in smaller):
                return profile, slices
    raise ShapeError(f"it has no profile {name}. It has {', '.join(each.name for each in profiles)}.")


def _placements(parts: Sequence[Part], taken: frozenset[int]) -> Iterator[tuple[Part, ...]]:
    if not parts:
        yield ()
        return
    first = parts[0]
    for place in filter(taken.isdisjoint, first.profile.placements):
        for rest in _placements(parts[1:], taken.union(place)):
            yield Part(first.profile, first.compute_slices, place), *rest


def _spelled(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in sorted(counts.items()) if count)
