"""The CDI spec, in the shape that `nvidia-ctk cdi generate` writes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpupool.simulated_driver.cards import InstalledCard
from gpupool.simulated_driver.connection import SOCKET

READ_ONLY = ("ro", "nosuid", "nodev", "rbind", "rprivate")
SOCKET_OPTIONS = ("nosuid", "nodev", "rbind", "rprivate", "noexec")


def cdi_spec(
    cards: Sequence[InstalledCard], common_nodes: Sequence[str], libraries: Sequence[Path]
) -> dict[str, Any]:
    folder = libraries[0].parent
    # A card in MIG mode is named only through its instances.
    whole = {str(index): card for index, card in enumerate(cards) if card.model.instances is None}
    return {
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": [
            *(_device(index, [card]) for index, card in whole.items()),
            *(_device(card.uuid, [card]) for card in whole.values()),
            *_instance_devices(cards),
            *([_device("all", cards)] if cards else []),
        ],
        "containerEdits": {
            "env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "deviceNodes": [{"path": f"/dev/{name}"} for name in common_nodes],
            "hooks": [
                _hook("create-symlinks", "--link", f"libcuda.so.1::{folder}/libcuda.so"),
                _hook("update-ldcache", "--folder", str(folder)),
            ],
            "mounts": [
                _mount(Path("/") / SOCKET, SOCKET_OPTIONS),
                *(_mount(path, READ_ONLY) for path in (Path("/usr/bin/nvidia-smi"), *libraries)),
            ],
        },
    }


def _instance_devices(cards: Sequence[InstalledCard]) -> Iterator[dict[str, Any]]:
    for index, card in enumerate(cards):
        for position, instance in enumerate(card.model.instances or ()):
            for name in (f"{index}:{position}", instance.uuid(card.uuid)):
                yield _device(name, [card], instance.capability_minors(card.minor))


def _device(name: str, cards: Sequence[InstalledCard], capabilities: Sequence[int] = ()) -> dict[str, Any]:
    paths = [f"/dev/nvidia{card.minor}" for card in cards]
    paths += [f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in capabilities]
    return {"name": name, "containerEdits": {"deviceNodes": [{"path": path} for path in paths]}}


def _hook(*arguments: str) -> dict[str, Any]:
    return {
        "hookName": "createContainer",
        "path": "/usr/bin/nvidia-cdi-hook",
        "args": ["nvidia-cdi-hook", *arguments],
    }


def _mount(path: Path, options: Sequence[str]) -> dict[str, Any]:
    return {"hostPath": str(path), "containerPath": str(path), "options": list(options)}
