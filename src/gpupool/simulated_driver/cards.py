"""The cards of one machine: how they are named, and where each sits on its bus."""

import hashlib
import math
import re
import uuid
from collections.abc import Sequence

import msgspec

from gpupool.errors import GpupoolError
from gpupool.simulated_driver import mig
from gpupool.simulated_driver.models import MODELS, CardModel

MAX_CARDS = 16
MAX_CARDS_AND_INSTANCES = 64  # mirrored in kernel/machine.h
CARDS_PER_SWITCH = 2
FEWEST_CARDS_ON_TWO_SOCKETS = 4


class InstalledCard(msgspec.Struct, frozen=True):
    model: CardModel
    uuid: str
    minor: int
    pci_bus: int
    numa_node: int = 0
    pcie_switch: int = 0


def parse_cards(spec: str) -> tuple[CardModel, ...]:
    """Reads `T4`, `2xT4`, `1xT4,1xA100` or `H100:7x1g.10gb`; `0` and `none` mean no card."""
    if spec.strip().lower() in ("0", "none"):
        return ()
    cards: list[CardModel] = []
    for part in spec.split(","):
        match = re.fullmatch(r"(?:([0-9]{1,6})X)?(\w+)(?::(.*))?", part.strip().upper())
        if not match or match[2] not in MODELS:
            raise GpupoolError(
                f"{part.strip()!r} names no simulated card. Write a model or COUNTxMODEL, as in 2xT4 or "
                f"1xT4,1xA100. The models are {', '.join(MODELS)}."
            )
        model = MODELS[match[2]]
        if match[3] is not None:
            instances = mig.parse_instances(match[3].lower(), match[2], model.mig_profiles)
            model = msgspec.structs.replace(model, instances=instances)
        cards += [model] * int(match[1] or 1)
        _check_count(cards)
    return tuple(cards)


def install_cards(models: Sequence[CardModel], machine: str) -> tuple[InstalledCard, ...]:
    """Minor numbers are the indexes shifted by one, as on some real hosts, to catch code that mixes them."""
    _check_count(models)
    switches = math.ceil(len(models) / CARDS_PER_SWITCH)
    sockets = 2 if len(models) >= FEWEST_CARDS_ON_TWO_SOCKETS else 1
    return tuple(
        InstalledCard(
            model,
            _uuid(machine, index),
            minor=(index + 1) % len(models),
            pci_bus=0x17 + 13 * index,
            numa_node=index // CARDS_PER_SWITCH * sockets // switches,
            pcie_switch=index // CARDS_PER_SWITCH,
        )
        for index, model in enumerate(models)
    )


def _check_count(models: Sequence[CardModel]) -> None:
    if (count := len(models)) > MAX_CARDS:
        raise GpupoolError(
            f"a simulated machine holds at most {MAX_CARDS} cards, not {count}. Ask for fewer."
        )
    if count + sum(len(model.instances or ()) for model in models) > MAX_CARDS_AND_INSTANCES:
        raise GpupoolError(
            f"a simulated machine holds at most {MAX_CARDS_AND_INSTANCES} cards and instances. Ask for fewer."
        )


def _uuid(machine: str, index: int) -> str:
    return f"GPU-{uuid.UUID(bytes=hashlib.sha256(f'{machine}/{index}'.encode()).digest()[:16])}"
