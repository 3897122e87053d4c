"""Levers for a pod that could run on MIG instances other than what it asks for."""

from collections.abc import Iterator
from functools import partial

from gpupool.advice.remedies.levers import Lever, for_all
from gpupool.advice.supposing import fields
from gpupool.advice.supposing.cases import Case
from gpupool.advice.supposing.drafts import Draft
from gpupool.advice.supposing.fields import Write
from gpupool.dialects import nvidia
from gpupool.model.names import MIG_MARKER_RESOURCE
from gpupool.picture.picture import Picture

MOST_PROFILES = 8


def instance_levers(picture: Picture, case: Case) -> Iterator[Lever]:
    """The larger the instance, the less a pod gives up."""
    parts = {kind.only: kind.part for kind in picture.books.kinds if kind.only and kind.part}
    largest_first = sorted(parts, key=lambda resource: -parts[resource].memory_mib)
    for rank, resource in enumerate(largest_first[:MOST_PROFILES]):
        cost = 0.3 + rank / 100
        yield from for_all(case, "instance", cost, f"Ask for {resource}", partial(_ask_for, resource))


def _ask_for(resource: str, draft: Draft) -> Iterator[Write]:
    pod, containers = draft.written, fields.containers_of(draft.written)
    for asked in draft.request.containers:
        if asked.whole and asked.dialect == nvidia.NAME and asked.resource != resource:
            container = containers[asked.container]
            yield from fields.limit(pod, container, resource, str(asked.gpus))
            yield from fields.limit(pod, container, asked.resource, None)
            yield from fields.leftover(pod, container, MIG_MARKER_RESOURCE)
