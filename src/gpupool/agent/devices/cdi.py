"""The CDI devices of a node, as its container runtime will resolve them.

A spec is a snapshot. After a reboot or a driver upgrade it can name files that are gone, or another card.
"""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import msgspec
import yaml

from gpupool.agent.hardware.driver_files import DriverFiles

log = logging.getLogger(__name__)
KIND = "nvidia.com/gpu"
# A device in the later folder hides one of the same name in the earlier.
FOLDERS = ("/etc/cdi", "/run/cdi")
Version = tuple[int, ...]
# From which release on a runtime loads which version of spec. Before its first, it ignores CDI devices.
_NEWEST_SPECS: dict[str, dict[Version, Version]] = {
    "containerd": {
        (1, 7, 2): (0, 5),
        (1, 7, 12): (0, 6),
        (1, 7, 16): (0, 7),
        (1, 7, 27): (0, 8),
        (2, 0, 5): (1, 0),
        (2, 2, 1): (1, 1),
    },
    "cri-o": {(1, 30): (0, 7), (1, 31): (0, 8), (1, 33): (1, 0), (1, 35): (1, 1)},
}


class _Node(msgspec.Struct, rename="camel"):
    path: str
    host_path: str = ""
    major: int = 0
    minor: int = 0


class _Mount(msgspec.Struct, rename="camel"):
    host_path: str


class _Hook(msgspec.Struct):
    path: str


class _Edits(msgspec.Struct, rename="camel", frozen=True):
    device_nodes: tuple[_Node, ...] = ()
    mounts: tuple[_Mount, ...] = ()
    hooks: tuple[_Hook, ...] = ()


class _Entry(msgspec.Struct, rename="camel"):
    name: str | int
    container_edits: _Edits = _Edits()


class _Spec(msgspec.Struct, rename="camel"):
    cdi_version: str
    kind: str
    devices: tuple[_Entry, ...]
    container_edits: _Edits = _Edits()


@dataclass(frozen=True)
class Device:
    card_nodes: frozenset[str]  # those that open a card or a MIG instance
    is_intact: bool


def newest_spec(runtime: str) -> Version | None:
    """`runtime` is a Node's containerRuntimeVersion. None if it is not known to read CDI devices."""
    name, _, release = runtime.partition("://")
    loads = [spec for since, spec in _NEWEST_SPECS.get(name, {}).items() if _version(release) >= since]
    return max(loads, default=None)


def devices(files: DriverFiles, runtime: str) -> dict[str, Device]:
    """By name. Without those of a spec whose common files are gone, which would fail every container."""
    resolved: dict[str, Device | None] = {}
    conflicts: set[str] = set()
    for folder in FOLDERS:
        names: Counter[str] = Counter()
        for spec in _specs(files, folder, newest_spec(runtime)):
            is_current = _is_intact(files, spec.container_edits)
            for entry in spec.devices:
                names[str(entry.name)] += 1
                resolved[str(entry.name)] = _device(files, entry.container_edits) if is_current else None
        conflicts |= {name for name, count in names.items() if count > 1}
    return {name: device for name, device in resolved.items() if device and name not in conflicts}


def _specs(files: DriverFiles, folder: str, newest: Version | None) -> Iterator[_Spec]:
    for path in sorted(files.here(folder).glob("*")):
        if path.suffix not in (".yaml", ".json") or not (real := files.on_node(f"{folder}/{path.name}")):
            continue
        try:
            spec = _parsed(files.here(real).read_bytes())
        except (OSError, yaml.YAMLError, msgspec.ValidationError) as error:
            log.debug("passing over the CDI spec %s: %r", path, error)
            continue
        if spec.kind == KIND and (newest is None or _version(spec.cdi_version)[:2] <= newest):
            yield spec


@lru_cache(maxsize=8)
def _parsed(content: bytes) -> _Spec:
    """The specs are looked at every few seconds, and YAML is slow to parse."""
    return msgspec.convert(yaml.safe_load(content), _Spec)


def _version(text: str) -> Version:
    return tuple(map(int, re.findall("[0-9]+", text)[:3]))


def _device(files: DriverFiles, edits: _Edits) -> Device:
    paths = (node.path for node in edits.device_nodes if re.match("/dev/nvidia([0-9]|-caps/)", node.path))
    return Device(frozenset(paths), _is_intact(files, edits))


def _is_intact(files: DriverFiles, edits: _Edits) -> bool:
    paths = [*(mount.host_path for mount in edits.mounts), *(hook.path for hook in edits.hooks)]
    return all(map(files.on_node, paths)) and all(_is_as_listed(files, node) for node in edits.device_nodes)


def _is_as_listed(files: DriverFiles, node: _Node) -> bool:
    """The spec's numbers override the node's own, and nvidia-uvm may get another major at each boot."""
    if not (path := files.on_node(node.host_path or node.path)):
        return False
    try:
        return not node.major or files.here(path).stat().st_rdev == os.makedev(node.major, node.minor)
    except (OSError, OverflowError):
        return False
