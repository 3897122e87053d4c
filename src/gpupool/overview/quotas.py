"""GpuQuotas as the portal shows them. Their use is what the leading controller last wrote into them."""

import msgspec

from gpupool.kube.quotas import Figures, GpuQuota
from gpupool.model.quota import QuotaFigures, figures_of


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
        guarantee=_figures(quota.spec.guarantee),
        ceiling=_figures(quota.spec.ceiling),
        used=_figures(status.used) if status else None,
        borrowed=_figures(status.borrowed) if status else None,
        pending_pods=status.pending_pods if status else None,
        message=(status.message or None) if status else None,
    )


def _figures(stored: Figures | None) -> QuotaFigures | None:
    return figures_of(stored.bound) if stored else None
