"""Empties cordoned cards through the Eviction API."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from msgspec.structs import replace

from gpupool.errors import GpupoolError
from gpupool.kube.budgets import DISRUPTION_BUDGETS, DisruptionBudget
from gpupool.kube.card_names import NamedCard
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.contexts import NAME
from gpupool.kube.gpu_nodes import GPU_NODES, GpuNode
from gpupool.kube.pod_calls import evict, tenant_of
from gpupool.kube.pod_groups import POD_GROUP_APIS, PodGroup
from gpupool.kube.pods import PODS, UNFINISHED, Pod
from gpupool.kube.watch import list_all
from gpupool.model import stored
from gpupool.model.card import Card, Cause
from gpupool.model.sizes import format_mib

LOOK_S = 0.5
BLOCKED_LOOK_S = 2
# How long the cards must stay empty: for a Binding that was under way, and for the agent's next look.
QUIET_S = 2.5


@dataclass(frozen=True)
class DrainOptions:
    force: bool = False
    dry_run: bool = False
    grace_period_s: int | None = None


class Drain:
    def __init__(
        self, api: ApiClient, cards: Sequence[NamedCard], options: DrainOptions, say: Callable[[str], None]
    ) -> None:
        self._api, self._cards, self._options, self._say = api, cards, options, say
        self._evicted: set[str] = set()
        # Members of a gang whose eviction has begun, by UID.
        self._owed: dict[str, Pod] = {}
        self._blocked: dict[str, str] = {}
        self._said: set[str] = set()
        # What it is waiting for.
        self.remaining: list[str] = []

    async def run(self) -> None:
        """Returns when no pod is left on the cards, nor any process of one that has gone."""
        busy_at = time.monotonic()
        while True:
            try:
                await self._look()
            except ApiError as error:
                if _is_lasting(error) or self._options.dry_run:
                    raise
                self.remaining = [f"the API server ({error})"]
            if self.remaining:
                busy_at = time.monotonic()
            if self._options.dry_run or time.monotonic() - busy_at >= QUIET_S:
                return
            await asyncio.sleep(BLOCKED_LOOK_S if self._blocked else LOOK_S)

    async def reported(self) -> list[tuple[NamedCard, Card | None]]:
        """Each card as its agent sees it. None if that is not serving, or has not noticed the cordon."""
        cards: dict[tuple[str, str], Card] = {}
        for node in self._nodes():
            status = (await self._api.get(f"{GPU_NODES}/{node}", GpuNode)).status
            for card in status.cards if status.ready else ():
                if card.cordoned or self._options.dry_run:
                    key = node, card.card_uuid
                    cards[key] = _used_as_both(cards[key], card) if key in cards else card
        return [(named, cards.get((named.node, named.uuid))) for named in self._cards]

    async def _look(self) -> None:
        tenants, self._blocked = await self._tenants(), {}
        for pod in list(self._owed.values()):
            await self._evict(pod)
        units = await self._with_their_gangs([pod for pod in tenants if self._is_staying(pod)])
        self._require_controllers(pod for unit in units for pod in unit)
        for unit in units:
            await self._evict_together(unit)
        left = {pod.metadata.uid: pod for pod in tenants} | self._owed
        self.remaining = [
            f"pod {pod.full_name} ({self._blocked.get(uid, 'terminating')})" for uid, pod in left.items()
        ] or [
            f"the processes of the deleted pod {each.owner} on {named}"
            for named, card in await self.reported()
            for each in (card.outsiders if card else ())
            if each.cause == Cause.DELETED_POD
        ]
        if not left and self.remaining:
            self._say_once(f"waiting for {', '.join(self.remaining)}")

    async def _tenants(self) -> list[Pod]:
        tenants = []
        for node in self._nodes():
            uuids = {
                uuid for card in self._cards if card.node == node for uuid in (card.uuid, *card.instances)
            }
            query = {"fieldSelector": f"spec.nodeName={node},{UNFINISHED}"}
            pods, _ = await list_all(self._api, PODS, Pod, query)
            tenants += [await tenant_of(self._api, pod) for pod in pods if _holds(pod, uuids)]
        return list({pod.metadata.uid: pod for pod in tenants}.values())

    async def _with_their_gangs(self, tenants: Sequence[Pod]) -> list[list[Pod]]:
        units: list[list[Pod]] = []
        for pod in tenants:
            if any(each.metadata.uid == pod.metadata.uid for unit in units for each in unit):
                continue
            mates: list[Pod] = []
            if await self._is_in_gang(pod):
                path = f"/api/v1/namespaces/{pod.metadata.namespace}/pods"
                mates, _ = await list_all(self._api, path, Pod, {"fieldSelector": UNFINISHED})
            mates = [each for each in mates if each.group == pod.group and self._is_staying(each)]
            units.append([pod, *(each for each in mates if each.metadata.uid != pod.metadata.uid)])
        return units

    async def _is_in_gang(self, pod: Pod) -> bool:
        """Volcano puts a Deployment's pods in one group, which needs only one of them."""
        own = pod.metadata
        if pod.group is None:
            return False
        for api in POD_GROUP_APIS if NAME.fullmatch(pod.group) else ():
            path = f"/apis/{api}/namespaces/{own.namespace}/podgroups/{pod.group}"
            try:
                return (await self._api.get(path, PodGroup)).size > 1
            except ApiError as error:
                if not error.not_found:
                    raise
        return pod.stated_group_size != 1

    def _require_controllers(self, pods: Iterable[Pod]) -> None:
        bare = [pod.full_name for pod in pods if pod.metadata.controller is None]
        if bare and not self._options.force:
            raise GpupoolError(
                f"NoController: nothing would create {', '.join(bare)} again, so the drain stops here. "
                "Pass --force to evict all the same, or open the card with gpupool uncordon."
            )

    async def _evict_together(self, unit: Sequence[Pod]) -> None:
        if len(unit) > 1:
            gang = f"gang {unit[0].metadata.namespace}/{unit[0].group}"
            self._say_once(f"{gang} goes whole: {', '.join(pod.metadata.name for pod in unit)}")
            if reason := await self._gangs_obstacle(unit):
                self._blocked |= {pod.metadata.uid: reason for pod in unit}
                self._say_once(f"cannot evict {gang} yet: {reason}")
                return
            self._owed |= {pod.metadata.uid: pod for pod in unit}
        for pod in unit:
            await self._evict(pod)

    async def _gangs_obstacle(self, unit: Sequence[Pod]) -> str | None:
        """The Eviction API judges one pod at a time, so it would let half a gang go."""
        query = {"fieldSelector": f"metadata.namespace={unit[0].metadata.namespace}"}
        budgets, _ = await list_all(self._api, DISRUPTION_BUDGETS, DisruptionBudget, query)
        for budget in budgets:
            allowed = budget.budget.disruptions_allowed
            covered = sum(budget.budget.counts(pod.metadata.labels, pod.health) for pod in unit)
            if covered > allowed:
                return f"the disruption budget {budget.metadata.name} lets {allowed} of its {covered} pods go"
        for pod in unit:
            if refusal := await self._try_to_evict(pod, dry_run=True):
                return refusal
        return None

    async def _evict(self, pod: Pod) -> None:
        uid, dry_run = pod.metadata.uid, self._options.dry_run
        if refusal := await self._try_to_evict(pod, dry_run):
            self._blocked[uid] = refusal
            self._say_once(f"cannot evict pod {pod.full_name} yet: {refusal}")
        else:
            self._evicted.add(uid)
            self._owed.pop(uid, None)
            self._say(f"evicting pod {pod.full_name}{' (dry run)' if dry_run else ''}")

    async def _try_to_evict(self, pod: Pod, dry_run: bool) -> str | None:
        try:
            await evict(self._api, pod, dry_run, self._options.grace_period_s)
        except ApiError as error:
            # A conflict means that another pod has taken its name.
            if error.not_found or error.conflict:
                return None
            if _is_lasting(error):
                raise
            return str(error)
        return None

    def _is_staying(self, pod: Pod) -> bool:
        own = pod.metadata
        leaving = own.deletion_timestamp or own.uid in self._evicted or own.uid in self._owed
        return bool(pod.spec.node_name) and not leaving

    def _nodes(self) -> list[str]:
        return list(dict.fromkeys(card.node for card in self._cards))

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self._say(line)


def use_without_grant(card: Card) -> list[str]:
    users = [
        f"{each.owner} ({each.cause}{f', {format_mib(each.memory_mib)}' if each.memory_mib else ''})"
        for each in card.outsiders
    ]
    if card.unaccounted_mib and not users:
        return [f"a pod from before gpupool, or an unknown user ({format_mib(card.unaccounted_mib)})"]
    return users


def _used_as_both(one: Card, other: Card) -> Card:
    """Of two MIG instances of one card."""
    return replace(
        one,
        unaccounted_mib=one.unaccounted_mib + other.unaccounted_mib,
        outsiders=one.outsiders + other.outsiders,
        guests=one.guests or other.guests,
    )


def _holds(pod: Pod, uuids: set[str]) -> bool:
    try:
        grant = pod.grant()
    except stored.UnreadableError as error:
        raise GpupoolError(f"cannot tell which cards {pod.full_name} holds: {error}") from error
    return any(share.uuid in uuids for each in (grant.containers if grant else ()) for share in each.cards)


def _is_lasting(error: ApiError) -> bool:
    return error.changed_nothing and error.status != HTTPStatus.TOO_MANY_REQUESTS
