"""Whom a pod may displace.

By priority: a pod of lower priority, in its own namespace or on borrowed cards.
By guarantee: a pod of any priority on borrowed cards, if the claimant stays within its own guarantee.
A pod within its namespace's guarantee is safe from all others, so the two rules cannot chase each other.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpupool.model.grant import Grant
from gpupool.scheduling.booking import Booking, footprint
from gpupool.scheduling.books import Books, BudgetKey
from gpupool.scheduling.charges import amount_of, expected_charge
from gpupool.scheduling.claim import Claim, Stage, Tenancy
from gpupool.scheduling.quotas import Change

# Below every PriorityClass: giving up room that is merely held ends no work.
NO_PRIORITY = -(2**31)
_PRESENT = (Stage.HELD, Stage.PLACING, Stage.BOUND)
_NO_DIGIT = re.compile(r"\D")


class Cost(NamedTuple):
    """Compared in this order. Of equals the youngest goes, having the least work to lose."""

    top_priority: int
    pods: int
    microcards: int
    age: int


@dataclass(frozen=True, eq=False)
class Victim:
    """One pod, or a whole gang."""

    tenancies: tuple[Tenancy, ...]
    # By card UUID.
    bookings: dict[str, Booking]
    cost: Cost
    budgets: tuple[BudgetKey, ...]
    # Whether priority alone is not enough to displace it.
    reclaimed: bool

    @property
    def namespace(self) -> str:
        return self.tenancies[0].claim.namespace


def cost_of(victims: Iterable[Victim]) -> Cost:
    top_priority, pods, microcards, age = NO_PRIORITY, 0, 0, 0
    for victim in victims:
        cost = victim.cost
        top_priority = max(top_priority, cost.top_priority)
        pods, microcards, age = pods + cost.pods, microcards + cost.microcards, age + cost.age
    return Cost(top_priority, pods, microcards, age)


class Rights:
    """One claimant's, on the books as they stand."""

    def __init__(
        self,
        books: Books,
        claim: Claim,
        *,
        spared: Collection[str] = (),
        spent: Counter[BudgetKey] | None = None,
        may_reclaim: bool = True,
        cpu_only_victims: bool = False,
    ) -> None:
        """`spent` counts the disruptions of evictions that are planned, which the budgets do not yet show."""
        self.books, self.claim, self.spared = books, claim, spared
        self.cpu_only_victims = cpu_only_victims
        self._spent = spent or Counter()
        self._victims: dict[object, Victim | None] = {}
        self._guaranteed: dict[tuple[str, ...], bool] = {}
        self.reclaimable_models = self._models_within_guarantee() if may_reclaim else set()

    def disruptions_left(self, key: BudgetKey) -> int:
        budget = self.books.budgets.get(key[0], {}).get(key[1])
        return budget.disruptions_allowed - self._spent[key] if budget else 0

    def victim(self, tenancy: Tenancy) -> Victim | None:
        """What would have to go with this tenancy, or None if the claimant may not displace that."""
        gang = self.books.gang_of(tenancy.claim)
        key = gang or tenancy.claim.uid
        if key not in self._victims:
            members = self.books.in_gang(gang) if gang else [tenancy]
            self._victims[key] = self._judge([each for each in members if each.stage in _PRESENT])
        return self._victims[key]

    def allow(self, victims: Sequence[Victim]) -> bool:
        """Whether these may go together: within the budgets, and each still on borrowed cards in its turn."""
        if len(victims) < 2:
            return True
        disruptions = Counter(key for victim in victims for key in victim.budgets)
        if any(count > self.disruptions_left(key) for key, count in disruptions.items()):
            return False
        gone: dict[str, list[Change]] = {}
        for victim in sorted(victims, key=lambda each: each.cost.microcards):
            if victim.namespace != self.claim.namespace and self.books.quotas.has_guarantee(victim.namespace):
                earlier = gone.setdefault(victim.namespace, [])
                if self._is_guaranteed(victim.tenancies, earlier):
                    return False
                earlier += self.refunds([victim])
        return True

    def refunds(self, victims: Iterable[Victim]) -> list[Change]:
        charged = self.books.quotas.charged
        return [(charged(each.claim.uid), -1) for victim in victims for each in victim.tenancies]

    def own_refunds(self, victims: Iterable[Victim]) -> list[Change]:
        return self.refunds(each for each in victims if each.namespace == self.claim.namespace)

    def justify(self, victims: Sequence[Victim], grant: Grant) -> bool:
        """Whether the Grant that the victims make room for is within the guarantee that they go for."""
        if not any(victim.reclaimed for victim in victims):
            return True
        charge = self.books.charge_of(grant)
        changes = [(charge, 1), *self.own_refunds(victims)]
        return self.books.quotas.is_guaranteed(self.claim.namespace, charge, changes)

    def _judge(self, members: list[Tenancy]) -> Victim | None:
        claim = self.claim
        if not members or (claim.gang and members[0].claim.gang == claim.gang == self.books.gang_of(claim)):
            return None
        if any(_is_untouchable(each) or each.claim.uid in self.spared for each in members):
            return None
        has_cards = any(each.holds_cards for each in members)
        foreign = members[0].claim.namespace != claim.namespace
        if not (has_cards or self.cpu_only_victims) or (
            foreign and has_cards and self._is_guaranteed(members)
        ):
            return None
        reclaimed = max(each.claim.priority for each in members) >= claim.priority
        if reclaimed and not (foreign and has_cards and self.reclaimable_models):
            return None
        running = [each for each in members if each.stage is Stage.BOUND]
        budgets = [self.books.budgets_of(each.claim) for each in running]
        disruptions = Counter(key for keys in budgets for key in keys)
        # The API server refuses to evict a pod that two budgets cover.
        if any(len(keys) > 1 for keys in budgets):
            return None
        if any(count > self.disruptions_left(key) for key, count in disruptions.items()):
            return None
        bookings, microcards = self._holdings(members)
        top_priority = max((each.claim.priority for each in running), default=NO_PRIORITY)
        cost = Cost(
            top_priority, len(running), microcards, -int(_NO_DIGIT.sub("", members[0].claim.created) or 0)
        )
        return Victim(tuple(members), bookings, cost, tuple(disruptions.elements()), reclaimed)

    def _holdings(self, members: list[Tenancy]) -> tuple[dict[str, Booking], int]:
        """What they take from each card, and how many millionths of a card that is."""
        bookings: dict[str, Booking] = {}
        microcards = 0
        for each in members:
            cards = self.books.ledger.cards(each.node)
            for uuid, booking in footprint(each.grant.containers if each.grant else ()).items():
                bookings[uuid] = bookings[uuid] + booking if uuid in bookings else booking
                card_mib = next((card.memory_mib for card in cards if card.uuid == uuid), None)
                microcards += amount_of(booking, card_mib).microcards
        return bookings, microcards

    def _is_guaranteed(self, members: Sequence[Tenancy], changes: Collection[Change] = ()) -> bool:
        quotas, namespace = self.books.quotas, members[0].claim.namespace
        models = {model for each in members for model in quotas.charged(each.claim.uid)}
        if changes:
            return quotas.is_guaranteed(namespace, models, changes)
        if (key := (namespace, *models)) not in self._guaranteed:
            self._guaranteed[key] = bool(models) and quotas.is_guaranteed(namespace, models)
        return self._guaranteed[key]

    def _models_within_guarantee(self) -> set[str]:
        quotas, claim = self.books.quotas, self.claim
        if not quotas.has_guarantee(claim.namespace):
            return set()
        return {
            model
            for model, card_mib in self.books.kinds
            if quotas.is_guaranteed(
                claim.namespace, [model], [(expected_charge(claim.request, model, card_mib), 1)]
            )
        }


def _is_untouchable(tenancy: Tenancy) -> bool:
    return tenancy.stage is Stage.PLACING or not tenancy.claim.evictable
