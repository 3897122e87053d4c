"""Whom a pod may displace.

By priority: a pod of lower priority, in its own namespace, or in one that keeps its guarantee without it.
By guarantee: a pod of any priority in a namespace that borrows, if the claimant stays within its own.
A namespace within its guarantee is safe from all others, so the two rules cannot chase each other.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from gpupool.model.grant import Grant
from gpupool.model.quota import CARD, Amount
from gpupool.scheduling.books import Books, BudgetKey
from gpupool.scheduling.charges import expected_charges
from gpupool.scheduling.claim import Claim, Stage, Tenancy
from gpupool.scheduling.preemption.victims import Victim, victim_of
from gpupool.scheduling.quotas import Change

_PRESENT = (Stage.HELD, Stage.PLACING, Stage.BOUND)
# Shares are rounded down, so two halves are a little less than a card. This much under is not short.
_SLIVER = Amount(CARD // 100, 128, 1)
_UNLIMITED = 2**31


class Reclaim(Enum):
    NOT = auto()
    # The victims' namespaces are left with their guarantees.
    TO_GUARANTEES = auto()
    # A last resort: a pod or gang that is only partly on borrowed cards goes too.
    PAST_GUARANTEES = auto()


@dataclass(frozen=True)
class Terms:
    reclaim: Reclaim = Reclaim.TO_GUARANTEES
    spared: Collection[str] = ()
    # The disruptions of evictions that are planned, which the budgets do not yet show.
    spent: Counter[BudgetKey] = field(default_factory=Counter)
    cpu_only_victims: bool = False
    heed_budgets: bool = True


class Rights:
    """One claimant's, on the books as they stand."""

    def __init__(self, books: Books, claim: Claim, terms: Terms | None = None) -> None:
        self.books, self.claim, self._terms = books, claim, terms or Terms()
        self._victims: dict[object, Victim | None] = {}
        self.reclaimable_models = (
            set() if self._terms.reclaim is Reclaim.NOT else self._models_within_guarantee()
        )

    def of_part(self, claim: Claim, decided: Sequence[Victim]) -> "Rights":
        """For one leg of the claimant, once victims have been chosen for the others."""
        spent = self._terms.spent + Counter(key for victim in decided for key in victim.budgets)
        return Rights(self.books, claim, replace(self._terms, spent=spent))

    def disruptions_left(self, key: BudgetKey) -> int:
        if not self._terms.heed_budgets:
            return _UNLIMITED
        return self.books.disruptions_allowed(key) - self._terms.spent[key]

    def victim(self, tenancy: Tenancy) -> Victim | None:
        """What would have to go with this tenancy, or None if the claimant may not displace that."""
        gang = self.books.gang_of(tenancy.claim)
        key = gang or tenancy.claim.uid
        if key not in self._victims:
            members = self.books.in_gang(gang) if gang else [self.books.tenancies[tenancy.claim.uid]]
            self._victims[key] = self._judge([each for each in members if each.stage in _PRESENT])
        return self._victims[key]

    def allow(self, victims: Sequence[Victim]) -> bool:
        """Whether these may go together: within the budgets, and each still on borrowed cards in its turn."""
        if len(victims) < 2:
            return True
        if not self._within_budgets(key for victim in victims for key in victim.budgets):
            return False
        gone: dict[str, list[Change]] = {}
        for victim in sorted(victims, key=lambda each: each.cost.microcards):
            if victim.namespace != self.claim.namespace:
                earlier = gone.setdefault(victim.namespace, [])
                if self._is_protected(victim.tenancies, earlier):
                    return False
                earlier += self._refunds(victim.tenancies)
        return True

    def own_refunds(self, victims: Iterable[Victim]) -> list[Change]:
        own = (each for each in victims if each.namespace == self.claim.namespace)
        return self._refunds(tenancy for victim in own for tenancy in victim.tenancies)

    def justify(self, victims: Sequence[Victim], grant: Grant) -> bool:
        """Whether the Grant that the victims make room for is within the guarantee that they go for."""
        if not any(victim.reclaimed for victim in victims):
            return True
        charge = self.books.charge_of(grant)
        changes = [(charge, 1), *self.own_refunds(victims)]
        return self.books.quotas.is_guaranteed(self.claim.namespace, charge, changes)

    def _judge(self, members: list[Tenancy]) -> Victim | None:
        claim, terms = self.claim, self._terms
        if not members or (claim.gang and members[0].claim.gang == claim.gang == self.books.gang_of(claim)):
            return None
        if any(_is_untouchable(each) or each.claim.uid in terms.spared for each in members):
            return None
        has_cards = any(each.holds_cards for each in members)
        borrows = has_cards and members[0].claim.namespace != claim.namespace
        outranked = max(each.claim.priority for each in members) < claim.priority
        reclaimed = not outranked or (borrows and terms.reclaim is Reclaim.PAST_GUARANTEES)
        if not (has_cards or terms.cpu_only_victims) or (
            reclaimed and not (borrows and self.reclaimable_models)
        ):
            return None
        budgets = [self.books.budgets_of(each.claim) for each in members if each.stage is Stage.BOUND]
        disruptions = [key for keys in budgets for key in keys]
        # The API server refuses to evict a pod that two budgets cover.
        if terms.heed_budgets and (
            any(len(keys) > 1 for keys in budgets) or not self._within_budgets(disruptions)
        ):
            return None
        if borrows and self._is_protected(members):
            return None
        return victim_of(self.books, members, disruptions, reclaimed=reclaimed)

    def _within_budgets(self, disruptions: Iterable[BudgetKey]) -> bool:
        return all(count <= self.disruptions_left(key) for key, count in Counter(disruptions).items())

    def _is_protected(self, members: Sequence[Tenancy], earlier: Sequence[Change] = ()) -> bool:
        """By their namespace's guarantee, once the `earlier` victims have gone."""
        quotas, namespace = self.books.quotas, members[0].claim.namespace
        if not quotas.has_guarantee(namespace):
            return False
        models = {model for each in members for model in quotas.charged(each.claim.uid)}
        if not models or quotas.is_guaranteed(namespace, models, earlier):
            return bool(models)
        if self._terms.reclaim is Reclaim.PAST_GUARANTEES:
            return False
        without_them = [*earlier, *self._refunds(members), (dict.fromkeys(models, _SLIVER), 1)]
        return quotas.is_guaranteed(namespace, models, without_them)

    def _refunds(self, tenancies: Iterable[Tenancy]) -> list[Change]:
        return [(self.books.quotas.charged(each.claim.uid), -1) for each in tenancies]

    def _models_within_guarantee(self) -> set[str]:
        quotas, namespace, request = self.books.quotas, self.claim.namespace, self.claim.request
        if not quotas.has_guarantee(namespace):
            return set()
        charges = expected_charges(request, self.books.kinds)
        return {model for model, charge in charges if quotas.is_guaranteed(namespace, [model], [(charge, 1)])}


def _is_untouchable(tenancy: Tenancy) -> bool:
    return tenancy.stage is Stage.PLACING or not tenancy.claim.evictable
