"""Asks the scheduler's own code whether a case's pods would get room, with or without some changes."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from dataclasses import replace as with_fields
from itertools import islice

import msgspec
from msgspec.structs import replace

from gpupool.advice.reading.lookups import is_forbidden
from gpupool.advice.settings import PoolSettings
from gpupool.advice.supposing.cases import Batch, Case
from gpupool.advice.supposing.changes import Change, redraft, supposed
from gpupool.advice.supposing.drafts import Draft
from gpupool.advice.supposing.resource_quotas import Overdraft, overdrafts, unstated
from gpupool.dialects import gpu_resource_names
from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.constraints import Toleration
from gpupool.kube.demands import PodDemands
from gpupool.kube.pods import Pod
from gpupool.model.quota import NO_AMOUNT, Amount, Quota
from gpupool.picture.applicants import Unbound
from gpupool.picture.picture import Picture
from gpupool.picture.vetting import Reach, Vetting
from gpupool.scheduling.claim import Stage, Tenancy
from gpupool.scheduling.lineups import Applicant
from gpupool.scheduling.quotas import EVERY_STAGE

CORDON_TAINT = "node.kubernetes.io/unschedulable"
# Each node is read afresh, so only this many of a large job's are.
NODES_VETTED = 16
# Each round rules out at least one node.
VETTING_ROUNDS = 12
NODES_PREPARED_AT_ONCE = 25
PODS_CHARGED_AT_ONCE = 250


@dataclass
class Lineup:
    """A case's pods after some changes."""

    changes: Sequence[Change]
    drafts: dict[Batch, Draft]
    members: list[Applicant] = field(default_factory=list)
    pods: dict[str, Pod] = field(default_factory=dict)
    reaches: dict[str, Reach] = field(default_factory=dict)
    needed: int = 0
    overdrafts: list[Overdraft] = field(default_factory=list)


@dataclass
class Fit:
    lineup: Lineup
    rooms: Sequence[Tenancy]
    displaced: Sequence[Tenancy] = ()
    # Whether it counts on the room of pods that are leaving.
    is_planned: bool = False

    @property
    def nodes(self) -> list[str]:
        return sorted({room.node for room in self.rooms})

    @property
    def card_nodes(self) -> list[str]:
        return sorted({leg.node for room in self.rooms for leg in room.legs})


class _Foresight(Vetting):
    def introduce(self, uid: str, demands: PodDemands) -> None:
        """For a pod that the API server does not have, or not in this form."""
        self._demands[uid] = demands


class Trial:
    def __init__(self, api: ApiClient, picture: Picture, settings: PoolSettings, case: Case) -> None:
        self.picture, self.settings, self.case = picture, settings, case
        self._vetting = _Foresight(api, picture.rules, gpu_resource_names(settings.admission.dialects))
        self._reaches: dict[bytes, Reach] = {}
        # By the host ports of the pods that were tried: the nodes that object to them, each with its reason.
        self._objections: dict[frozenset[tuple[str, int]], dict[str, str]] = {}

    async def prepare_to_preempt(self) -> None:
        while not self.picture.planner.tables.catch_up(NODES_PREPARED_AT_ONCE):  # noqa: ASYNC110
            await asyncio.sleep(0)

    def objections(self, lineup: Lineup) -> dict[str, str]:
        ports = frozenset(port for draft in lineup.drafts.values() for port in draft.pod.host_ports)
        return self._objections.setdefault(ports, {})

    async def lineup(self, changes: Sequence[Change] = ()) -> Lineup | None:
        """None if admission would refuse a changed pod."""
        lineup = Lineup(changes, {})
        for batch in self.case.batches:
            if (changed := redraft(batch.draft, batch, changes, self.case.surroundings)) is None:
                return None
            lineup.drafts[batch] = changed[0]
        counts = {batch: len(batch.pods) for batch in lineup.drafts}
        counts |= {batch: count for change in changes for batch, count in change.counts.items()}
        await self._enlist(lineup, counts)
        gang = self.case.gang
        lineup.needed = max(gang.state.needed, 1) if gang else sum(counts.values())
        lineup.needed = min((each.needed for each in changes if each.needed), default=lineup.needed)
        lineup.overdrafts = self._overdrafts(lineup, counts)
        return lineup

    async def attempt(self, changes: Sequence[Change]) -> Fit | None:
        """Quick: it asks no node for its objections."""
        await asyncio.sleep(0)
        lineup = await self.lineup(changes)
        return self.fit(lineup) if lineup and self.is_admissible(lineup) else None

    async def verify(self, changes: Sequence[Change]) -> Fit | None:
        for _ in range(VETTING_ROUNDS):
            fit = await self.attempt(changes)
            if fit is None or await self._is_unopposed(fit):
                return fit
        return None

    def is_admissible(self, lineup: Lineup) -> bool:
        case, changes = self.case, lineup.changes
        if case.gang and case.gang.state.size is None and not any(each.needed for each in changes):
            return False
        created = (new for batch, new in lineup.drafts.items() if new is not batch.draft or not batch.exists)
        if any(any(unstated(case.surroundings.resource_quotas, each.stored)) for each in created):
            return False
        return not lineup.overdrafts or any(each.lifts_resource_quotas for each in changes)

    def fit(self, lineup: Lineup) -> Fit | None:
        if len(lineup.members) < lineup.needed:
            return None
        with self.supposing(lineup):
            rooms = self.picture.allotter.place_gang(lineup.members, lineup.needed)
            if len(rooms) >= lineup.needed:
                return Fit(lineup, rooms)
            # The planner's tables would remember cards that are only supposed to be open.
            may_plan = self.settings.preemption.enabled and not any(c.opened_cards for c in lineup.changes)
            return self.plan(lineup) if may_plan else None

    def plan(self, lineup: Lineup, *, heed_budgets: bool = True) -> Fit | None:
        """Within `supposing`."""
        planner, members = self.picture.planner, lineup.members
        if not (all(each.claim.may_preempt for each in members) and planner.could_displace(members[0].claim)):
            return None
        closed = self.picture.closed_nodes().keys()
        open_nodes = {nodes: nodes.difference(closed) for nodes in {each.nodes for each in members}}
        spared = {peer for reach in lineup.reaches.values() for peer in reach.peers}
        narrowed = [with_fields(each, nodes=open_nodes[each.nodes]) for each in members]
        plan = planner.plan(narrowed, lineup.needed, spared, heed_budgets=heed_budgets)
        return Fit(lineup, plan.rooms, plan.displaced, is_planned=True) if plan else None

    @contextmanager
    def supposing(self, lineup: Lineup) -> Iterator[None]:
        """The books without what the case's own pods hold. Nothing may be awaited within."""
        case, books = self.case, self.picture.books
        own = [*(uid for batch in case.batches for uid in batch.pods), *lineup.pods, *case.replaced_uids]
        gone = [uid for uid in dict.fromkeys(own) if uid in books.tenancies]
        with books.supposing(case.taken, gone), supposed(self.picture, lineup.changes):
            yield

    async def use_with(self, fit: Fit, quota: Quota) -> Amount:
        """What the quota would count, with the fit's pods. One that does not exist yet must name no model."""
        books, use = self.picture.books, NO_AMOUNT
        with self.supposing(with_fields(fit.lineup, changes=())):
            if books.quotas.of(quota.namespace):
                arriving = [(books.charge_of(room.grant), 1) for room in fit.rooms if room.grant]
                return books.quotas.used(quota, EVERY_STAGE, arriving)
            uncharged = [*books.of_namespace(quota.namespace), *fit.rooms]
        # In steps, since the portal shares its thread with placement.
        for number, grant in enumerate(each.grant for each in uncharged if each.grant):
            use = sum(books.charge_of(grant).values(), use)
            if number % PODS_CHARGED_AT_ONCE == 0:
                await asyncio.sleep(0)
        return use

    async def _enlist(self, lineup: Lineup, counts: dict[Batch, int]) -> None:
        picture, waiting = self.picture, list(self.case.gang.others if self.case.gang else ())
        opened = frozenset(node for change in lineup.changes for node in change.opened_nodes)
        for batch, draft in lineup.drafts.items():
            spec = draft.pod.spec
            if opened:
                spec = replace(spec, tolerations=(*spec.tolerations, Toleration(CORDON_TAINT, "Exists")))
            reach = None
            for uid, name in islice(batch.pods.items(), counts[batch]):
                pod = Pod(replace(draft.pod.metadata, uid=uid, name=name), spec)
                self._vetting.introduce(uid, draft.demands)
                reach = lineup.reaches[uid] = reach or await self._reach(pod, draft.demands)
                waiting.append(Unbound(pod, picture.claim_of(pod, draft.request), 0))
        lineup.pods = {each.claim.uid: each.pod for each in waiting}
        barred = {*self.objections(lineup), *(self.cordoned_nodes() - opened if opened else ())}
        narrowed: dict[frozenset[str], frozenset[str]] = {}
        for member in picture.applicants(waiting):
            reach = lineup.reaches.get(member.claim.uid)
            nodes = reach.nodes if reach else member.nodes
            if nodes not in narrowed:
                narrowed[nodes] = nodes - barred
            lineup.members.append(with_fields(member, nodes=narrowed[nodes]))

    def cordoned_nodes(self) -> set[str]:
        rules = self.picture.rules
        return {
            node
            for node in self.picture.ledger.nodes() & rules.names
            if any(taint.key == CORDON_TAINT for taint in rules.untolerated(Pod(), node))
        }

    async def _reach(self, pod: Pod, demands: PodDemands) -> Reach:
        spec = pod.spec
        rules = spec.node_selector, spec.tolerations, spec.affinity, spec.topology_spread_constraints
        key = msgspec.json.encode((rules, pod.metadata.labels, demands.spec.volumes))
        if key not in self._reaches:
            try:
                self._reaches[key] = await self._vetting.reach(pod)
            except ApiError as error:
                if not is_forbidden(error):
                    raise
                doubt = "you may not read its volumes or its neighbours"
                self._reaches[key] = Reach(self.picture.rules.allowed(pod), doubt=doubt)
        return self._reaches[key]

    def _overdrafts(self, lineup: Lineup, counts: dict[Batch, int]) -> list[Overdraft]:
        arrivals = self.case.other_arrivals
        for batch, draft in lineup.drafts.items():
            if not batch.exists or draft is not batch.draft:
                arrivals.append((draft.stored, counts[batch]))
            # A Deployment creates the new pod before it deletes the old.
            if batch.exists and draft is not batch.draft and batch.source.kind != "Deployment":
                arrivals.append((batch.draft.stored, -len(batch.pods)))
        return list(overdrafts(self.case.surroundings.resource_quotas, arrivals))

    async def _is_unopposed(self, fit: Fit) -> bool:
        objections = self.objections(fit.lineup)
        known = len(objections)
        for node in fit.nodes[:NODES_VETTED]:
            arriving = [fit.lineup.pods[room.claim.uid] for room in fit.rooms if room.node == node]
            going = [*fit.displaced, *(leaving_on(self.picture, [node]) if fit.is_planned else ())]
            try:
                gone = {each.claim.uid for each in going} | self.case.replaced_uids
                rivalry = self.picture.rivalry(node, arriving, gone) if fit.displaced else None
                if objection := rivalry or await self._vetting.objection(node, arriving, gone):
                    objections[node] = objection
            except ApiError as error:
                # Someone who may list nodes need not be allowed to get one, and a node may just have gone.
                if not (is_forbidden(error) or error.not_found):
                    raise
        return len(objections) == known


def leaving_on(picture: Picture, nodes: Iterable[str]) -> list[Tenancy]:
    return [each for node in nodes for each in picture.books.on_node(node) if each.stage is Stage.LEAVING]
