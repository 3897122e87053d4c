"""GpuQuotas as the portal shows them. Their use is what the leading controller last wrote into them."""

from typing import Self

import msgspec

from gpupool.kube.quotas import Figures, GpuQuota
from gpupool.model.quota import CARD


class QuotaFigures(msgspec.Struct, frozen=True, kw_only=True):
    """100% is one card's compute. In a guarantee or a ceiling, null bounds nothing."""

    cards: float | None
    memory_mib: int | None
    compute_percent: int | None

    @classmethod
    def of(cls, figures: Figures | None) -> Self | None:
        if figures is None:
            return None
        bound = figures.bound
        cards = None if bound.microcards is None else bound.microcards / CARD
        return cls(cards=cards, memory_mib=bound.memory_mib, compute_percent=bound.compute_percent)


class QuotaRow(msgspec.Struct, frozen=True, kw_only=True):
    """A GpuQuota. `used` is what is granted, and `borrowed` the part of that beyond the guarantee.

    Those two and `pending_pods` are null until the controller has counted them.
    """

    name: str
    model: str | None
    guarantee: QuotaFigures | None
    ceiling: QuotaFigures | None
    used: QuotaFigures | None
    borrowed: QuotaFigures | None
    pending_pods: int | None
    message: str | None


def quota_row(quota: GpuQuota) -> QuotaRow:
    status = quota.status
    return QuotaRow(
        name=quota.metadata.name,
        model=quota.spec.model,
        guarantee=QuotaFigures.of(quota.spec.guarantee),
        ceiling=QuotaFigures.of(quota.spec.ceiling),
        used=QuotaFigures.of(status.used) if status else None,
        borrowed=QuotaFigures.of(status.borrowed) if status else None,
        pending_pods=status.pending_pods if status else None,
        message=(status.message or None) if status else None,
    )
