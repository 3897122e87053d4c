"""The gang of a case: its size, its PodGroup, and its pods that the case does not cover."""

from collections.abc import Sequence
from typing import Any

from gpupool.advice.reading.lookups import is_forbidden
from gpupool.advice.supposing.cases import Case, Gang, Source
from gpupool.dialects.pod_view import dig
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.pod_groups import POD_GROUP_APIS
from gpupool.kube.pods import Pod
from gpupool.picture.groups import GangState, PodGroups
from gpupool.picture.picture import Picture
from gpupool.scheduling.claim import GangKey

# Stands for a PodGroup that this user may not read.
_HIDDEN = Source("", "PodGroup", "")


async def attach_gang(
    api: ApiClient, picture: Picture, case: Case, declared: Sequence[Source] = (), helpers: int = 0
) -> None:
    """`declared` are the PodGroups of its file, and `helpers` its new pods that ask for no card."""
    pod = case.batches[0].draft.pod
    if not pod.group:
        return
    key = case.namespace, pod.group
    source = next((each for each in declared if each.name == pod.group), None) or await _pod_group(api, key)
    state = picture.groups.state(key)
    own = [uid for batch in case.batches for uid in batch.pods]
    not_others = {*own, *case.replaced_uids}
    others = picture.waiting(uid for uid in state.waiting if uid not in not_others)
    waiting = [*own, *(each.claim.uid for each in others)]
    size = _declared_size(source) or state.size or _stated_size(pod, key)
    if size is None and source is _HIDDEN:
        case.notes.append(
            f"You may not list podgroups, so the gang {pod.group} is taken to need all its pods."
        )
        return
    present = len(state.running) if state.size is None else max(state.size - state.needed, len(state.running))
    present += helpers - len(not_others.intersection(state.running))
    needed = 1 if size is None else size - present
    # A gang that has enough pods running lets the rest in one by one.
    if needed > 0:
        state = GangState(size, needed, waiting, state.running)
        is_usable = source is not _HIDDEN and source is not None and (size is None or source.manifest)
        case.gang = Gang(key, state, source if is_usable else None, others)


async def _pod_group(api: ApiClient, key: GangKey) -> Source | None:
    """With no manifest if it is missing, and None if the cluster has no such kind."""
    (namespace, name), missing, hidden = key, None, None
    for api_version in POD_GROUP_APIS:
        try:
            listed = await api.get(f"/apis/{api_version}/namespaces/{namespace}/podgroups", dict[str, Any])
        except ApiError as error:
            if not (error.not_found or is_forbidden(error)):
                raise
            hidden = _HIDDEN if is_forbidden(error) else hidden
            continue
        for each in listed.get("items") or ():
            if each["metadata"]["name"] == name:
                return Source(api_version, "PodGroup", name, each)
        missing = missing or Source(api_version, "PodGroup", name)
    return missing or hidden


def _declared_size(source: Source | None) -> int | None:
    if source is None or source.manifest is None:
        return None
    size = dig(source.manifest, "spec", "minMember")
    return max(size, 1) if isinstance(size, int) else 1


def _stated_size(pod: Pod, key: GangKey) -> int | None:
    sizes: dict[GangKey, int] = {}
    PodGroups(sizes, lambda: None).pod_changed(pod, key)
    return sizes.get(key)
