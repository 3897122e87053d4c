"""Plans the evictions that make room for a pod, or for enough pods of a gang. Changes nothing."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from gpupool.scheduling.books import Books
from gpupool.scheduling.claim import Claim, Stage, Tenancy
from gpupool.scheduling.lineups import Applicant, lineups
from gpupool.scheduling.preemption.on_node import Choice, NodeChoice
from gpupool.scheduling.preemption.remote_choice import remote_choice
from gpupool.scheduling.preemption.rights import Reclaim, Rights, Terms
from gpupool.scheduling.preemption.shortlist import tiers
from gpupool.scheduling.preemption.table import Tables
from gpupool.scheduling.preemption.victims import Cost, Victim, cost_of, leaving
from gpupool.scheduling.remote import NoReach, Reach
from gpupool.scheduling.settings import PlacementSettings

# The exact search takes about a millisecond for each node. It compares this many,
NODES_COMPARED, NODES_COMPARED_FOR_A_GANG = 8, 3
# and goes on, while none will do, up to this many.
MAX_NODES_SEARCHED = 200
LINEUPS_COMPARED = 8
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
    def __init__(
        self,
        books: Books,
        settings: PlacementSettings,
        *,
        cpu_only_victims: bool = False,
        reach: Reach | None = None,
    ) -> None:
        self._reach = reach or NoReach()
        self._books, self._settings, self._cpu_only_victims = books, settings, cpu_only_victims
        self.tables = Tables(books, settings.oversubscription_ratio)

    def could_displace(self, claim: Claim) -> bool:
        """A quick test that is false for most pods that wait."""
        books = self._books
        if not claim.may_preempt or not claim.request.containers:
            return False
        others = books.tenancies.values() if self._cpu_only_victims else ()
        if any(each.claim.priority < claim.priority for each in others):
            return True
        lowest = min(books.priorities, default=claim.priority)
        return lowest < claim.priority or bool(Rights(books, claim).reclaimable_models)

    def plan(
        self,
        members: Sequence[Applicant],
        needed: int = 1,
        spared: Collection[str] = (),
        *,
        heed_budgets: bool = True,
    ) -> Plan | None:
        """Room for `needed` of the members. It has no victims if free room and pods now leaving will do."""
        ways = [Reclaim.TO_GUARANTEES]
        if any(Rights(self._books, each.claim).reclaimable_models for each in members):
            # A gang may be too large for its guarantee, and still have its priority.
            ways += [Reclaim.NOT, Reclaim.PAST_GUARANTEES] if needed > 1 else [Reclaim.PAST_GUARANTEES]
        for way in ways:
            terms = Terms(way, spared, cpu_only_victims=self._cpu_only_victims, heed_budgets=heed_budgets)
            if plan := self._best_lineup(members, needed, terms):
                return plan
        return None

    def _best_lineup(self, members: Sequence[Applicant], needed: int, terms: Terms) -> Plan | None:
        plans: list[Plan] = []
        for lineup in lineups(self._books, members):
            if plan := self._plan(lineup, needed, terms):
                plans.append(self._largest_first(lineup, needed, terms, plan))
                if not plan.victims or len(plans) == LINEUPS_COMPARED:
                    break
        return min(plans, key=lambda each: each.cost, default=None)

    def _largest_first(self, members: Sequence[Applicant], needed: int, terms: Terms, plan: Plan) -> Plan:
        """A large victim that the last pods of a gang need may leave room enough for the first as well."""
        size = max((each.cost.microcards for each in plan.victims), default=0)
        largest = [each for each in plan.victims if each.cost.microcards == size]
        if needed == 1 or len(largest) == len(plan.victims):
            return plan
        other = self._plan(members, needed, terms, largest)
        return other if other and other.cost < plan.cost else plan

    def _plan(
        self, members: Sequence[Applicant], needed: int, terms: Terms, decided: Sequence[Victim] = ()
    ) -> Plan | None:
        books, victims, hopeless = self._books, list(decided), set()
        compared = NODES_COMPARED if needed == 1 else NODES_COMPARED_FOR_A_GANG
        rooms: list[Tenancy] = []
        with ExitStack() as what_if:
            what_if.enter_context(books.supposing(leaving(decided)))
            for member in members:
                claim, nodes = member.claim, member.nodes_beside(rooms)
                if (asked := (claim.request, claim.host, claim.priority, nodes)) in hopeless:
                    continue
                spent = Counter(key for victim in victims for key in victim.budgets)
                choice = self._near_or_far(Rights(books, claim, replace(terms, spent=spent)), nodes, compared)
                if choice is None:
                    hopeless.add(asked)
                    continue
                rooms.append(Tenancy(claim, choice.grant.node, choice.grant, Stage.HELD))
                victims += choice.victims
                if needed == 1:
                    return Plan(tuple(rooms), tuple(victims))
                what_if.enter_context(books.supposing([*leaving(choice.victims), rooms[-1]]))
                if len(rooms) == needed:
                    return Plan(tuple(rooms), tuple(victims)) if self._justified(rooms, victims) else None
        return None

    def _justified(self, rooms: list[Tenancy], victims: list[Victim]) -> bool:
        """A gang takes back a guarantee only if all of it is within that."""
        quotas, namespace = self._books.quotas, rooms[0].claim.namespace
        models = {model for room in rooms for model in quotas.charged(room.claim.uid)}
        return not any(each.reclaimed for each in victims) or quotas.is_guaranteed(namespace, models)

    def _near_or_far(self, rights: Rights, nodes: Collection[str], compared: int) -> Choice | None:
        """Remote cards are taken only if that costs others less."""
        near = self._cheapest(rights, nodes, compared)
        if (near and not near.victims) or not self._reach.lenders(rights.claim):
            return near
        far = remote_choice(rights, self._reach, nodes, partial(self._cheapest, compared=compared))
        return far if far and (near is None or far.cost < near.cost) else near

    def _cheapest(self, rights: Rights, nodes: Collection[str], compared: int) -> Choice | None:
        wanted, settings = rights.claim.request.cards, self._settings
        if wanted.uuids:
            nodes = self._books.ledger.nodes_of(wanted.uuids).intersection(nodes)
        for_quota = self._victims_for_quota(rights)
        # Where one of those is, its eviction may make room on the cards too.
        parts = (part for victim in for_quota for each in victim.tenancies for part in each.legs or [each])
        own_nodes = [part.node for part in parts if part.node in nodes]
        best, searched = None, 0
        for node in list(dict.fromkeys(own_nodes))[: compared // 2]:
            best = NodeChoice(rights, node, settings, for_quota, best).cheapest()
        for tier in tiers(self.tables, rights, nodes, settings.oversubscription_ratio):
            for position, node in enumerate(tier):
                if (best and (position >= compared or not best.victims)) or searched == MAX_NODES_SEARCHED:
                    return best
                best = NodeChoice(rights, node, settings, for_quota, best).cheapest()
                searched += 1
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
