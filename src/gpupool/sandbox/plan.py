"""What `up` was asked for, checked before anything starts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from gpupool.errors import GpupoolError

DEFAULT_NODES = 2
DEFAULT_GPUS = "2xT4"
MOST_NODES = 32


class Plan(msgspec.Struct, frozen=True):
    gpus: dict[str, str | None]  # by node; None for a node with no card
    nvidia_smi: str | None
    values: tuple[str, ...]
    install: bool
    driver_memory_limits: tuple[str, ...] = ()  # the nodes whose driver can limit a cgroup's memory
    old_driver: tuple[str, ...] = ()  # the nodes whose driver has no checkpoint calls
    bare: tuple[str, ...] = ()  # the nodes that have cards and no driver
    remote_engine: str | None = None  # a folder
    quick_restarts: bool = False  # the kubelets do not back off from a container that keeps ending

    def describe_nodes(self) -> str:
        return ", ".join(f"{name} ({gpus or 'no cards'})" for name, gpus in self.gpus.items())


def make_plan(
    nodes: int | None,
    gpus: str | Sequence[str],
    nvidia_smi: Path | None,
    values: Sequence[Path],
    install: bool,
    driver_memory_limits: Sequence[str] = (),
    old_driver: Sequence[str] = (),
    bare: Sequence[str] = (),
    remote_engine: Path | None = None,
) -> Plan:
    """One `gpus` holds for every node. Several go to the nodes in turn, and the last holds for the rest."""
    specs = [_checked(spec) for spec in ([gpus] if isinstance(gpus, str) else gpus or [DEFAULT_GPUS])]
    if nodes is None:
        nodes = max(DEFAULT_NODES, len(specs))
    if not 1 <= nodes <= MOST_NODES:
        raise GpupoolError(f"a sandbox has 1 to {MOST_NODES} nodes, not {nodes}.")
    if len(specs) > nodes:
        raise GpupoolError(
            f"--gpus is given {len(specs)} times, but --nodes is {nodes}. Give it once for each node."
        )
    specs += specs[-1:] * (nodes - len(specs))
    by_node = {f"node{number}": spec for number, spec in enumerate(specs, 1)}
    if both := set(driver_memory_limits) & set(old_driver):
        raise GpupoolError(
            f"an old driver cannot limit memory. Give {min(both)} --old-driver or --driver-memory-limits."
        )
    if both := set(bare) & {*driver_memory_limits, *old_driver}:
        raise GpupoolError(f"a bare node has no driver. Give {min(both)} --bare or a driver's option.")
    return Plan(
        gpus=by_node,
        nvidia_smi=_existing_file(nvidia_smi) if nvidia_smi else None,
        values=tuple(map(_existing_file, values)),
        install=install,
        driver_memory_limits=_with_cards(driver_memory_limits, by_node, "--driver-memory-limits"),
        old_driver=_with_cards(old_driver, by_node, "--old-driver"),
        bare=_with_cards(bare, by_node, "--bare"),
        remote_engine=_checked_engine(remote_engine) if remote_engine else None,
    )


def _with_cards(names: Sequence[str], by_node: Mapping[str, str | None], option: str) -> tuple[str, ...]:
    for name in names:
        if by_node.get(name) is None:
            raise GpupoolError(f"{option} needs the name of a node with cards, not {name!r}.")
    return tuple(sorted(set(names)))


def _checked(spec: str) -> str | None:
    from gpupool.simulated_driver import parse_cards  # not needed by `exec`, which should start quickly

    return spec if parse_cards(spec) else None


def _checked_engine(folder: Path) -> str:
    from gpupool.sandbox.remote_engine import checked_engine

    return checked_engine(folder)


def _existing_file(path: Path) -> str:
    if not Path(path).is_file():
        raise GpupoolError(f"{path} is not a file.")
    return str(Path(path).resolve())
