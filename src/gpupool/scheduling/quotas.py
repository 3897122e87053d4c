"""Each namespace's quotas, and its use under them."""

from collections.abc import Collection, Iterable, Iterator, KeysView
from typing import NamedTuple

from msgspec.structs import astuple

from gpupool.model.quota import NO_AMOUNT, Amount, Quota
from gpupool.scheduling.card_filter import is_of_model
from gpupool.scheduling.charges import Charge
from gpupool.scheduling.claim import Stage

EVERY_STAGE = tuple(Stage)
# What a namespace will hold once the pods on their way out have gone.
STAYING = (Stage.HELD, Stage.PLACING, Stage.BOUND, Stage.STUCK)
GRANTED = (Stage.BOUND, Stage.LEAVING, Stage.STUCK)
# A charge, and how many times it is added: -1 takes it away.
Change = tuple[Charge, int]


class Excess(NamedTuple):
    quota: Quota
    dimension: str
    used: Amount
    asked: Amount

    def describe(self, *, more: bool = False) -> str:
        assert self.quota.ceiling
        asked, used, ceiling = (
            each.describe(self.dimension) for each in (self.asked, self.used, self.quota.ceiling.amount)
        )
        of_model = " more" * more + (f" of {self.quota.model}" if self.quota.model else "")
        return f"needs {asked}{of_model}, and GpuQuota {self.quota.name} allows {ceiling}, with {used} in use"


class Quotas:
    """Only namespaces that have a quota are charged, so a pool with none pays nothing for this."""

    def __init__(self) -> None:
        self._quotas: dict[str, dict[str, Quota]] = {}
        self._use: dict[str, dict[tuple[Stage, str], Amount]] = {}
        self._charges: dict[str, tuple[str, Stage, Charge]] = {}

    def set(self, quota: Quota) -> None:
        self._quotas.setdefault(quota.namespace, {})[quota.name] = quota

    def remove(self, namespace: str, name: str) -> None:
        self._quotas.get(namespace, {}).pop(name, None)
        if not self._quotas.get(namespace):
            self._quotas.pop(namespace, None)

    @property
    def namespaces(self) -> KeysView[str]:
        return self._quotas.keys()

    def of(self, namespace: str) -> Collection[Quota]:
        return self._quotas.get(namespace, {}).values()

    def has_guarantee(self, namespace: str) -> bool:
        return any(quota.guarantee for quota in self.of(namespace))

    def charge(self, uid: str, namespace: str, stage: Stage, charge: Charge) -> None:
        self.refund(uid)
        self._charges[uid] = namespace, stage, charge
        self._add(namespace, stage, charge, 1)

    def refund(self, uid: str) -> None:
        if charged := self._charges.pop(uid, None):
            self._add(*charged, -1)

    def charged(self, uid: str) -> Charge:
        return charged[2] if (charged := self._charges.get(uid)) else {}

    def used(self, quota: Quota, stages: Collection[Stage], changes: Iterable[Change] = ()) -> Amount:
        total = _counted(quota, changes)
        for (stage, model), amount in self._use.get(quota.namespace, {}).items():
            if stage in stages and counts(quota, model):
                total += amount
        return total

    def excess(
        self, namespace: str, asked: Charge, stages: Collection[Stage], changes: Collection[Change] = ()
    ) -> Excess | None:
        """The first ceiling that `asked` would pass. One that does not count it is no obstacle."""
        for quota in self.of(namespace):
            if quota.ceiling and (amount := _counted(quota, [(asked, 1)])) != NO_AMOUNT:
                used = self.used(quota, stages, changes)
                if dimension := quota.ceiling.passed_by(used + amount):
                    return Excess(quota, dimension, used, amount)
        return None

    def growth_excess(self, namespace: str, held: Charge, wanted: Charge) -> Excess | None:
        """Only figures that grow are judged, so a namespace over a lowered ceiling can still shrink."""
        for quota in self.of(namespace):
            growth = _counted(quota, [(wanted, 1), (held, -1)])
            used = self.used(quota, EVERY_STAGE)
            figures = zip(astuple(used), astuple(growth), strict=True)
            grown = Amount(*(now + more if more > 0 else 0 for now, more in figures))
            if quota.ceiling and (dimension := quota.ceiling.passed_by(grown)):
                return Excess(quota, dimension, used, growth)
        return None

    def is_guaranteed(self, namespace: str, models: Iterable[str], changes: Collection[Change] = ()) -> bool:
        """Whether, after `changes`, the namespace's use of each of these models is within some guarantee."""
        kept = list(self._guarantees_kept(namespace, changes))
        return bool(kept) and all(any(counts(quota, model) for quota in kept) for model in models)

    def _guarantees_kept(self, namespace: str, changes: Collection[Change]) -> Iterator[Quota]:
        for quota in self.of(namespace):
            if quota.guarantee and not quota.guarantee.passed_by(self.used(quota, STAYING, changes)):
                yield quota

    def _add(self, namespace: str, stage: Stage, charge: Charge, times: int) -> None:
        use = self._use.setdefault(namespace, {})
        for model, amount in charge.items():
            if (total := use.pop((stage, model), NO_AMOUNT) + amount * times) != NO_AMOUNT:
                use[stage, model] = total
        if not use:
            del self._use[namespace]


def counts(quota: Quota, model: str) -> bool:
    return quota.model is None or is_of_model(model, quota.model)


def _counted(quota: Quota, changes: Iterable[Change]) -> Amount:
    total = NO_AMOUNT
    for charge, times in changes:
        for model, amount in charge.items():
            if counts(quota, model):
                total += amount * times
    return total
