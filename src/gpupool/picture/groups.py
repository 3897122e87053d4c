"""Pod groups: how many pods each needs, and where its pods stand."""

from collections.abc import Callable, KeysView
from enum import Enum, auto
from typing import NamedTuple

from gpupool.kube.pod_groups import PodGroup
from gpupool.kube.pods import Pod
from gpupool.scheduling.claim import GangKey


class _Standing(Enum):
    WAITING = auto()  # for cards
    RUNNING = auto()  # with its cards
    HELPING = auto()  # asks for no card, so gpupool neither places nor delays it
    ABSENT = auto()  # deleted, or behind a scheduling gate
    SUCCEEDED = auto()


class _Member(NamedTuple):
    standing: _Standing
    owner_uid: str
    stated_size: int | None


class GangState(NamedTuple):
    # None while its PodGroup is missing.
    size: int | None
    # How many more pods must get their cards, all at once.
    needed: int
    waiting: list[str]
    running: list[str]

    @property
    def is_complete(self) -> bool:
        return self.size is not None and len(self.waiting) >= self.needed


class PodGroups:
    def __init__(self, sizes: dict[GangKey, int], changed: Callable[[], None]) -> None:
        """Keeps `sizes` current."""
        self._sizes, self._changed = sizes, changed
        self._declared: dict[GangKey, dict[str, int]] = {}
        self._members: dict[GangKey, dict[str, _Member]] = {}
        self._keys: dict[str, GangKey] = {}

    @property
    def keys(self) -> KeysView[GangKey]:
        return self._members.keys()

    def state(self, key: GangKey) -> GangState:
        members = self._members.get(key, {})
        waiting = [uid for uid, each in members.items() if each.standing is _Standing.WAITING]
        running = [uid for uid, each in members.items() if each.standing is _Standing.RUNNING]
        # A pod left from an earlier run under the same name has another owner, or none.
        owners = {members[uid].owner_uid for uid in waiting} - {""}
        present = len(running) + sum(
            each.standing is _Standing.HELPING
            or (each.standing is _Standing.SUCCEEDED and each.owner_uid in owners)
            for each in members.values()
        )
        size = self._sizes.get(key)
        return GangState(size, 1 if size is None else max(size - present, 0), waiting, running)

    def group_changed(self, group: PodGroup) -> None:
        key = group.metadata.namespace, group.metadata.name
        self._declared.setdefault(key, {})[group.metadata.uid] = group.size
        self._resize(key)

    def group_removed(self, group: PodGroup) -> None:
        key = group.metadata.namespace, group.metadata.name
        self._declared[key].pop(group.metadata.uid)
        if not self._declared[key]:
            del self._declared[key]
        self._resize(key)

    def pod_changed(self, pod: Pod, key: GangKey | None) -> None:
        uid, owner = pod.metadata.uid, pod.metadata.controller
        if self._keys.get(uid) not in (None, key):
            self._forget(uid)
        if key is None:
            return
        member = _Member(_standing(pod), owner.uid if owner else "", pod.stated_group_size)
        if self._members.setdefault(key, {}).get(uid) != member:
            self._members[key][uid], self._keys[uid] = member, key
            self._resize(key, member.stated_size)
            self._changed()

    def pod_removed(self, pod: Pod) -> None:
        """One that has ended may already have come from the watch on those that succeeded."""
        uid = pod.metadata.uid
        if uid in self._keys and self._members[self._keys[uid]][uid].standing is not _Standing.SUCCEEDED:
            self._forget(uid)

    def pod_succeeded(self, pod: Pod) -> None:
        if group := pod.group:
            self.pod_changed(pod, (pod.metadata.namespace, group))

    def succeeded_pod_removed(self, pod: Pod) -> None:
        if pod.metadata.uid in self._keys:
            self._forget(pod.metadata.uid)

    def _forget(self, uid: str) -> None:
        key = self._keys.pop(uid)
        del self._members[key][uid]
        if not self._members[key]:
            del self._members[key]
            self._resize(key)

    def _resize(self, key: GangKey, stated: int | None = None) -> None:
        """A PodGroup outranks what pods state. A size outlives its PodGroup while any of its pods does."""
        before = self._sizes.pop(key, None)
        declared = max(self._declared[key].values()) if key in self._declared else None
        if size := declared or stated or (before if key in self._members else None):
            self._sizes[key] = size
        if size != before:
            self._changed()


def _standing(pod: Pod) -> _Standing:
    if pod.status.phase == "Succeeded":
        return _Standing.SUCCEEDED
    if pod.metadata.deletion_timestamp or pod.spec.scheduling_gates:
        return _Standing.ABSENT
    if not pod.asks_for_cards:
        return _Standing.HELPING
    return _Standing.RUNNING if pod.spec.node_name else _Standing.WAITING
