"""What a set of files asks for and what is wrong with them, each with its file and line."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from gpupool.admission import AdmissionSettings, admit_pod
from gpupool.dialects import Code, Problem, Severity, gpu_resource_names
from gpupool.dialects.pod_view import CONTAINER_LISTS, Json, dig
from gpupool.dialects.problems import FieldPath, quoted
from gpupool.manifests.documents import parse_documents
from gpupool.manifests.exported import admit_exported_pod, is_exported_pod
from gpupool.manifests.malformed import MalformedFileError
from gpupool.manifests.placement import template_problems, unread_keys
from gpupool.manifests.pod_assembly import Template
from gpupool.manifests.quotas import quota_problems
from gpupool.manifests.sources import STDIN, expand, read_text
from gpupool.manifests.templates import find_templates, objects_in
from gpupool.manifests.tree import Document, Duplicate
from gpupool.model.request import ContainerRequest, Request, Role

_ABOUT_GPUS = re.compile("gpu|orion", re.IGNORECASE)


class FoundRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Sizes are for each card, and None where the manifest does not say."""

    container: str
    gpus: int
    memory_mib: int | None
    memory_percent: float | None
    compute_percent: int | None
    implied_memory_percent: float | None
    whole: bool
    mig_profile: str | None
    role: Role
    dialect: str
    elastic: bool
    remote: bool
    object: str
    file: str
    line: int


class FoundProblem(msgspec.Struct, frozen=True, kw_only=True):
    severity: Severity
    message: str  # complete: the place, the code, the field and the detail
    code: Code
    field: str
    detail: str
    file: str
    line: int | None


class Report(msgspec.Struct):
    ok: bool = True
    requests: list[FoundRequest] = []
    problems: list[FoundProblem] = []
    files: int = 0

    def add(self, problem: Problem, file: str, line: int | None) -> None:
        self.ok &= problem.severity is not Severity.ERROR
        place = f"{file}, line {line}" if line else file
        self.problems.append(
            FoundProblem(
                severity=problem.severity,
                message=f"{place}: {problem.message}",
                code=problem.code,
                field=problem.field,
                detail=problem.detail,
                file=file,
                line=line,
            )
        )


def check_sources(sources: Iterable[str], settings: AdmissionSettings) -> Report:
    """`sources` are files, folders, or "-" for standard input."""
    report = Report()
    for source in expand(sources):
        # A file's name need not be valid text, but JSON must be.
        file = "<stdin>" if source == STDIN else source.encode(errors="replace").decode()
        report.files += 1
        try:
            documents = parse_documents(read_text(source))
        except MalformedFileError as error:
            report.add(Problem(Severity.ERROR, error.code, (), error.detail), file, error.line)
            continue
        if not documents:
            detail = "there is no object here. Check the path, or the command that made it."
            report.add(Problem(Severity.WARNING, Code.NOT_A_MANIFEST, (), detail), file, None)
        for document in documents:
            DocumentCheck(report, file, document, settings).run()
    return report


@dataclass
class DocumentCheck:
    report: Report
    file: str
    document: Document
    settings: AdmissionSettings

    def run(self) -> None:
        # A data file that is no manifest repeats one mistake throughout, so each is told once.
        told = set()
        for duplicate in self.document.duplicates:
            problem = _duplicate_problem(duplicate)
            if (problem.path, problem.severity) not in told:
                told.add((problem.path, problem.severity))
                self.report.add(problem, self.file, duplicate.line)
        for path, manifest in objects_in(self.document.root):
            if not isinstance(manifest, dict):
                detail = f"{quoted(manifest)} is not a Kubernetes object. Start with apiVersion and kind."
                self._add(Problem(Severity.ERROR, Code.NOT_A_MANIFEST, (), detail), path)
                break
            self._check_object(manifest, path)

    def _add(self, problem: Problem, object_path: FieldPath) -> None:
        self.report.add(problem, self.file, self.document.line_of((*object_path, *problem.path)))

    def _check_object(self, manifest: Json, path: FieldPath) -> None:
        resources = gpu_resource_names(self.settings.dialects)
        templates = list(find_templates(manifest, resources))
        problems = [*_object_problems(manifest), *quota_problems(manifest, resources)]
        for template in templates:
            problems += self._check_template(manifest, template, path)
        # One wrong indentation is told once, not again for each key under it.
        refused = {problem.path for problem in problems if problem.severity is Severity.ERROR}
        problems += [
            problem
            for problem in unread_keys(manifest, templates, resources)
            if not any(problem.path[: end + 1] in refused for end in range(len(problem.path)))
        ]
        # Templates that share an annotation share its problem.
        for problem in dict.fromkeys(problems):
            self._add(problem, path)

    def _check_template(self, manifest: Json, template: Template, path: FieldPath) -> list[Problem]:
        admit = admit_exported_pod if is_exported_pod(manifest) else admit_pod
        decision = admit(template.pod, self.settings)
        problems = [problem.at(template.locate(problem.path)) for problem in decision.problems]
        if decision.request is None:
            return problems
        errors = list(template_problems(manifest, template, decision.request))
        if not errors:
            self._add_requests(decision.request, template, _title(manifest), path)
        return problems + errors

    def _add_requests(self, request: Request, template: Template, title: str, path: FieldPath) -> None:
        places = _container_paths(template.pod)
        for asked in request.containers:
            line = self.document.line_of((*path, *template.locate(places.get(asked.container, ()))))
            self.report.requests.append(_found(asked, request, title, self.file, line))


def _found(asked: ContainerRequest, request: Request, title: str, file: str, line: int) -> FoundRequest:
    # 50 rather than 50.0, as the manifest has it.
    fields: Json = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in msgspec.structs.asdict(asked).items()
    }
    elastic = request.elastic and not asked.whole
    return FoundRequest(**fields, elastic=elastic, remote=request.remote, object=title, file=file, line=line)


def _container_paths(pod: Json) -> dict[str, FieldPath]:
    return {
        str(dig(container, "name")): ("spec", list_name, index)
        for list_name in CONTAINER_LISTS
        for index, container in enumerate(dig(pod, "spec", list_name) or ())
    }


def _title(manifest: Json) -> str:
    name = dig(manifest, "metadata", "name") or dig(manifest, "metadata", "generateName")
    return "/".join(part for part in (manifest.get("kind"), name) if isinstance(part, str))


def _object_problems(manifest: Json) -> Iterable[Problem]:
    missing = [key for key in ("apiVersion", "kind") if not manifest.get(key)]
    if missing:
        detail = (
            f"has no {' or '.join(missing)}, so kubectl would not apply it. Add that, if it is a manifest."
        )
        yield Problem(Severity.WARNING, Code.NOT_A_MANIFEST, (), detail)


def _duplicate_problem(duplicate: Duplicate) -> Problem:
    """An error only where a GPU request may be lost: charts often repeat a harmless label."""
    key = str(duplicate.path[-1])
    at_stake = key == "kind" or _ABOUT_GPUS.search(f"{key}{duplicate.earlier}{duplicate.later}")
    fix = "Put --- between objects." if len(duplicate.path) == 1 else "Merge the two."
    return Problem(
        Severity.ERROR if at_stake and duplicate.earlier != duplicate.later else Severity.WARNING,
        Code.DUPLICATE_KEY,
        duplicate.path,
        f"is also on line {duplicate.earlier_line}, and only one can count. {fix}",
    )
