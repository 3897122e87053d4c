"""Namespaces: what each holds, against its GpuQuotas."""

from http import HTTPStatus

import msgspec

from gpupool.overview.pacing import paced
from gpupool.overview.quotas import QuotaRow
from gpupool.overview.report import PendingPod
from gpupool.portal.answers.holdings import Holding, holdings_by
from gpupool.portal.answers.questions import Name, Paged, Search, Sources
from gpupool.portal.answers.workloads import Workload, WorkloadSearch, workloads
from gpupool.portal.refusals import RefusedError
from gpupool.portal.snapshot import Snapshot


class Namespace(msgspec.Struct, frozen=True, kw_only=True):
    """With no `quotas` nothing limits it. They are null where they cannot be read."""

    name: str
    holding: Holding
    quotas: list[QuotaRow] | None


class NamespaceList(msgspec.Struct, frozen=True, kw_only=True):
    matching: int
    namespaces: list[Namespace]


class OneNamespace(Paged, frozen=True, kw_only=True):
    name: Name


class NamespaceDetail(msgspec.Struct, frozen=True, kw_only=True):
    """`matching`, `offset` and `limit` are of the workloads."""

    namespace: Namespace
    pending: list[PendingPod]
    matching: int
    workloads: list[Workload]


async def namespaces(sources: Sources, search: Search) -> NamespaceList:
    """What each namespace holds and uses, largest first, with its GpuQuotas."""
    found = [each for each in (await _by_name(sources)).values() if search.finds(each.name)]
    found.sort(key=lambda each: each.holding.cards, reverse=True)
    return NamespaceList(matching=len(found), namespaces=search.page(found))


async def namespace(sources: Sources, question: OneNamespace) -> NamespaceDetail:
    """One namespace: its use against each guarantee and ceiling, its workloads and its pending pods."""
    name = question.name
    if (found := (await _by_name(sources)).get(name)) is None:
        message = f"The namespace {name} has no GpuQuota, and no pod that holds a card or waits for one."
        raise RefusedError(HTTPStatus.NOT_FOUND, message)
    own = await workloads(
        sources, WorkloadSearch(namespace=name, offset=question.offset, limit=question.limit)
    )
    pending = [
        pod async for pod in paced((await sources.viewing.snapshot()).pending) if pod.namespace == name
    ]
    return NamespaceDetail(namespace=found, pending=pending, matching=own.matching, workloads=own.workloads)


async def _by_name(sources: Sources) -> dict[str, Namespace]:
    holdings, quotas = await sources.viewing.summed(_holdings), (await sources.viewing.snapshot()).quotas
    return {
        name: Namespace(
            name=name,
            holding=holdings.get(name) or Holding(),
            quotas=None if quotas is None else quotas.get(name, []),
        )
        async for name in paced([*holdings, *(quotas or ())])
    }


async def _holdings(snapshot: Snapshot) -> dict[str, Holding]:
    return await holdings_by(snapshot, lambda namespace, _: namespace)
