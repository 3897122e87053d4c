"""Builds the pod that a custom kind's controller would build from parts that lie apart in its object."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gpupool.dialects.pod_view import CONTAINER_LISTS, Json, dig
from gpupool.dialects.problems import FieldPath

_KSERVE_COMPONENTS = ("predictor", "transformer", "explainer")
# The lists beside a main container, each with the pod's list that it joins.
COMPANION_LISTS = {name: name for name in CONTAINER_LISTS} | {"sidecars": "containers"}


@dataclass
class Template:
    """A pod to admit, and where its object has it."""

    pod: Json
    path: FieldPath
    # For an assembled pod: where the object has each of its parts.
    origins: dict[FieldPath, FieldPath] = field(default_factory=dict)
    # For an assembled pod: the mappings that its annotations and labels came from.
    metadata_sources: list[FieldPath] = field(default_factory=list)

    @property
    def assembled(self) -> bool:
        return bool(self.origins)

    def locate(self, path_in_pod: FieldPath) -> FieldPath:
        if not self.assembled:
            return (*self.path, *path_in_pod)
        for length in range(len(path_in_pod), 0, -1):
            if (origin := self.origins.get(path_in_pod[:length])) is not None:
                return (*origin, *path_in_pod[length:])
        return self.path


def main_container(node: Json, path: FieldPath) -> tuple[str, str] | None:
    """In an Argo template or a KServe component: the main container's key, and its name in the pod."""
    for key, child in node.items():
        if not isinstance(child, dict):
            continue
        if path[-2:-1] == ("templates",) and key in ("container", "script"):
            return key, "main"
        if path and path[-1] in _KSERVE_COMPONENTS and (key == "model" or "storageUri" in child):
            return key, "kserve-container"
    return None


def around_main_container(manifest: Json, holder: FieldPath, key: str, name: str) -> Template:
    template = Template({"spec": {}}, (*holder, key))
    _add_container(template, "containers", {"name": name} | dig(manifest, *holder, key), template.path)
    for source, target in COMPANION_LISTS.items():
        companions = dig(manifest, *holder, source)
        for index, container in enumerate(companions if isinstance(companions, list) else ()):
            _add_container(template, target, container, (*holder, source, index))
    return _with_surroundings(template, manifest, holder)


def around_lone_container(manifest: Json, path: FieldPath) -> Template:
    container = dig(manifest, *path)
    name = container.get("name") or next((step for step in reversed(path) if isinstance(step, str)), "main")
    template = Template({"spec": {}}, path)
    _add_container(template, "containers", container | {"name": name}, path)
    return _with_surroundings(template, manifest, path[:-1])


def around_pod_spec(manifest: Json, path: FieldPath) -> Template:
    template = Template({"spec": dict(dig(manifest, *path))}, path, {("spec",): path})
    return _with_surroundings(template, manifest, path[:-1] if path[-1:] == ("containerSet",) else path)


def _add_container(template: Template, list_name: str, container: object, origin: FieldPath) -> None:
    containers = template.pod["spec"].setdefault(list_name, [])
    template.origins["spec", list_name, len(containers)] = origin
    containers.append(container)


def _with_surroundings(template: Template, manifest: Json, holder: FieldPath) -> Template:
    """`holder` is the mapping that has the pod's own fields beside its containers."""
    for place in _metadata_places(manifest, holder):
        for section in ("annotations", "labels"):
            if isinstance(entries := dig(manifest, *place, section), dict):
                template.pod.setdefault("metadata", {}).setdefault(section, {}).update(entries)
                template.origins |= {("metadata", section, key): (*place, section, key) for key in entries}
                template.metadata_sources.append((*place, section))
    if node_name := dig(manifest, *holder, "nodeName"):
        template.pod["spec"]["nodeName"] = node_name
        template.origins["spec", "nodeName"] = (*holder, "nodeName")
    return template


def _metadata_places(manifest: Json, holder: FieldPath) -> Iterator[FieldPath]:
    """The later ones win. Most controllers keep the object's own metadata from its pods; KServe does not."""
    if manifest.get("kind") == "InferenceService":
        yield ("metadata",)
    yield from ((*holder[:length], "podMetadata") for length in range(len(holder) + 1))
    if holder:
        yield from ((*holder, "metadata"), holder)
