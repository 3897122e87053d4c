"""Levers outside the pod: its gang's size, its namespace's quotas, and cordons."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import astuple, replace

from gpupool.advice.remedies.levers import Lever, switch
from gpupool.advice.supposing import fields
from gpupool.advice.supposing.cases import Case, Gang, Source
from gpupool.advice.supposing.changes import Amendment, Change
from gpupool.advice.supposing.drafts import Draft
from gpupool.advice.supposing.fields import Write
from gpupool.advice.supposing.trial import Fit, Trial
from gpupool.model import names
from gpupool.model.quantity import quantity_of
from gpupool.model.quota import CARD, DIMENSIONS, Amount, Bound, Quota

_HUNDREDTH = CARD // 100
_BOUNDLESS = Bound(2**62, 2**62, 2**62)


def concession_levers(trial: Trial) -> Iterator[Lever]:
    picture, case = trial.picture, trial.case
    if case.gang:
        yield from _gang_levers(case, case.gang)
    quotas = list(picture.books.quotas.of(case.namespace))
    if lifted := [replace(each, ceiling=None) for each in quotas if each.ceiling]:
        yield switch(Change("ceiling", 0.6, "", quotas=lifted), partial(_ceilings, trial, quotas))
    if case.surroundings.resource_quotas:
        yield switch(Change("resource-quota", 0.6, "", lifts_resource_quotas=True), _resource_quotas)
    cards = {
        node: uuids
        for node in picture.ledger.nodes()
        if (
            uuids := [card.uuid for card in picture.ledger.cards(node) if card.unhealthy_reason == "cordoned"]
        )
    }
    if cards:
        yield switch(Change("uncordon", 0.9, "", opened_cards=cards), partial(_cards_opened, cards))
    if nodes := frozenset(trial.cordoned_nodes()):
        yield switch(Change("uncordon", 0.9, "", opened_nodes=nodes), partial(_nodes_opened, nodes))
    general = sorted(
        (each for each in quotas if each.guarantee or not each.model), key=lambda q: not q.guarantee
    )
    name = "gpus" if all(each.name != "gpus" for each in quotas) else "gpus-guaranteed"
    quota = general[0] if general else Quota(namespace=case.namespace, name=name)
    sweeping = Change("guarantee", 1.5, "", quotas=[replace(quota, guarantee=_BOUNDLESS)])
    yield switch(sweeping, partial(_guarantee, trial, quota, not general))


def _gang_levers(case: Case, gang: Gang) -> Iterator[Lever]:
    state, (namespace, name) = gang.state, gang.key
    if state.size is None:
        count = len(state.waiting)
        if gang.source:
            manifest = {
                "apiVersion": gang.source.api_version,
                "kind": "PodGroup",
                "metadata": {"name": name, "namespace": namespace},
                "spec": {"minMember": count},
            }
            created = [Amendment(Source.of(manifest), ("spec", "minMember"), count, create=True)]
            yield switch(Change("pod-group", 0.1, "Create its PodGroup", needed=count, amendments=created))
        edits = dict.fromkeys(case.batches, _leave_gang)
        yield switch(Change("gang", 0.5, "Take it out of its gang", edits, needed=case.pod_count))
        return
    size = state.size

    def at(needed: int) -> Change:
        smaller, cost = size - state.needed + needed, 0.6 + 1 - needed / state.needed
        summary = "Let the gang start with fewer pods, if its job can do with them"
        if gang.source:
            amendments = [Amendment(gang.source, ("spec", "minMember"), smaller, size)]
            return Change("gang", cost, summary, needed=needed, amendments=amendments)
        edits = dict.fromkeys(case.batches, partial(_state_size, smaller))
        return Change("gang", cost, summary, edits, needed=needed)

    if gang.source or all(list(_state_size(1, batch.draft)) for batch in case.batches):
        yield Lever(0.6, at, 1, state.needed)


def _leave_gang(draft: Draft) -> Iterator[Write]:
    metadata, pod = draft.pod.metadata, draft.written
    yield from (fields.label(pod, key, None) for key in names.POD_GROUP_LABELS if key in metadata.labels)
    for key in names.POD_GROUP_ANNOTATIONS:
        if key in metadata.annotations:
            yield fields.annotation(pod, key, None)


def _state_size(size: int, draft: Draft) -> Iterator[Write]:
    if names.MIN_AVAILABLE_LABEL in draft.pod.metadata.labels:
        yield fields.label(draft.written, names.MIN_AVAILABLE_LABEL, str(size))
    if names.VOLCANO_MIN_MEMBER_ANNOTATION in draft.pod.metadata.annotations:
        yield fields.annotation(draft.written, names.VOLCANO_MIN_MEMBER_ANNOTATION, str(size))


async def _ceilings(trial: Trial, quotas: Sequence[Quota], fit: Fit) -> Change | None:
    raised = [
        (each, _enough(each.ceiling, await trial.use_with(fit, each))) for each in quotas if each.ceiling
    ]
    amendments = [one for each, bound in raised for one in _amended(each, "ceiling", each.ceiling, bound)]
    if not amendments:
        return None
    return Change(
        "ceiling",
        0.6,
        "Have the ceiling raised",
        quotas=[replace(each, ceiling=bound) for each, bound in raised],
        amendments=amendments,
        needs_administrator=True,
    )


async def _guarantee(trial: Trial, quota: Quota, is_new: bool, fit: Fit) -> Change | None:
    bound = _enough(quota.guarantee or Bound(microcards=0), await trial.use_with(fit, quota))
    # The API server refuses a guarantee over the ceiling.
    if quota.ceiling and quota.ceiling.passed_by(bound.amount):
        return None
    amendments = list(_amended(quota, "guarantee", quota.guarantee, bound))
    if is_new:
        manifest = {
            "apiVersion": names.API_VERSION,
            "kind": "GpuQuota",
            "metadata": {"name": quota.name, "namespace": quota.namespace},
            "spec": {"guarantee": {"cards": amendments[0].value}},
        }
        amendments = [Amendment(Source.of(manifest), amendments[0].path, amendments[0].value, create=True)]
    summary = "Have the namespace guaranteed enough to take borrowed cards back"
    # A new quota has this one figure, and any that holds all the use lets in the same.
    quotas = [replace(quota, guarantee=_BOUNDLESS if is_new else bound)]
    return Change("guarantee", 1.5, summary, quotas=quotas, amendments=amendments, needs_administrator=True)


def _enough(bound: Bound, use: Amount) -> Bound:
    """`bound`, raised to hold `use`."""
    rounded = (-(-use.microcards // _HUNDREDTH) * _HUNDREDTH, use.memory_mib, use.compute_percent)
    figures = zip(astuple(bound), astuple(use), rounded, strict=True)
    return Bound(*(now if now is None or now >= exact else enough for now, exact, enough in figures))


def _amended(quota: Quota, section: str, old: Bound | None, new: Bound) -> Iterator[Amendment]:
    source = Source(names.API_VERSION, "GpuQuota", quota.name)
    for dimension, was, value in zip(DIMENSIONS, _figures(old or Bound()), _figures(new), strict=True):
        if value != was:
            yield Amendment(source, ("spec", section, dimension), value, was)


def _figures(bound: Bound) -> tuple[object, ...]:
    cards = None if bound.microcards is None else bound.microcards / CARD
    return (
        int(cards) if cards is not None and cards.is_integer() else cards,
        None if bound.memory_mib is None else quantity_of(bound.memory_mib),
        bound.compute_percent,
    )


async def _resource_quotas(fit: Fit) -> Change | None:
    sources = {
        each.quota.metadata.name: Source("v1", "ResourceQuota", each.quota.metadata.name)
        for each in fit.lineup.overdrafts
    }
    amendments = [
        Amendment(
            sources[each.quota.metadata.name],
            ("spec", "hard", each.key),
            each.enough,
            each.quota.spec.hard[each.key],
        )
        for each in fit.lineup.overdrafts
    ]
    if not amendments:
        return None
    summary = "Have the ResourceQuota raised"
    return Change(
        "resource-quota",
        0.6,
        summary,
        lifts_resource_quotas=True,
        amendments=amendments,
        needs_administrator=True,
    )


async def _cards_opened(cordoned: dict[str, list[str]], fit: Fit) -> Change:
    used = {
        share.uuid
        for room in fit.rooms
        if room.grant
        for each in room.grant.containers
        for share in each.cards
    }
    cards = {node: uuids for node in fit.nodes if (uuids := [u for u in cordoned.get(node, ()) if u in used])}
    return Change("uncordon", 0.9, "Have cordoned cards opened", opened_cards=cards, needs_administrator=True)


async def _nodes_opened(cordoned: frozenset[str], fit: Fit) -> Change:
    nodes = cordoned.intersection(fit.nodes)
    return Change("uncordon", 0.9, "Have cordoned nodes opened", opened_nodes=nodes, needs_administrator=True)
