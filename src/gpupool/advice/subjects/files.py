"""Advice on manifests that have not been applied. Each object is judged beside those before it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec

from gpupool.admission import AdmissionSettings
from gpupool.admission.edits import remove
from gpupool.advice.results import Advice, Cause, Verdict
from gpupool.advice.subjects.live import Adviser
from gpupool.advice.supposing.cases import Batch, Case, Source, imagined, wanted_pods
from gpupool.advice.supposing.drafts import PriorityClass, Surroundings
from gpupool.advice.supposing.gangs import attach_gang
from gpupool.advice.verdicts import hearsay
from gpupool.advice.verdicts.judging import judge
from gpupool.advice.verdicts.standing import gate_cause
from gpupool.dialects import Severity, gpu_resource_names
from gpupool.dialects.pod_view import Json, dig
from gpupool.dialects.problems import FieldPath
from gpupool.errors import GpupoolError
from gpupool.kube.contexts import NAME
from gpupool.manifests.documents import parse_documents
from gpupool.manifests.exported import is_exported_pod
from gpupool.manifests.malformed import MalformedFileError
from gpupool.manifests.pod_assembly import Template
from gpupool.manifests.report import DocumentCheck, Report
from gpupool.manifests.sources import STDIN, expand, read_text
from gpupool.manifests.templates import find_templates, objects_in
from gpupool.manifests.tree import Document
from gpupool.model.sizes import count_of
from gpupool.scheduling.claim import Tenancy

# Each file's name, and its documents.
Files = list[tuple[str, list[Document]]]


def read_files(paths: Iterable[str]) -> Files:
    files: Files = []
    for path in expand(paths):
        name = "<stdin>" if path == STDIN else path.encode(errors="replace").decode()
        try:
            files.append((name, parse_documents(read_text(path))))
        except MalformedFileError as error:
            place = f"{name}, line {error.line}" if error.line else name
            raise GpupoolError(f"{place}: {error.code}: {error.detail}") from error
    if not any(documents for _, documents in files):
        raise GpupoolError(
            f"{files[0][0]}: there is no object here. Check the path, or the command that made it."
        )
    return files


async def advise_files(adviser: Adviser, files: Files, namespace: str) -> list[Advice]:
    """`namespace` is for the objects that name none."""
    admission = (await adviser.sight()).settings.admission
    if refusals := list(_refusals(files, admission, namespace)):
        return refusals
    sources = list(_sources(files))
    plan = _Plan(adviser, sources, namespace)
    for source in sources:
        await plan.add(source)
    answers = await plan.judge()
    summary, subject = "has no pod that asks for a GPU", ", ".join(name for name, _ in files)
    return answers or [Advice(subject=subject, namespace=namespace, verdict=Verdict.NO_GPU, summary=summary)]


def _refusals(files: Files, admission: AdmissionSettings, namespace: str) -> Iterator[Advice]:
    """What `gpupool check` would refuse."""
    for name, documents in files:
        report = Report()
        for document in documents:
            DocumentCheck(report, name, document, admission).run()
        causes = [
            Cause(each.code, f"line {each.line}: {': '.join(filter(None, (each.field, each.detail)))}")
            for each in report.problems
            if each.severity is Severity.ERROR
        ]
        if causes:
            yield Advice(
                subject=name,
                namespace=namespace,
                verdict=Verdict.BLOCKED,
                summary="would be refused",
                causes=causes,
            )


def _sources(files: Files) -> Iterator[Source]:
    def line_of(document: Document, start: FieldPath, path: FieldPath) -> int:
        return document.line_of((*start, *path))

    for name, documents in files:
        for document in documents:
            for path, manifest in objects_in(document.root):
                if isinstance(manifest, dict):
                    source = Source.of(manifest)
                    source.file, source.line_of = name, partial(line_of, document, path)
                    yield source


@dataclass
class _Plan:
    adviser: Adviser
    sources: Sequence[Source]
    namespace: str
    # In the files' order, by the object, or by the namespace and the name of a gang.
    _entries: dict[object, Case | Advice] = field(default_factory=dict)
    _helpers: dict[object, int] = field(default_factory=dict)
    _surroundings: dict[str, Surroundings] = field(default_factory=dict)
    _present: dict[str, list[Json]] = field(default_factory=dict)

    async def add(self, source: Source) -> None:
        assert source.manifest is not None
        resources = gpu_resource_names((await self.adviser.sight()).settings.admission.dialects)
        for template in find_templates(source.manifest, resources):
            surroundings = await self._surroundings_of(source)
            draft, namespace = surroundings.draft(_as_new(source, template)), surroundings.namespace
            count = wanted_pods(source, template)
            if isinstance(draft, Cause):
                self._entries[source] = Advice(
                    subject=source.title,
                    namespace=namespace,
                    verdict=Verdict.BLOCKED,
                    summary="would have its pods refused",
                    causes=[draft],
                )
                return
            key = (namespace, draft.pod.group) if draft.pod.group else source
            if draft.request.containers:
                await self._enter(key, imagined(source, template, draft, max(count, 1)), surroundings, count)
            else:
                self._helpers[key] = self._helpers.get(key, 0) + count

    async def judge(self) -> list[Advice]:
        adviser, answers, fitting, taken = self.adviser, [], list[Case](), list[Tenancy]()
        sight = await adviser.sight()
        for key, case in self._entries.items():
            if isinstance(case, Advice):
                answers.append(case)
                continue
            if sight.picture is None:
                advice = await hearsay.without_picture(adviser.api, case)
                if not sight.knows_settings:
                    advice.notes.append("Figures with no unit are read by the chart's default units.")
            else:
                groups = [
                    each for each in self._of_kind("PodGroup") if self._namespace_of(each) == case.namespace
                ]
                await attach_gang(adviser.api, sight.picture, case, groups, self._helpers.get(key, 0))
                case.earlier, case.taken = tuple(fitting), tuple(taken)
                advice, rooms = await judge(adviser.api, sight, case, adviser.budget_s)
                if taken and not advice.ok:
                    advice.notes.append("The objects before it that fit are counted as running.")
                taken += rooms
                fitting += [case] if rooms else []
            answers.append(await adviser.completed(advice))
        return answers

    async def _enter(self, key: object, batch: Batch, surroundings: Surroundings, count: int) -> None:
        source = batch.source
        case = self._entries.setdefault(key, Case(source.title, surroundings, []))
        assert isinstance(case, Case)
        if all(each.source is not source for each in case.batches):
            case.subject = f"Gang/{batch.draft.pod.group}" if case.batches else source.title
            if present := await self._pods_of(source, surroundings.namespace):
                case.replaced += present
                if source.kind == "Deployment":
                    case.notes.append("A rolling update needs room for a new pod before an old one ends.")
                case.notes.append(
                    f"{source.title} has {count_of(len(present), 'pod')} already, counted here as gone."
                )
        if not case.batches and (quotas := self._of_kind("GpuQuota") + self._of_kind("ResourceQuota")):
            case.notes.append(f"{quotas[0].title} is not counted until it has been applied.")
        case.batches.append(batch)
        case.notes += (note for note in _notes(batch, surroundings, count) if note not in case.notes)

    async def _pods_of(self, source: Source, namespace: str) -> list[Json]:
        if namespace not in self._present:
            self._present[namespace] = await self.adviser.pods_in(namespace)
        return [each for each in self._present[namespace] if _maker_of(each) == (source.kind, source.name)]

    async def _surroundings_of(self, source: Source) -> Surroundings:
        namespace = self._namespace_of(source)
        if not NAME.fullmatch(namespace):
            raise GpupoolError(
                f"{source.file}: {namespace!r} is not the name of a namespace. Correct metadata.namespace."
            )
        if namespace not in self._surroundings:
            self._surroundings[namespace] = surroundings = await self.adviser.surroundings(namespace)
            surroundings.new_claims = {each.name for each in self._of_kind("PersistentVolumeClaim")}
            if surroundings.priority_classes is not None:
                surroundings.priority_classes |= {
                    each.name: _priority_class(each) for each in self._of_kind("PriorityClass")
                }
        return self._surroundings[namespace]

    def _namespace_of(self, source: Source) -> str:
        return str(dig(source.manifest, "metadata", "namespace") or self.namespace)

    def _of_kind(self, kind: str) -> list[Source]:
        return [each for each in self.sources if each.kind == kind]


def _as_new(source: Source, template: Template) -> Json:
    """A pod read back from a cluster has the node that the scheduler gave it."""
    is_exported = source.manifest is not None and is_exported_pod(source.manifest)
    return remove(template.pod, ("spec", "nodeName")) if is_exported else template.pod


def _maker_of(pod: Json) -> tuple[str, str]:
    metadata = pod["metadata"]
    owner = next((each for each in metadata.get("ownerReferences", ()) if each.get("controller")), None)
    if owner is None:
        return "Pod", metadata["name"]
    if owner["kind"] == "ReplicaSet" and (suffix := dig(metadata, "labels", "pod-template-hash")):
        return "Deployment", owner["name"].removesuffix(f"-{suffix}")
    return owner["kind"], owner["name"]


def _priority_class(source: Source) -> PriorityClass:
    try:
        return msgspec.convert({**(source.manifest or {}), "metadata": {"name": source.name}}, PriorityClass)
    except msgspec.ValidationError as error:
        raise GpupoolError(f"{source.file}: {source.title}: {error}. Correct that field.") from error


def _notes(batch: Batch, surroundings: Surroundings, count: int) -> Iterator[str]:
    source, pod = batch.source, batch.draft.stored
    if count < 1:
        yield f"{source.title} asks for no replica, so one is tried."
    if source.kind == "DaemonSet":
        yield "One pod of the DaemonSet is tried, on any node. Each node needs room for its own."
    if gate_cause(pod):
        yield "Its pods will wait until their scheduling gates are removed."
    if surroundings.priority_classes is None and dig(pod, "spec", "priorityClassName"):
        yield "Its priority is taken as 0: you may not list priorityclasses."
    claims = (dig(each, "persistentVolumeClaim", "claimName") for each in dig(pod, "spec", "volumes") or ())
    if any(str(each) in surroundings.new_claims for each in claims) or dig(
        source.manifest, "spec", "volumeClaimTemplates"
    ):
        yield "Its new volumes are taken to be usable on any node."
