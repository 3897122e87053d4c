"""What a pod's author could give up: sizes, by degrees, and the conditions on where it goes."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import msgspec

from gpupool.advice.remedies.knobs import Knob, Knobs
from gpupool.advice.supposing import fields
from gpupool.advice.supposing.cases import Batch, Case
from gpupool.advice.supposing.changes import Change
from gpupool.advice.supposing.drafts import Draft
from gpupool.advice.supposing.fields import Write
from gpupool.advice.supposing.trial import Fit
from gpupool.dialects.pod_view import dig
from gpupool.kube.pods import Amounts
from gpupool.model.quantity import quantity_of
from gpupool.model.request import ContainerRequest
from gpupool.picture.picture import Picture
from gpupool.scheduling.card_filter import accepts_model

Edit = Callable[[Draft], Iterable[Write]]
Settle = Callable[[Fit], Awaitable[Change | None]]
CPU_STEP_MILLI, RAM_STEP_MIB = 100, 128


@dataclass(frozen=True, eq=False)
class Lever:
    """Positions run from `least`, which gives up the most, to `now`, which changes nothing."""

    # What any use of it costs.
    rank: float
    at: Callable[[int], Change]
    least: int = 0
    now: int = 1
    # Cuts a sweeping change down to what a fit made use of.
    settle: Settle | None = None


def switch(change: Change, settle: Settle | None = None) -> Lever:
    return Lever(change.cost, lambda _: change, settle=settle)


def size_levers(picture: Picture, case: Case) -> Iterator[Lever]:
    """In the order in which their writes must be made: Alibaba's memory is a total over the cards."""
    alike: dict[ContainerRequest, list[Batch]] = {}
    for batch in case.batches:
        for asked in batch.draft.request.containers:
            alike.setdefault(asked, []).append(batch)
    for asked, batches in alike.items():
        wanted = batches[0].draft.request.cards
        sizes = (kind.memory_mib for kind in picture.books.kinds if accepts_model(wanted, kind.model))
        knobs = partial(_knobs, case, asked.container, max(sizes, default=0))
        memory = (
            ("share", 0.15, "Ask for a share in place of a whole card")
            if asked.whole
            else ("memory", 0.0, "Ask for less GPU memory")
        )
        yield from _graded("cards", 0.1, "Ask for fewer cards", batches, knobs, Knobs.cards)
        yield from _graded(*memory, batches, knobs, Knobs.memory)
        yield from _graded("compute", 0.0, "Ask for less compute", batches, knobs, Knobs.compute)
    yield from _host_levers(case, "cpu", "Ask for less CPU", "cpu_milli", CPU_STEP_MILLI)
    yield from _host_levers(case, "memory", "Ask for less RAM", "memory_mib", RAM_STEP_MIB)
    for batch in case.batches:
        if not case.gang and batch.replicas_path:
            yield Lever(0.2, partial(_fewer_pods, batch), 1, len(batch.pods))


def _knobs(case: Case, container: str, card_mib: int, draft: Draft) -> Knobs:
    asked = next(each for each in draft.request.containers if each.container == container)
    return Knobs(draft.written, asked, case.surroundings.admission.dialects, card_mib)


def _graded(
    kind: str,
    rank: float,
    summary: str,
    batches: list[Batch],
    knobs: Callable[[Draft], Knobs],
    pick: Callable[[Knobs], Knob | None],
) -> Iterator[Lever]:
    def write(position: int, draft: Draft) -> Iterable[Write]:
        own = pick(knobs(draft))
        return own.write(position) if own else ()

    if knob := pick(knobs(batches[0].draft)):
        yield _lever(kind, rank, summary, batches, write, knob.least, knob.now)


def _lever(
    kind: str,
    rank: float,
    summary: str,
    batches: list[Batch],
    write: Callable[[int, Draft], Iterable[Write]],
    least: int,
    now: int,
) -> Lever:
    def at(position: int) -> Change:
        edits: Mapping[Batch, Edit] = dict.fromkeys(batches, partial(write, position))
        return Change(kind, rank + 1 - position / now, summary, edits)

    return Lever(rank, at, least, now)


def _host_levers(case: Case, resource: str, summary: str, figure: str, step: int) -> Iterator[Lever]:
    alike: dict[tuple[str, int], list[Batch]] = {}
    for batch in case.batches:
        for container in batch.draft.pod.all_containers:
            amount = getattr(container.resources.requests.host, figure)
            alike.setdefault((container.name, amount), []).append(batch)

    def write(name: str, position: int, draft: Draft) -> Iterator[Write]:
        if container := fields.containers_of(draft.written).get(name):
            path, amount = (*container.path, "resources", "requests", resource), position * step
            cores = f"{amount}m" if amount % 1000 else str(amount // 1000)
            value = cores if resource == "cpu" else quantity_of(amount)
            yield Write(path, value, f"requests.{resource}", name, dig(draft.stored, *path))

    least = getattr(msgspec.convert(case.surroundings.limit_range("min"), Amounts).host, figure)
    for (name, amount), batches in alike.items():
        kind = "cpu" if resource == "cpu" else "ram"
        yield _lever(
            kind, 0.0, summary, batches, partial(write, name), max(1, -(-least // step)), -(-amount // step)
        )


def _fewer_pods(batch: Batch, count: int) -> Change:
    cost = 0.2 + 1 - count / len(batch.pods)
    return Change("replicas", cost, "Run fewer pods at once", counts={batch: count})


def for_all(case: Case, kind: str, cost: float, summary: str, edit: Edit) -> Iterator[Lever]:
    """A switch for the batches in which `edit` finds something to change."""
    edits = {batch: edit for batch in case.batches if any(True for _ in edit(batch.draft))}
    if edits:
        yield switch(Change(kind, cost, summary, edits))
