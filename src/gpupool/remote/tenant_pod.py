"""What admission adds to a pod that may get remote cards. No function here changes its arguments."""

import copy
from collections.abc import Callable

from gpupool.dialects.pod_view import Json, dig
from gpupool.remote import engine, names, networks
from gpupool.remote.containers import (
    annotation_field,
    container_named,
    containers_of,
    mount,
    no_cards,
    own_container,
    restricted_context,
    state_probe,
    volumes,
)
from gpupool.remote.settings import RemoteSettings

PRELOAD_PATH = "/etc/ld.so.preload"
# Not /usr/bin, where the node puts its own if the cards turn out to be local.
SMI_PATH = f"/usr/local/bin/{names.SMI}"
# The engine's server image is large, and restarting the sidecar would not fetch it sooner.
PATIENCE_S = 24 * 3600
_VARIABLES = (engine.SERVERS_VARIABLE, *engine.CLIENT_VARIABLES)
# Arguments: a folder, then libraries. If the Grant is remote, copies them, all that they link against,
# and the image's nvidia-smi.
COPY_SCRIPT = f"""set -e
[ -n "${engine.SERVERS_VARIABLE}" ] || exit 0
to=$1; shift
mkdir -p "$to"
cp -fL "$@" "$to"
if smi=$(command -v {names.SMI}); then cp -fL "$smi" "$to"; fi
ldd "$@" > "$to/.needs"
if grep 'not found' "$to/.needs"; then exit 1; fi
while read -r name arrow path rest; do
  if [ "$arrow" = '=>' ] && [ -f "$path" ]; then cp -fL "$path" "$to"; fi
done < "$to/.needs"
"""


def obstacle(pod: Json, container_name: str, settings: RemoteSettings) -> str | None:
    """Why this pod cannot have a tunnel, as a clause."""
    if dig(pod, "spec", "hostNetwork"):
        return "with hostNetwork the tunnel's entrance would be open to the whole node"
    if container_name in names.CONTAINERS:
        return f"the tunnel needs the container name {container_name} for itself"
    for entry in container_named(pod, container_name).get("volumeMounts") or ():
        if entry.get("mountPath") == PRELOAD_PATH and not _is_our_volume(entry):
            return f"the container mounts its own {PRELOAD_PATH}"
    return networks.network_problem(pod, settings)


def with_tunnel(pod: Json, container_name: str, settings: RemoteSettings) -> Json:
    """Idempotent. Ours come first, so they are up before, and end after, any container that uses CUDA."""
    pod = without_tunnel(pod)
    spec, container = pod["spec"], container_named(pod, container_name)
    spec["initContainers"] = [*_init_containers(pod, container, settings), *spec.get("initContainers", ())]
    spec["volumes"] = [*spec.get("volumes", ()), *volumes()]
    _drop(container, "env", _is_our_variable)
    container["env"] = [
        *container.get("env", ()),
        _servers_variable(),
        *({"name": name, "value": value} for name, value in engine.CLIENT_VARIABLES.items()),
    ]
    shared = mount(names.SHARED_VOLUME, read_only=True)
    preload = shared | {"mountPath": PRELOAD_PATH, "subPath": names.PRELOAD_FILE}
    own = container.get("volumeMounts") or ()
    covered = any(f"{SMI_PATH}/".startswith(f"/{str(each.get('mountPath')).strip('/')}/") for each in own)
    smi = [] if covered else [shared | {"mountPath": SMI_PATH, "subPath": names.SMI}]
    container["volumeMounts"] = [*own, shared, preload, *smi]
    if network := networks.network_of(pod, settings):
        networks.attach(pod.setdefault("metadata", {}), network)
    return pod


def without_tunnel(pod: Json) -> Json:
    pod = copy.deepcopy(pod)
    spec = pod.get("spec") or {}
    _drop(spec, "initContainers", _is_our_container)
    _drop(spec, "volumes", _is_our_volume)
    for container in containers_of(pod):
        if _is_tunnelled(container):
            _drop(container, "env", _is_our_variable)
        _drop(container, "volumeMounts", _is_our_volume)
    networks.detach(pod.get("metadata") or {})
    return pod


def as_tunnelled(applied: Json, stored: Json) -> Json:
    """A Pod's file that is applied again, with what the stored pod got when it was made."""
    if not any(map(_is_our_container, dig(stored, "spec", "initContainers") or ())):
        return applied
    pod = copy.deepcopy(applied)
    _graft(pod["spec"], stored["spec"], "initContainers", _is_our_container)
    _graft(pod["spec"], stored["spec"], "volumes", _is_our_volume)
    admitted = {each["name"]: each for each in containers_of(stored) if not _is_our_container(each)}
    for container in containers_of(pod):
        if _is_tunnelled(before := admitted.get(container.get("name"), {})):
            _graft(container, before, "env", _is_our_variable)
            _graft(container, before, "volumeMounts", _is_our_volume)
    if network := dig(stored, "metadata", "annotations", networks.ADDED_ANNOTATION):
        networks.attach(pod.setdefault("metadata", {}), network)
    return pod


def _init_containers(pod: Json, container: Json, settings: RemoteSettings) -> list[Json]:
    common: Json = {"securityContext": restricted_context(pod, container)}
    # A pod's own budget covers them, and might be less than their limits.
    if not dig(pod, "spec", "resources"):
        common["resources"] = settings.tunnel_resources
    target = f"{names.mount_path(names.SHARED_VOLUME)}/{names.COPIED_FOLDER}"
    libraries = [f"{engine.ROOT}/{library}" for library in engine.CLIENT_LIBRARIES]
    copier = own_container(names.COPY_CONTAINER, (), common, settings) | {
        "image": settings.engine.client_image,
        "command": ["sh", "-c", COPY_SCRIPT, "copy", target, *libraries],
        "env": [no_cards(), _servers_variable()],
        "volumeMounts": [mount(names.SHARED_VOLUME)],
    }
    sidecar = own_container(names.TUNNEL_CONTAINER, ["client"], common, settings) | {
        "restartPolicy": "Always",
        "startupProbe": state_probe(period_s=1, failures=PATIENCE_S),
        "readinessProbe": state_probe(period_s=names.READINESS_PERIOD_S, failures=1),
    }
    return [copier, own_container(names.PREPARE_CONTAINER, ["prepare-client"], common, settings), sidecar]


def _servers_variable() -> Json:
    return {"name": engine.SERVERS_VARIABLE, "valueFrom": annotation_field(names.SERVERS_ANNOTATION)}


def _is_our_container(entry: Json) -> bool:
    return entry.get("name") in names.CONTAINERS


def _is_our_volume(entry: Json) -> bool:
    return entry.get("name") in names.VOLUMES


def _is_our_variable(entry: Json) -> bool:
    return entry.get("name") in _VARIABLES


def _is_tunnelled(container: Json) -> bool:
    return any(map(_is_our_volume, container.get("volumeMounts") or ()))


def _drop(parent: Json, key: str, is_ours: Callable[[Json], bool]) -> None:
    """A list left empty goes too, as the API server would drop it."""
    if kept := [entry for entry in parent.get(key) or () if not is_ours(entry)]:
        parent[key] = kept
    else:
        parent.pop(key, None)


def _graft(parent: Json, stored: Json, key: str, is_ours: Callable[[Json], bool]) -> None:
    """Puts our entries back where they were: a change of order would count as an edit."""
    _drop(parent, key, is_ours)
    for position, entry in enumerate(stored.get(key) or ()):
        if is_ours(entry):
            parent.setdefault(key, []).insert(position, copy.deepcopy(entry))
