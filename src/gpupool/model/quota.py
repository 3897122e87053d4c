"""What a namespace is promised, what it may not pass, and what it is charged."""

import msgspec

from gpupool.model.sizes import format_mib

# Cards are counted in whole millionths, so that sums never drift.
CARD = 1_000_000
DIMENSIONS = ("cards", "memory", "compute")


class Amount(msgspec.Struct, frozen=True, gc=False):
    microcards: int = 0
    memory_mib: int = 0
    compute_percent: int = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(
            self.microcards + other.microcards,
            self.memory_mib + other.memory_mib,
            self.compute_percent + other.compute_percent,
        )

    def __sub__(self, other: "Amount") -> "Amount":
        return self + other * -1

    def __mul__(self, times: int) -> "Amount":
        return Amount(self.microcards * times, self.memory_mib * times, self.compute_percent * times)

    @property
    def cards(self) -> float:
        return round(self.microcards / CARD, 2)

    def describe(self, dimension: str) -> str:
        if dimension == "cards":
            return f"{self.cards:g} {'card' if self.cards == 1 else 'cards'}"
        return format_mib(self.memory_mib) if dimension == "memory" else f"{self.compute_percent}% compute"


NO_AMOUNT = Amount()


class Bound(msgspec.Struct, frozen=True):
    """A guarantee or a ceiling. A figure that is None bounds nothing."""

    microcards: int | None = None
    memory_mib: int | None = None
    compute_percent: int | None = None

    @property
    def stated(self) -> tuple[str, ...]:
        figures = msgspec.structs.astuple(self)
        return tuple(name for name, figure in zip(DIMENSIONS, figures, strict=True) if figure is not None)

    @property
    def amount(self) -> Amount:
        return Amount(self.microcards or 0, self.memory_mib or 0, self.compute_percent or 0)

    def passed_by(self, amount: Amount) -> str | None:
        """The first dimension in which `amount` is more."""
        if self.microcards is not None and amount.microcards > self.microcards:
            return "cards"
        if self.memory_mib is not None and amount.memory_mib > self.memory_mib:
            return "memory"
        if self.compute_percent is not None and amount.compute_percent > self.compute_percent:
            return "compute"
        return None

    def describe(self) -> str:
        return ", ".join(map(self.amount.describe, self.stated))


class QuotaFigures(msgspec.Struct, frozen=True):
    """100% is one card's compute. In a guarantee or a ceiling, null bounds nothing."""

    cards: float | None
    memory_mib: int | None
    compute_percent: int | None


def figures_of(bound: Bound | None) -> QuotaFigures | None:
    if bound is None:
        return None
    cards = None if bound.microcards is None else bound.microcards / CARD
    return QuotaFigures(cards, bound.memory_mib, bound.compute_percent)


class Quota(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    # Whole words, as in the annotation gpupool.io/models. None counts every card.
    model: str | None = None
    guarantee: Bound | None = None
    ceiling: Bound | None = None

    def borrowed(self, used: Amount) -> Amount:
        """With no guarantee, all of it. A figure that the guarantee leaves out is never borrowed."""
        if self.guarantee is None:
            return used
        pairs = zip(msgspec.structs.astuple(used), msgspec.structs.astuple(self.guarantee), strict=True)
        return Amount(*(0 if promised is None else max(figure - promised, 0) for figure, promised in pairs))
