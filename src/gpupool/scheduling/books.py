"""The ledger with names on it: whose each booking is, how firm, and under which quota."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec

from gpupool.model.budget import Budget
from gpupool.model.card import Card
from gpupool.model.grant import Grant
from gpupool.model.host import Host
from gpupool.model.quota import Quota
from gpupool.model.request import Request
from gpupool.scheduling.charges import Charge, charge_of, expected_charges, total_of
from gpupool.scheduling.claim import Claim, GangKey, Stage, Tenancy
from gpupool.scheduling.kinds import Kind, kind_of
from gpupool.scheduling.ledger import Ledger
from gpupool.scheduling.quotas import EVERY_STAGE, Excess, Quotas
from gpupool.scheduling.refusals.refusal import Refusal

K = TypeVar("K")
BudgetKey = tuple[str, str]  # a namespace, and the name of a PodDisruptionBudget in it


class Books:
    def __init__(self, ledger: Ledger, room_appeared: Callable[[], None] = lambda: None) -> None:
        self._room_appeared, self._supposing = room_appeared, 0
        self.ledger, self.quotas = ledger, Quotas()
        self.tenancies: dict[str, Tenancy] = {}
        self.budgets: dict[str, dict[str, Budget]] = {}
        # How many pods a group needs, where that is known. One that needs a single pod is no gang.
        self.gang_sizes: dict[GangKey, int] = {}
        # The cards of the pool, by kind.
        self.kinds: Counter[Kind] = Counter()
        # The pods that hold cards, by priority.
        self.priorities: Counter[int] = Counter()
        # Grows with each change, but for those of a what-if.
        self.version = 0
        self._on_node: dict[str, dict[str, Tenancy]] = {}
        self._in_gang: dict[GangKey, dict[str, Tenancy]] = {}
        self._changed: dict[str, None] = {}

    def on_node(self, node: str) -> Collection[Tenancy]:
        """With the legs that pods have there, which are not among `tenancies`."""
        return self._on_node.get(node, {}).values()

    def in_gang(self, gang: GangKey) -> Collection[Tenancy]:
        return self._in_gang.get(gang, {}).values()

    def gang_of(self, claim: Claim) -> GangKey | None:
        return claim.gang if claim.gang and self.gang_sizes.get(claim.gang) != 1 else None

    def budgets_of(self, claim: Claim) -> list[BudgetKey]:
        """Those that its eviction would take a disruption from."""
        budgets = self.budgets.get(claim.namespace, {}).items()
        return [(claim.namespace, name) for name, each in budgets if each.counts(claim.labels, claim.health)]

    def disruptions_allowed(self, key: BudgetKey) -> int:
        budget = self.budgets.get(key[0], {}).get(key[1])
        return budget.disruptions_allowed if budget else 0

    def free_host(self, node: str) -> Host | None:
        allocatable = self.ledger.host(node)
        return allocatable and allocatable - self.ledger.host_used(node)

    def hold(self, tenancy: Tenancy) -> None:
        """In place of whatever the pod held."""
        uid, before = tenancy.claim.uid, self.tenancies.get(tenancy.claim.uid)
        if before == tenancy:
            return
        if before:
            self._unlist(before)
            if before.holds_cards and before.grant != tenancy.grant:
                self._note_room()
        if tenancy.grant is None:
            self.ledger.release(uid)
        elif tenancy.grant != self.ledger.grant(uid):
            self.ledger.hold(uid, tenancy.grant)
        self.ledger.hold_host(uid, tenancy.node, tenancy.claim.host)
        self.tenancies[uid] = self._on_node.setdefault(tenancy.node, {})[uid] = tenancy
        for leg in tenancy.legs:
            self._list_leg(leg)
        if tenancy.claim.gang:
            self._in_gang.setdefault(tenancy.claim.gang, {})[uid] = tenancy
        if tenancy.holds_cards:
            self.priorities[tenancy.claim.priority] += 1
        self._charge(tenancy)
        self._note_change(tenancy.node)

    def release(self, uid: str) -> Tenancy | None:
        self.ledger.release_host(uid)
        self.ledger.release(uid)
        if tenancy := self.tenancies.get(uid):
            self._unlist(tenancy)
            if tenancy.holds_cards:
                self._note_room()
        return tenancy

    def rebook(self, uid: str, grant: Grant) -> None:
        self.hold(msgspec.structs.replace(self.tenancies[uid], grant=grant))

    def restage(self, uid: str, stage: Stage) -> None:
        if tenancy := self.tenancies.get(uid):
            self.hold(msgspec.structs.replace(tenancy, stage=stage))

    def set_cards(self, node: str, cards: tuple[Card, ...]) -> None:
        before = self.ledger.cards(node)
        self.ledger.set_cards(node, cards)
        self.kinds -= Counter(map(kind_of, before))
        self.kinds += Counter(map(kind_of, cards))
        # A node that loses its cards does not make its tenants any cheaper.
        if {card.uuid for card in cards} - {card.uuid for card in before}:
            for tenancy in self.on_node(node):
                self._charge(self.tenancies[tenancy.claim.uid])
        self._note_change(node)
        self._note_room()

    def set_quota(self, quota: Quota) -> None:
        if quota in self.quotas.of(quota.namespace):
            return
        first = not self.quotas.of(quota.namespace)
        self.quotas.set(quota)
        self.version += 1
        self._note_room()
        if first:
            for tenancy in self.of_namespace(quota.namespace):
                self._charge(tenancy)

    def remove_quota(self, namespace: str, name: str) -> None:
        self.quotas.remove(namespace, name)
        self._note_room()
        self.version += 1

    def set_budget(self, key: BudgetKey, budget: Budget | None) -> None:
        namespace, name = key
        budgets = self.budgets.setdefault(namespace, {})
        before = budgets.pop(name, None)
        if budget:
            budgets[name] = budget
        elif not budgets:
            del self.budgets[namespace]
        self.version += 1
        if (
            before is None
            or budget is None
            or before._replace(disruptions_allowed=0) != budget._replace(disruptions_allowed=0)
        ):
            parts = (part for each in self.of_namespace(namespace) for part in (each, *each.legs))
            self._changed |= dict.fromkeys(part.node for part in parts)

    def of_namespace(self, namespace: str) -> list[Tenancy]:
        return [each for each in self.tenancies.values() if each.claim.namespace == namespace]

    def charge_of(self, grant: Grant) -> Charge:
        if grant.legs:
            return total_of(map(self.charge_of, grant.legs))
        return charge_of(grant, self.ledger.cards(grant.node))

    def excess(self, namespace: str, grant: Grant) -> Excess | None:
        if not self.quotas.of(namespace):
            return None
        return self.quotas.excess(namespace, self.charge_of(grant), EVERY_STAGE)

    def barred_models(self, namespace: str, request: Request) -> dict[str, Excess]:
        """The models on which the request would pass a ceiling, whichever of their cards it got."""
        if not self.quotas.of(namespace):
            return {}
        barred, allowed = {}, set()
        for model, charge in expected_charges(request, self.kinds):
            if excess := self.quotas.excess(namespace, charge, EVERY_STAGE):
                barred[model] = excess
            else:
                allowed.add(model)
        return {model: excess for model, excess in barred.items() if model not in allowed}

    def quota_refusal(self, uid: str, grant: Grant) -> Refusal | None:
        """For a pod that is to hold `grant` in place of what it holds. Giving back is never refused."""
        namespace = self.tenancies[uid].claim.namespace
        excess = self.quotas.growth_excess(namespace, self.quotas.charged(uid), self.charge_of(grant))
        return excess and Refusal(
            "QuotaExceeded", f"it {excess.describe(more=True)}. Ask for less, or raise the ceiling."
        )

    @contextmanager
    def supposing(self, held: Iterable[Tenancy] = (), gone: Iterable[str] = ()) -> Iterator[None]:
        """The books with some tenancies added or changed and others removed, for the length of a what-if."""
        version, added, removed = self.version, list(held), list(gone)
        uids = (*(each.claim.uid for each in added), *removed)
        before = {uid: self.tenancies.get(uid) for uid in uids}
        self._supposing += 1
        for uid in removed:
            if before[uid]:
                self.release(uid)
        for tenancy in added:
            self.hold(tenancy)
        try:
            yield
        finally:
            for uid, earlier in before.items():
                if earlier:
                    self.hold(earlier)
                elif uid in self.tenancies:
                    self.release(uid)
            self.version = version
            self._supposing -= 1

    def take_changed_nodes(self) -> list[str]:
        """Those changed since the last call, so the books can have only one such reader."""
        changed, self._changed = self._changed, {}
        return list(changed)

    def _charge(self, tenancy: Tenancy) -> None:
        claim = tenancy.claim
        if tenancy.grant and claim.namespace in self.quotas.namespaces:
            self.quotas.charge(claim.uid, claim.namespace, tenancy.stage, self.charge_of(tenancy.grant))

    def _list_leg(self, leg: Tenancy) -> None:
        assert leg.grant
        self.ledger.hold(_key_of(leg), leg.grant)
        self._on_node.setdefault(leg.node, {})[_key_of(leg)] = leg
        self._note_change(leg.node)

    def _unlist(self, tenancy: Tenancy) -> None:
        claim = tenancy.claim
        del self.tenancies[claim.uid]
        for leg in tenancy.legs:
            self.ledger.release(_key_of(leg))
            _discard(self._on_node, leg.node, _key_of(leg))
            self._note_change(leg.node)
        _discard(self._on_node, tenancy.node, claim.uid)
        if claim.gang:
            _discard(self._in_gang, claim.gang, claim.uid)
        if tenancy.holds_cards:
            self.priorities[claim.priority] -= 1
            if not self.priorities[claim.priority]:
                del self.priorities[claim.priority]
        self.quotas.refund(claim.uid)
        self._note_change(tenancy.node)

    def _note_room(self) -> None:
        if not self._supposing:
            self._room_appeared()

    def _note_change(self, node: str) -> None:
        self.version += 1
        self._changed[node] = None


def _key_of(leg: Tenancy) -> str:
    return f"{leg.claim.uid}/{leg.node}"


def _discard(index: dict[K, dict[str, Tenancy]], key: K, uid: str) -> None:
    del index[key][uid]
    if not index[key]:
        del index[key]
