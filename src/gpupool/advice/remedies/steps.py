"""Puts a solution as edits to its reader's own objects, and says how to apply them."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jsonpatch
from msgspec.structs import replace

from gpupool.admission.edits import put, remove
from gpupool.advice.remedies.search import Solution
from gpupool.advice.results import Action, Cause, Edit, Step, Suggestion
from gpupool.advice.supposing.cases import Batch, Case, Source
from gpupool.advice.supposing.changes import Amendment, redraft
from gpupool.advice.supposing.fields import APPEND, Write, written
from gpupool.dialects.pod_view import Json, dig
from gpupool.dialects.problems import FieldPath
from gpupool.manifests.pod_assembly import Template

# The API server made these for the Job that it has, and refuses them in a new one.
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_IMMUTABLE = (("v1", "Pod"), ("batch/v1", "Job"))
_ROLLS_OUT = ("Deployment", "DaemonSet")


@dataclass
class _Rewrite:
    """Of one object. `manifest` is None if it could not be read, or has no such template."""

    manifest: Json | None
    edits: list[Edit] = field(default_factory=list)
    touches_pods: bool = False
    stale_pods: list[str] = field(default_factory=list)


class Wording:
    def __init__(self, case: Case, flags: Sequence[str]) -> None:
        """`flags` point kubectl at the cluster."""
        self._case, self._flags = case, flags

    def suggestion(self, solution: Solution) -> Suggestion | None:
        """None if a file has no place for a change."""
        changes, rewrites = solution.changes, dict[Source, _Rewrite]()
        for batch in self._case.batches:
            rewrite = rewrites.setdefault(batch.source, _Rewrite(batch.source.manifest))
            if not self._rewrite(batch, solution, rewrite):
                return None
        steps = [self._step(source, rewrite) for source, rewrite in rewrites.items() if rewrite.edits]
        edits = [edit for rewrite in rewrites.values() for edit in rewrite.edits]
        amendments: dict[str, list[Amendment]] = {}
        for each in (amendment for change in changes for amendment in change.amendments):
            amendments.setdefault(each.source.title, []).append(each)
            name = ".".join(map(str, each.path[1:]))
            edits.append(_edit(each.source, each.path, Write(each.path, each.value, name, None, each.was)))
        first, *others = dict.fromkeys(each.summary for each in changes)
        return Suggestion(
            kinds=list(dict.fromkeys(each.kind for each in changes)),
            summary=", and ".join((first, *(each[0].lower() + each[1:] for each in others))),
            edits=edits,
            steps=[*map(self._amending, amendments.values()), *self._uncordoning(solution), *steps],
            nodes=solution.fit.nodes,
            card_nodes=solution.fit.card_nodes,
            evicts=sorted(each.claim.full_name for each in solution.fit.displaced),
            needs_administrator=any(each.needs_administrator for each in changes),
        )

    def _rewrite(self, batch: Batch, solution: Solution, rewrite: _Rewrite) -> bool:
        source, template = batch.source, batch.template
        writes = self._writes_to_template(batch, solution)
        if writes is None or template is None:
            if source.file:
                return False
            own = redraft(batch.draft, batch, solution.changes, self._case.surroundings)
            writes, rewrite.manifest = own[1] if own else [], None
        for write in writes:
            path = template.locate(write.path) if template else write.path
            rewrite.manifest = rewrite.manifest and written(rewrite.manifest, path, write.value)
            if write.field:
                _note(rewrite.edits, _edit(source, path, write))
        if writes and not _is_relabelling(batch, writes, solution):
            rewrite.touches_pods = True
            rewrite.stale_pods += batch.pods.values() if batch.exists else ()
        for count in (each.counts[batch] for each in solution.changes if batch in each.counts):
            assert batch.replicas_path
            path, was = batch.replicas_path, dig(source.manifest, *batch.replicas_path)
            value = batch.siblings + count
            rewrite.manifest = rewrite.manifest and put(rewrite.manifest, path, value)
            rewrite.edits.append(_edit(source, path, Write(path, value, str(path[-1]), None, was)))
        return True

    def _writes_to_template(self, batch: Batch, solution: Solution) -> list[Write] | None:
        """None unless its pods would then be what was tried: others' webhooks may have had a hand in them."""
        template, surroundings = batch.template, self._case.surroundings
        if template is None:
            return None
        before = surroundings.draft(template.pod) if batch.exists else batch.draft
        changed = (
            None if isinstance(before, Cause) else redraft(before, batch, solution.changes, surroundings)
        )
        tried = solution.fit.lineup.drafts[batch]
        if changed is None or changed[0].request != tried.request:
            return None
        writes = changed[1]
        is_lost = tried is not batch.draft and not writes
        return None if is_lost or not all(_has_place(template, each.path) for each in writes) else writes

    def _step(self, source: Source, rewrite: _Rewrite) -> Step:
        new = rewrite.manifest
        is_frozen = rewrite.touches_pods and (source.api_version, source.kind) in _IMMUTABLE
        if new is None or source.manifest is None:
            how = f"Change the pod template of {source.title}, and have its waiting pods created again."
            return self._of(source, Action.EDIT, how=how)
        if source.file:
            how = "Edit the file, and apply it."
            if is_frozen and self._case.replaced:
                how = f"Edit the file. A {source.kind} cannot be changed, so delete it before you apply that."
            patch = _patch(source.manifest, new)
            return self._of(source, Action.EDIT, patch=patch, manifest=_plain(new), how=how)
        if is_frozen:
            return self._recreating(source, source.manifest, new)
        patch = _patch(source.manifest, new)
        commands = [self._kubectl("patch", _resource(source), "--type=json", "-p", _compact(patch))]
        how = f"Patch the {source.kind}, and your manifest too:"
        if rewrite.stale_pods and source.kind not in _ROLLS_OUT:
            commands.append(self._kubectl("delete", "pod", *rewrite.stale_pods, "--ignore-not-found"))
            how = f"Patch the {source.kind} and your manifest, and delete the pods that wait:"
        return self._of(source, Action.PATCH, patch=patch, how=how, commands=commands)

    def _recreating(self, source: Source, old: Json, new: Json) -> Step:
        how = "A pod cannot be changed, so create it again from your edited manifest, or while it waits run:"
        if source.kind == "Job":
            how = "A Job's template cannot be changed, so create it again, which ends its running pods:"
            if not dig(new, "spec", "manualSelector"):
                new = remove(new, ("spec", "selector"))
                for labels in (("metadata", "labels"), ("spec", "template", "metadata", "labels")):
                    for key in _JOB_LABELS:
                        new = remove(new, (*labels, key))
        patch = _patch(old, new)
        # A pod that has been bound meanwhile would be deleted, and then refused for its nodeName.
        still_waiting = ("pods", f"--field-selector=metadata.name={source.name},spec.nodeName=")
        pipeline = (
            self._kubectl(
                "get", *(still_waiting if source.kind == "Pod" else [_resource(source)]), "-o", "json"
            ),
            shlex.join(
                ["kubectl", "patch", "--local", "-f", "-", "-o", "json", "--type=json", "-p", _compact(patch)]
            ),
            self._kubectl("replace", "--force", "-f", "-"),
        )
        return self._of(source, Action.RECREATE, patch=patch, how=how, commands=[" | ".join(pipeline)])

    def _amending(self, amendments: list[Amendment]) -> Step:
        source = amendments[0].source
        if amendments[0].create:
            command = f"echo {shlex.quote(_compact(source.manifest))} | {self._kubectl('create', '-f', '-')}"
            return self._of(source, Action.CREATE, manifest=source.manifest, commands=[command])
        old: Json = source.manifest or {"spec": {}}
        new, merge = old, dict[str, Any]()
        for each in amendments:
            old = old if each.was is None else put(old, each.path, each.was)
            new, merge = put(new, each.path, each.value), put(merge, each.path, each.value)
        if source.file:
            return self._of(source, Action.EDIT, patch=_patch(old, new), manifest=_plain(new))
        command = self._kubectl("patch", _resource(source), "--type=merge", "-p", _compact(merge))
        return self._of(source, Action.PATCH, patch=_patch(old, new), commands=[command])

    def _uncordoning(self, solution: Solution) -> Iterator[Step]:
        for change in solution.changes:
            for node, uuids in change.opened_cards.items():
                command = shlex.join(["gpupool", "uncordon", *self._flags, node, *uuids])
                yield Step(action=Action.PATCH, api_version="v1", kind="Node", name=node, commands=[command])
            for node in sorted(change.opened_nodes):
                command = shlex.join(["kubectl", *self._flags, "uncordon", node])
                patch = [{"op": "add", "path": "/spec/unschedulable", "value": False}]
                yield Step(
                    action=Action.PATCH,
                    api_version="v1",
                    kind="Node",
                    name=node,
                    patch=patch,
                    commands=[command],
                )

    def _of(self, source: Source, action: Action, **rest: Any) -> Step:
        return Step(
            action=action,
            api_version=source.api_version,
            kind=source.kind,
            namespace=self._case.namespace,
            name=source.name,
            file=source.file,
            **rest,
        )

    def _kubectl(self, *words: str) -> str:
        return shlex.join(["kubectl", *self._flags, "-n", self._case.namespace, *words])


def _edit(source: Source, path: FieldPath, write: Write) -> Edit:
    is_variable = write.field.startswith("env ")
    return Edit(
        object=source.title,
        container=write.container,
        field=write.field,
        was=_plain(write.was),
        value=write.value["value"] if is_variable else write.value,
        file=source.file,
        line=source.line_of(path[:-1] if path[-1] == APPEND else path) if source.line_of else None,
    )


def _note(edits: list[Edit], edit: Edit) -> None:
    """Of two changes to one field, the later has the value and the earlier what it was."""
    for index, known in enumerate(edits):
        if (known.container, known.field, known.line) == (
            edit.container,
            edit.field,
            edit.line,
        ) and edit.field != "tolerations":
            edits[index] = replace(edit, was=known.was)
            return
    edits.append(edit)


def _is_relabelling(batch: Batch, writes: list[Write], solution: Solution) -> bool:
    """A pod's gang is in its metadata, which can be changed in place. Its Request cannot."""
    asks_the_same = solution.fit.lineup.drafts[batch].request == batch.draft.request
    return batch.source.kind == "Pod" and asks_the_same and all(each.path[0] == "metadata" for each in writes)


def _has_place(template: Template, path: FieldPath) -> bool:
    return not template.assembled or any(path[:end] in template.origins for end in range(1, len(path) + 1))


def _resource(source: Source) -> str:
    group = source.api_version.rpartition("/")[0]
    return f"{source.kind.lower()}{f'.{group}' if '.' in group else ''}/{source.name}"


def _patch(old: Json, new: Json) -> list[dict[str, Any]]:
    return list(jsonpatch.make_patch(_plain(old), _plain(new)).patch)


def _plain(node: object) -> Any:
    return json.loads(json.dumps(node))


def _compact(node: object) -> str:
    return json.dumps(node, separators=(",", ":"))
