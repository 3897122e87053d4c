"""The Node annotation that closes single cards to new pods."""

from collections.abc import Collection, Mapping

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.nodes import NODES
from gpupool.kube.objects import Object
from gpupool.model.names import CORDON_ANNOTATION

ATTEMPTS = 10


def cordoned_cards(annotations: Mapping[str, str]) -> frozenset[str]:
    """Their UUIDs. Whoever edits the annotation by hand may put spaces in it."""
    return frozenset(annotations.get(CORDON_ANNOTATION, "").replace(",", " ").split())


async def set_cordon(api: ApiClient, node: str, uuids: Collection[str], *, cordoned: bool) -> frozenset[str]:
    """Returns the cards that were cordoned before. A concurrent edit makes it read again, so none is lost."""
    path, attempts_left = f"{NODES}/{node}", ATTEMPTS
    while True:
        metadata = (await api.get(path, Object)).metadata
        before = cordoned_cards(metadata.annotations)
        after = before.union(uuids) if cordoned else before.difference(uuids)
        if after == before:
            return before
        annotations = {CORDON_ANNOTATION: ",".join(sorted(after)) or None}
        try:
            await api.patch(
                path, {"metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations}}
            )
        except ApiError as error:
            attempts_left -= 1
            if not error.conflict or not attempts_left:
                raise
        else:
            return before
