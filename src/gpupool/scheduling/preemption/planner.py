"""Plans the evictions that make room for a pod, or for enough pods of a gang. Changes nothing."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from msgspec.structs import replace

from gpupool.scheduling.allotting import Applicant, confinements
from gpupool.scheduling.books import Books, BudgetKey
from gpupool.scheduling.claim import Claim, Stage, Tenancy
from gpupool.scheduling.preemption.on_node import Choice, NodeChoice
from gpupool.scheduling.preemption.rights import Cost, Rights, Victim, cost_of
from gpupool.scheduling.preemption.shortlist import tiers
from gpupool.scheduling.preemption.table import Tables
from gpupool.scheduling.settings import PlacementSettings

# The exact search takes about a millisecond for each node. It compares this many,
NODES_COMPARED, NODES_COMPARED_FOR_A_GANG = 8, 3
# and goes on, while none will do, up to this many.
MAX_NODES_SEARCHED = 200
DOMAINS_COMPARED = 8
# Of a namespace's own pods, the cheapest so many are weighed for making room under its ceiling.
VICTIMS_FOR_QUOTA = 32


@dataclass(frozen=True)
class Plan:
    rooms: tuple[Tenancy, ...]
    victims: tuple[Victim, ...]

    @property
    def cost(self) -> Cost:
        return cost_of(self.victims)

    @property
    def displaced(self) -> list[Tenancy]:
        return [tenancy for victim in self.victims for tenancy in victim.tenancies]


class Planner:
    def __init__(self, books: Books, settings: PlacementSettings, *, cpu_only_victims: bool = False) -> None:
        self._books, self._settings, self._cpu_only_victims = books, settings, cpu_only_victims
        self.tables = Tables(books, settings.oversubscription_ratio)

    def could_displace(self, claim: Claim) -> bool:
        """A quick test that is false for most pods that wait."""
        books = self._books
        if not claim.may_preempt or not claim.request.containers:
            return False
        if self._cpu_only_victims and any(
            each.claim.priority < claim.priority for each in books.tenancies.values()
        ):
            return True
        return min(books.priorities, default=claim.priority) < claim.priority or bool(
            Rights(books, claim).reclaimable_models
        )

    def plan(
        self, members: Sequence[Applicant], needed: int = 1, spared: Collection[str] = ()
    ) -> Plan | None:
        """Room for `needed` of the members. It has no victims if free room and pods now leaving will do."""
        plans: list[Plan] = []
        for confined in confinements(self._books, members):
            plan = self._plan(confined, needed, spared, may_reclaim=True)
            if plan is None and needed > 1 and self._books.quotas.has_guarantee(members[0].claim.namespace):
                plan = self._plan(confined, needed, spared, may_reclaim=False)
            if plan:
                plans.append(plan)
                if not plan.victims or len(plans) == DOMAINS_COMPARED:
                    break
        return min(plans, key=lambda each: each.cost, default=None)

    def _plan(
        self, members: Sequence[Applicant], needed: int, spared: Collection[str], *, may_reclaim: bool
    ) -> Plan | None:
        books, hopeless = self._books, set()
        rooms: list[Tenancy] = []
        victims: list[Victim] = []
        spent: Counter[BudgetKey] = Counter()
        with ExitStack() as what_if:
            for member in members:
                claim, nodes = member.claim, member.nodes_beside(rooms)
                if (asked := (claim.request, claim.host, claim.priority, nodes)) in hopeless:
                    continue
                rights = Rights(
                    books,
                    claim,
                    spared=spared,
                    spent=spent,
                    may_reclaim=may_reclaim,
                    cpu_only_victims=self._cpu_only_victims,
                )
                choice = self._cheapest(
                    rights, nodes, NODES_COMPARED if needed == 1 else NODES_COMPARED_FOR_A_GANG
                )
                if choice is None:
                    hopeless.add(asked)
                    continue
                rooms.append(Tenancy(claim, choice.grant.node, choice.grant, Stage.HELD))
                victims += choice.victims
                if needed == 1:
                    return Plan(tuple(rooms), tuple(victims))
                spent.update(key for victim in choice.victims for key in victim.budgets)
                leaving = [
                    replace(each, stage=Stage.LEAVING)
                    for victim in choice.victims
                    for each in victim.tenancies
                ]
                what_if.enter_context(books.supposing([*leaving, rooms[-1]]))
                if len(rooms) == needed:
                    return Plan(tuple(rooms), tuple(victims)) if self._justified(rooms, victims) else None
        return None

    def _justified(self, rooms: list[Tenancy], victims: list[Victim]) -> bool:
        """A gang takes back a guarantee only if all of it is within that."""
        quotas = self._books.quotas
        models = {model for room in rooms for model in quotas.charged(room.claim.uid)}
        return not any(each.reclaimed for each in victims) or quotas.is_guaranteed(
            rooms[0].claim.namespace, models
        )

    def _cheapest(self, rights: Rights, nodes: Collection[str], compared: int) -> Choice | None:
        wanted = rights.claim.request.cards
        if wanted.uuids:
            nodes = self._books.ledger.nodes_of(wanted.uuids).intersection(nodes)
        for_quota = self._victims_for_quota(rights)
        # Where one of those is, its eviction may make room on the cards too.
        own_nodes = dict.fromkeys(
            each.node for victim in for_quota for each in victim.tenancies if each.node in nodes
        )
        best, searched = None, 0
        for node in list(own_nodes)[: compared // 2]:
            best = NodeChoice(rights, node, self._settings, for_quota, best).cheapest()
        for tier in tiers(self.tables, rights, nodes, self._settings.oversubscription_ratio):
            for position, node in enumerate(tier):
                if (best and (position >= compared or not best.victims)) or searched == MAX_NODES_SEARCHED:
                    return best
                best, searched = (
                    NodeChoice(rights, node, self._settings, for_quota, best).cheapest(),
                    searched + 1,
                )
            if best and tier:
                break
        return best

    def _victims_for_quota(self, rights: Rights) -> list[Victim]:
        books, claim = self._books, rights.claim
        barred = books.barred_models(claim.namespace, claim.request)
        if not barred:
            return []
        humbler = [
            each
            for each in books.of_namespace(claim.namespace)
            if each.claim.priority < claim.priority
            and each.stage in (Stage.BOUND, Stage.HELD)
            and not barred.keys().isdisjoint(books.quotas.charged(each.claim.uid))
        ]
        humbler.sort(key=lambda each: each.claim.created, reverse=True)
        humbler.sort(key=lambda each: each.claim.priority)
        victims: dict[Victim, None] = {}
        for tenancy in humbler:
            if len(victims) == VICTIMS_FOR_QUOTA:
                break
            if victim := rights.victim(tenancy):
                victims[victim] = None
        return list(victims)
