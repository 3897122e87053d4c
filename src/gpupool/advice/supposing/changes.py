"""A change that might let a pod in, and the Picture with it supposed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpupool.advice.results import Cause
from gpupool.advice.supposing.cases import Batch, Source
from gpupool.advice.supposing.drafts import Draft, Surroundings
from gpupool.advice.supposing.fields import Write, written
from gpupool.dialects.problems import FieldPath
from gpupool.model.quota import Quota
from gpupool.picture.picture import Picture


@dataclass(frozen=True)
class Amendment:
    """To an object that holds no pod. With `create`, the source is new, and has the value already."""

    source: Source
    path: FieldPath = ()
    value: object = None
    was: object = None
    create: bool = False


@dataclass(frozen=True, eq=False)
class Change:
    kind: str
    # How much it asks of its reader. Giving up a tenth of something costs 0.1.
    cost: float
    summary: str
    # The writes to a pod, for each batch that it touches.
    edits: Mapping[Batch, Callable[[Draft], Iterable[Write]]] = field(default_factory=dict)
    counts: Mapping[Batch, int] = field(default_factory=dict)
    # How many pods of the gang must then get their cards at once.
    needed: int | None = None
    quotas: Sequence[Quota] = ()
    # The cordoned cards, by node, that are opened.
    opened_cards: Mapping[str, Sequence[str]] = field(default_factory=dict)
    opened_nodes: frozenset[str] = frozenset()
    lifts_resource_quotas: bool = False
    amendments: Sequence[Amendment] = ()
    needs_administrator: bool = False


def redraft(
    draft: Draft, batch: Batch, changes: Iterable[Change], surroundings: Surroundings
) -> tuple[Draft, list[Write]] | None:
    """`draft` is the batch's pod or its template. None if admission would refuse the result."""
    writes: list[Write] = []
    for edit in (change.edits[batch] for change in changes if batch in change.edits):
        pod, own = draft.written, list(edit(draft))
        for write in own:
            pod = written(pod, write.path, write.value)
        changed = surroundings.draft(pod)
        if isinstance(changed, Cause) or len(changed.request.containers) != len(draft.request.containers):
            return None
        draft, writes = changed, writes + own
    return draft, writes


@contextmanager
def supposed(picture: Picture, changes: Iterable[Change]) -> Iterator[None]:
    """Goes past the books, which would take these for news and wake the pods that wait."""
    with ExitStack() as undo:
        for change in changes:
            for quota in change.quotas:
                _suppose_quota(picture, quota, undo)
            for node, uuids in change.opened_cards.items():
                before = picture.ledger.cards(node)
                undo.callback(picture.ledger.set_cards, node, before)
                opened = (
                    replace(card, cordoned=False, healthy=True, unhealthy_reason=None)
                    if card.uuid in uuids
                    else card
                    for card in before
                )
                picture.ledger.set_cards(node, tuple(opened))
        yield


def _suppose_quota(picture: Picture, quota: Quota, undo: ExitStack) -> None:
    """A namespace that had no quota has not been charged, so only a boundless one can be supposed for it."""
    quotas = picture.books.quotas
    if before := next((each for each in quotas.of(quota.namespace) if each.name == quota.name), None):
        undo.callback(quotas.set, before)
    else:
        undo.callback(quotas.remove, quota.namespace, quota.name)
    quotas.set(quota)
