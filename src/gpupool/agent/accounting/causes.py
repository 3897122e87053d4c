"""How a process reached a card that it was not granted, and whose it is."""

import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpupool.agent.containers.pods import LocalContainer, LocalPod
from gpupool.agent.containers.processes import Origin, Traits
from gpupool.model.card import Cause
from gpupool.model.names import GRANT_ANNOTATION, VISIBLE_DEVICES_VARIABLE

_NO_CARDS = ("", "none", "void")
_DOCKER_CGROUP = re.compile(r"(?:/docker/|[/:]docker[-:])[0-9a-f]{64}")
DOCKER_CONTAINERS = "var/lib/docker/containers"
SHORT_ID_LENGTH = 12
MAX_OWNER_LENGTH = 128


@dataclass(frozen=True)
class Stranger:
    cause: Cause
    owner: str
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None


class _DockerConfig(msgspec.Struct):
    name: str = msgspec.field(name="Name")


def stranger_outside_pods(origin: Origin, traits: Traits, host_root: Path, *, draws: bool) -> Stranger:
    if origin.container_id:
        name, short_id = _docker_name(origin.container_id, host_root), origin.container_id[:SHORT_ID_LENGTH]
        is_dockers = name or _DOCKER_CGROUP.search(traits.cgroups)
        return Stranger(Cause.DOCKER_CONTAINER if is_dockers else Cause.OTHER_CONTAINER, name or short_id)
    # Browsers and Flatpak have their own PIDs too, so drawing is asked about first.
    if traits.has_own_pids and not draws:
        deepest = max((line.split(":", 2)[-1] for line in traits.cgroups.splitlines()), key=len, default="")
        return Stranger(Cause.OTHER_CONTAINER, _printable(deepest.rpartition("/")[2] or traits.name))
    return Stranger(Cause.HOST_GRAPHICS if draws else Cause.HOST_PROCESS, _printable(traits.name))


def stranger_in_pod(pod: LocalPod, containers: tuple[LocalContainer, ...], traits: Traits) -> Stranger:
    """`containers` are those that the process may be in."""
    if GRANT_ANNOTATION not in pod.metadata.annotations and pod.asks_for_cards:
        cause = Cause.OTHER_PLUGIN
    elif any(each.security_context.privileged for each in containers):
        cause = Cause.PRIVILEGED_POD
    elif any(_sets_visible_devices(each, traits) for each in containers):
        cause = Cause.POD_VARIABLE
    elif (traits.visible_devices or "") not in _NO_CARDS:
        cause = Cause.IMAGE_VARIABLE
    else:
        cause = Cause.POD_DEVICE
    container = containers[0].name if len(containers) == 1 else None
    return Stranger(cause, pod.full_name, pod.metadata.namespace, pod.metadata.name, container)


def _sets_visible_devices(container: LocalContainer, traits: Traits) -> bool:
    for variable in reversed(container.env):
        if variable.name == VISIBLE_DEVICES_VARIABLE:
            return variable.value_from is not None or variable.value not in _NO_CARDS
    # The agent cannot read what envFrom names. Images set `all`, so another value is taken to be from it.
    return bool(container.env_from) and (traits.visible_devices or "") not in (*_NO_CARDS, "all")


def _docker_name(container_id: str, host_root: Path) -> str | None:
    config = host_root / DOCKER_CONTAINERS / container_id / "config.v2.json"
    try:
        return _printable(msgspec.json.decode(config.read_bytes(), type=_DockerConfig).name.lstrip("/"))
    except (OSError, msgspec.DecodeError):
        return None


def _printable(name: str) -> str:
    """The name ends up in terminals, and a program chooses its own."""
    return "".join(each if each.isprintable() else "?" for each in name[:MAX_OWNER_LENGTH]) or "unknown"
