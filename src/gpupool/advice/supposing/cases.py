"""The pods that are judged together, and the objects that they come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpupool.advice.supposing.drafts import Draft, Surroundings
from gpupool.dialects.pod_view import Json, dig
from gpupool.dialects.problems import FieldPath
from gpupool.manifests.pod_assembly import Template
from gpupool.picture.applicants import Unbound
from gpupool.picture.groups import GangState
from gpupool.scheduling.claim import GangKey, Tenancy

# Of one template, no more are placed.
MOST_PODS = 1000


@dataclass(eq=False)
class Source:
    """An object of the cluster, or of a file."""

    api_version: str
    kind: str
    name: str
    # None if it could not be read.
    manifest: Json | None = None
    file: str | None = None
    line_of: Callable[[FieldPath], int] | None = None

    @classmethod
    def of(cls, manifest: Json) -> "Source":
        name = dig(manifest, "metadata", "name") or dig(manifest, "metadata", "generateName") or "unnamed"
        return cls(
            str(manifest.get("apiVersion", "v1")), str(manifest.get("kind", "Pod")), str(name), manifest
        )

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.name}"


@dataclass(eq=False)
class Batch:
    """Pods that are alike."""

    source: Source
    # None if the source has none that would make such a pod.
    template: Template | None
    draft: Draft
    # Names by UID. Both are made up for pods that do not exist.
    pods: dict[str, str]
    exists: bool
    # How many other pods its template has.
    siblings: int = 0
    # How many more it asks for than are tried.
    untried: int = 0

    @property
    def replicas_path(self) -> FieldPath | None:
        return replicas_path(self.source, self.template) if self.template else None


@dataclass
class Gang:
    key: GangKey
    state: GangState
    # Its PodGroup or, while that is missing, one that the cluster could hold.
    source: Source | None = None
    # Its waiting pods that the case does not cover.
    others: Sequence[Unbound] = ()


@dataclass
class Case:
    subject: str
    surroundings: Surroundings
    batches: list[Batch]
    gang: Gang | None = None
    # Pods, as they are stored, that these are to take the place of.
    replaced: list[Json] = field(default_factory=list)
    # The cases before it in the same file that fit, and the room that they take.
    earlier: Sequence["Case"] = ()
    taken: Sequence[Tenancy] = ()
    notes: list[str] = field(default_factory=list)

    @property
    def namespace(self) -> str:
        return self.surroundings.namespace

    @property
    def pod_count(self) -> int:
        return sum(len(each.pods) for each in self.batches)

    @property
    def replaced_uids(self) -> set[str]:
        return {pod["metadata"]["uid"] for case in (*self.earlier, self) for pod in case.replaced}

    @property
    def other_arrivals(self) -> list[tuple[Json, int]]:
        """The pods that come and go in its namespace, but for its own new ones."""
        earlier = [each for each in self.earlier if each.namespace == self.namespace]
        return [
            *((batch.draft.stored, len(batch.pods)) for case in earlier for batch in case.batches),
            *((pod, -1) for case in (*earlier, self) for pod in case.replaced),
        ]


def replicas_path(source: Source, template: Template) -> FieldPath | None:
    """The field beside a template that says how many of its pods run at once."""
    holder = template.path[:-1]
    for key in ("parallelism", "replicas", "minReplicas") if template.path else ():
        if type(dig(source.manifest, *holder, key)) is int:
            return (*holder, key)
    return None


def wanted_pods(source: Source, template: Template) -> int:
    path = replicas_path(source, template)
    if path is None:
        return 1
    count, completions = dig(source.manifest, *path), dig(source.manifest, *path[:-1], "completions")
    return int(min(count, completions) if type(completions) is int else count)


def imagined(source: Source, template: Template, draft: Draft, count: int) -> Batch:
    prefix = f"{source.file}:{id(source)}:{template.path}"
    pods = {f"{prefix}:{number}": f"{source.name}-{number}" for number in range(min(count, MOST_PODS))}
    return Batch(source, template, draft, pods, exists=False, untried=count - len(pods))
