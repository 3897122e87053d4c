"""Writes each GpuQuota's use into its status, for `kubectl get`."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping

from msgspec.structs import astuple

from gpupool.kube.client import ApiClient, ApiError
from gpupool.kube.quotas import Figures, GpuQuota, QuotaStatus
from gpupool.model.quota import CARD, DIMENSIONS, NO_AMOUNT, Amount, Bound, Quota
from gpupool.model.request import CardFilter
from gpupool.picture.picture import Picture
from gpupool.scheduling.card_filter import accepts_model
from gpupool.scheduling.kinds import Kind
from gpupool.scheduling.quotas import GRANTED, counts

log = logging.getLogger(__name__)
LOOK_S = 0.5
RETRY_S = 5


async def keep_quota_status(api: ApiClient, picture: Picture, quotas: Mapping[str, GpuQuota]) -> None:
    """`quotas` is the watch's live view."""
    seen = None
    while True:
        await asyncio.sleep(LOOK_S)
        now = (
            picture.version,
            len(picture.unbound),
            [each.metadata.resource_version for each in quotas.values()],
        )
        if now == seen:
            continue
        seen = now
        for stored, status in statuses(picture, list(quotas.values())):
            try:
                if status != stored.status:
                    await api.patch(f"{stored.path}/status", {"status": status})
            except ApiError as error:
                if not error.not_found:
                    log.warning("writing the status of %s: %s", stored.path, error)
                    seen = None
        if seen is None:
            await asyncio.sleep(RETRY_S)


def statuses(picture: Picture, stored: list[GpuQuota]) -> list[tuple[GpuQuota, QuotaStatus]]:
    if not stored:
        return []
    waiting: dict[str, Counter[CardFilter]] = {}
    for each in picture.unbound.values():
        waiting.setdefault(each.claim.namespace, Counter())[each.claim.request.cards] += 1
    promised: dict[str | None, Amount] = {}
    for quota in (each.quota for each in stored):
        if quota.guarantee:
            promised[quota.model] = promised.get(quota.model, NO_AMOUNT) + quota.guarantee.amount
    return [(each, _status(picture, each.quota, waiting, promised)) for each in stored]


def _status(
    picture: Picture,
    quota: Quota,
    waiting: Mapping[str, Counter[CardFilter]],
    promised: Mapping[str | None, Amount],
) -> QuotaStatus:
    used = picture.books.quotas.used(quota, GRANTED)
    kinds = {kind: count for kind, count in picture.books.kinds.items() if counts(quota, kind.model)}
    pending_pods = sum(
        count
        for wanted, count in waiting.get(quota.namespace, Counter()).items()
        if quota.model is None or any(accepts_model(wanted, kind.model) for kind in kinds)
    )
    return QuotaStatus(
        used=_figures(used),
        borrowed=_figures(quota.borrowed(used)),
        pending_pods=pending_pods,
        summary={
            "used": ", ".join(map(used.describe, DIMENSIONS)),
            "guarantee": quota.guarantee.describe() if quota.guarantee else "none",
            "ceiling": quota.ceiling.describe() if quota.ceiling else "none",
        },
        message=_concern(quota, used, kinds, promised.get(quota.model, NO_AMOUNT)),
    )


def _concern(quota: Quota, used: Amount, kinds: Mapping[Kind, int], promised: Amount) -> str:
    if quota.model and not kinds:
        return f"No card of the pool is of the model {quota.model}."
    if quota.ceiling and (dimension := quota.ceiling.passed_by(used)):
        return f"Over the ceiling in {dimension}. Running pods stay, and new ones wait."
    each_kind = ((kind.part or Amount(CARD, kind.memory_mib, 100)) * count for kind, count in kinds.items())
    capacity = sum(each_kind, NO_AMOUNT)
    if quota.guarantee and (dimension := Bound(*astuple(capacity)).passed_by(promised)):
        sum_promised, there = promised.describe(dimension), capacity.describe(dimension)
        return f"Guarantees add up to {sum_promised}, and the pool has {there}."
    return ""


def _figures(amount: Amount) -> Figures:
    return Figures(amount.cards, f"{amount.memory_mib}Mi", amount.compute_percent)
