"""Keeps a DaemonSet for each revision in use, as it was made, and brings back a deleted agent's."""

import re
from collections.abc import Mapping
from functools import partial

import msgspec

from gpupool.bringup.acting.attempts import Attempts
from gpupool.bringup.operands.pod_parts import Revision
from gpupool.bringup.state.objects import DRIVER, TOOLKIT, DaemonSet, Manifest, owned_by
from gpupool.bringup.state.watches import Paths, Watches
from gpupool.kube.client import ApiClient
from gpupool.kube.objects import Metadata
from gpupool.model.names import COMPONENT_LABEL, GROUP, NAME_LABELS

AGENT = "gpupool-agent"
# The generation that the reconciler left. The API server fills in too much for a comparison of specs.
GENERATION_ANNOTATION = f"{GROUP}/generation"
REVISION_NAME = re.compile(f"gpupool-({DRIVER}|{TOOLKIT})-[0-9a-f]{{10}}")
JSON_PATCH = "application/json-patch+json"


class DaemonSets:
    def __init__(self, api: ApiClient, paths: Paths, watches: Watches, attempts: Attempts) -> None:
        self._api, self._paths, self._watches, self._attempts = api, paths, watches, attempts

    async def keep(self, revisions: Mapping[str, Revision | None], owner: Metadata) -> None:
        """An old revision cannot be rendered again, so each is also stored as a ControllerRevision."""
        make, stored, present = (
            self._attempts.make,
            self._watches.revisions.named,
            self._watches.daemon_sets.named,
        )
        for name, revision in revisions.items():
            kept = stored.get(name)
            if (manifest := revision.manifest if revision else kept.data if kept else None) is None:
                continue
            if kept is None:
                await make(f"{name} revision", partial(self._store, manifest, owner))
            if (found := present.get(name)) is None:
                await make(name, partial(self._create, manifest, owner))
            elif found.metadata.annotations.get(GENERATION_ANNOTATION) != str(found.metadata.generation):
                await make(name, partial(self._restore, manifest))
        for name in present.keys() - revisions.keys():
            if REVISION_NAME.fullmatch(name):
                await make(name, partial(self._api.delete, f"{self._paths.daemon_sets}/{name}"))
        for name in stored.keys() - revisions.keys():
            await make(f"{name} revision", partial(self._api.delete, f"{self._paths.revisions}/{name}"))

    async def keep_agent(self, manifest: Manifest) -> None:
        """It is Helm's, so edits stand. Its owner sees that one made during an uninstall does not stay."""
        settings = self._watches.config_maps.named.get(AGENT)
        if settings and AGENT not in self._watches.daemon_sets.named:
            metadata = manifest["metadata"] | {"ownerReferences": owned_by("ConfigMap", settings.metadata)}
            # In Helm's name, or its next upgrade would conflict with these fields.
            path, body = f"{self._paths.daemon_sets}/{AGENT}", manifest | {"metadata": metadata}
            await self._attempts.make(AGENT, partial(self._api.apply, path, body, manager="helm"))

    async def _store(self, manifest: Manifest, owner: Metadata) -> None:
        metadata = {
            "name": manifest["metadata"]["name"],
            "labels": NAME_LABELS | {COMPONENT_LABEL: "revision"},
            "ownerReferences": owned_by("ConfigMap", owner),
        }
        await self._api.create(self._paths.revisions, {"metadata": metadata, "data": manifest, "revision": 1})

    async def _create(self, manifest: Manifest, owner: Metadata) -> None:
        metadata = manifest["metadata"] | {
            "annotations": manifest["metadata"]["annotations"] | {GENERATION_ANNOTATION: "1"},
            "ownerReferences": owned_by("ConfigMap", owner),
        }
        await self._api.create(self._paths.daemon_sets, manifest | {"metadata": metadata})

    async def _restore(self, manifest: Manifest) -> None:
        path = f"{self._paths.daemon_sets}/{manifest['metadata']['name']}"
        replacement = [{"op": "replace", "path": "/spec", "value": manifest["spec"]}]
        restored = msgspec.json.decode(await self._api.patch(path, replacement, JSON_PATCH), type=DaemonSet)
        note = {"annotations": {GENERATION_ANNOTATION: str(restored.metadata.generation)}}
        noted = await self._api.patch(path, {"metadata": note})
        self._watches.daemon_sets.note(msgspec.json.decode(noted, type=DaemonSet))
