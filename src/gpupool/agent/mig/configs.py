"""What a value of `nvidia.com/mig.config` asks of each card."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import msgspec

from gpupool.agent.hardware.mig_shapes import PROFILE_NAME, Profile, Shape, ShapeError, as_label, lay_out
from gpupool.agent.hardware.nvml import CardFacts

# By the card's slices: how many instances all-balanced has of each size.
BALANCED = {7: {1: 2, 2: 1, 3: 1}, 4: {1: 2, 2: 1}}
OFF, EMPTY = Shape(False), Shape(True)


class _Entry(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """One item of a config in mig-parted's format. YAML makes a number of an unquoted PCI ID."""

    devices: Literal["all"] | tuple[int, ...]
    mig_enabled: bool
    device_filter: str | int | tuple[str | int, ...] = ()
    mig_devices: dict[str, Annotated[int, msgspec.Meta(ge=0, le=64)]] | None = None

    def __post_init__(self) -> None:
        if self.mig_devices and not self.mig_enabled:
            raise ValueError("mig-devices needs mig-enabled: true")
        for name in self.mig_devices or ():
            if not re.fullmatch(PROFILE_NAME, name):
                raise ValueError(f"{name!r} is not a profile's name, such as 1g.10gb")
        self.pci_ids()

    def pci_ids(self) -> list[tuple[int, ...]]:
        """Each is a device's, and perhaps its subsystem's."""
        filters = self.device_filter if isinstance(self.device_filter, tuple) else (self.device_filter,)
        try:
            return [tuple(int(part, 0) for part in str(each).split(":")) for each in filters if each != ""]
        except ValueError:
            raise ValueError("device-filter takes PCI IDs, such as 0x233010DE") from None

    def covers(self, card: CardFacts) -> bool:
        named = self.devices == "all" or card.index in self.devices
        return named and any(card.pci_ids[: len(each)] == each for each in self.pci_ids() or [()])


class Config:
    """An administrator's config, or else a built-in one. Raises ShapeError."""

    def __init__(self, name: str, configs: Mapping[str, object]) -> None:
        self.name = name
        self._entries: tuple[_Entry, ...] | None = None
        if name in configs:
            try:
                self._entries = msgspec.convert(configs[name], tuple[_Entry, ...])
            except msgspec.ValidationError as error:
                raise ShapeError(f"{error}. Correct agent.migConfigs.{name} in the chart's values.") from None
        elif not re.fullmatch(rf"all-(disabled|enabled|balanced|{PROFILE_NAME})", name):
            known = ("all-disabled", "all-enabled", "all-balanced", "all-PROFILE (all-1g.10gb)", *configs)
            raise ShapeError(f"there is no such config. Use {', '.join(known)}.")

    def shape(self, card: CardFacts, profiles: Sequence[Profile]) -> Shape | None:
        """None for a card that is not concerned. EMPTY stands in while a card does not tell its profiles."""
        try:
            if self._entries is None:
                return self._built_in(card, profiles)
            # As in mig-parted, a later entry overrides an earlier one.
            entry = next((each for each in reversed(self._entries) if each.covers(card)), None)
            return _of_entry(entry, card, profiles) if entry else None
        except ShapeError as error:
            raise ShapeError(f"card {card.index} ({card.model}): {error}") from None

    def _built_in(self, card: CardFacts, profiles: Sequence[Profile]) -> Shape | None:
        kind = self.name.removeprefix("all-")
        if kind == "disabled":
            return OFF
        if not card.mig_capable:
            return None
        if kind == "enabled" or not profiles:
            return EMPTY
        counts = _balanced(profiles) if kind == "balanced" else _all_of(kind, profiles)
        return lay_out(counts, profiles) if counts else None


def _of_entry(entry: _Entry, card: CardFacts, profiles: Sequence[Profile]) -> Shape:
    if not entry.mig_enabled:
        return OFF
    if not card.mig_capable:
        raise ShapeError("it has no MIG. Leave it out of the config's devices.")
    return lay_out(entry.mig_devices, profiles) if entry.mig_devices and profiles else EMPTY


def _all_of(name: str, profiles: Sequence[Profile]) -> dict[str, int]:
    return {each.name: each.most for each in profiles if as_label(each.name) == name}


def _balanced(profiles: Sequence[Profile]) -> dict[str, int]:
    """Of each size, the plain profile with the least memory."""
    plain = sorted((each for each in profiles if each.name.endswith("gb")), key=lambda each: each.most)
    names = {each.slices: each.name for each in plain}
    counts = BALANCED.get(max(each.slices for each in profiles), {})
    return {names[size]: count for size, count in counts.items()} if counts.keys() <= names.keys() else {}
