"""Who holds the cards: pods grouped under their owners."""

from http import HTTPStatus
from typing import Literal

import msgspec

from gpupool.overview.pacing import paced
from gpupool.overview.report import Instance, Owner, PendingPod, TenantRow
from gpupool.portal.answers.holdings import Holding, holdings_by
from gpupool.portal.answers.questions import Name, Paged, Search, Sources
from gpupool.portal.refusals import RefusedError
from gpupool.portal.snapshot import Snapshot


class Workload(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    namespace: str
    owner: Owner
    holding: Holding


class WorkloadSearch(Search, frozen=True, kw_only=True):
    namespace: Name = ""
    sort: Literal["granted", "unused", "name"] = "granted"


class WorkloadList(msgspec.Struct, frozen=True, kw_only=True):
    matching: int
    workloads: list[Workload]


class OneWorkload(Paged, frozen=True, kw_only=True):
    namespace: Name
    kind: Name
    name: Name


class Share(msgspec.Struct, frozen=True, kw_only=True):
    """A tenant, and the card that it is on."""

    node: str
    index: int
    uuid: str
    model: str
    mig: Instance | None
    tenant: TenantRow


class WorkloadDetail(msgspec.Struct, frozen=True, kw_only=True):
    workload: Workload
    pending: list[PendingPod]
    matching: int
    shares: list[Share]


async def workloads(sources: Sources, search: WorkloadSearch) -> WorkloadList:
    """What each Deployment, Job or other owner of pods holds and uses."""
    found = [
        each
        async for each in paced(await sources.viewing.summed(_all_workloads))
        if search.namespace in ("", each.namespace)
        and search.finds(each.namespace, each.owner.kind, each.owner.name)
    ]
    if search.sort == "name":
        found.sort(key=lambda each: f"{each.namespace} {each.owner.name}")
    elif search.sort == "unused":
        found.sort(key=lambda each: each.holding.memory_unused_mib or 0, reverse=True)
    else:
        found.sort(key=lambda each: each.holding.cards, reverse=True)
    return WorkloadList(matching=len(found), workloads=search.page(found))


async def workload(sources: Sources, question: OneWorkload) -> WorkloadDetail:
    """One owner's pods, with their cards. A pod with no owner has the kind Pod."""
    snapshot, namespace = await sources.viewing.snapshot(), question.namespace
    owner, holding, shares = Owner(question.kind, question.name), Holding(), []
    async for card, tenant in paced(snapshot.shares()):
        if tenant.namespace == namespace and tenant.owner == owner:
            holding.add(card, tenant)
            shares.append(
                Share(
                    node=card.node,
                    index=card.index,
                    uuid=card.uuid,
                    model=card.model,
                    mig=card.mig,
                    tenant=tenant,
                )
            )
    pending = [pod for pod in snapshot.pending if pod.namespace == namespace and pod.owner == owner]
    if not shares and not pending:
        message = f"{owner.kind} {namespace}/{owner.name} has no pod that holds a card or waits for one."
        raise RefusedError(HTTPStatus.NOT_FOUND, message)
    shares.sort(key=lambda share: share.tenant.pod)
    holding.pods, holding.pending_pods = len({share.tenant.pod for share in shares}), len(pending)
    return WorkloadDetail(
        workload=Workload(namespace=namespace, owner=owner, holding=holding),
        pending=pending,
        matching=len(shares),
        shares=question.page(shares),
    )


async def _all_workloads(snapshot: Snapshot) -> list[Workload]:
    holdings = await holdings_by(snapshot, lambda namespace, owner: (namespace, owner))
    return [
        Workload(namespace=namespace, owner=owner, holding=holding)
        async for (namespace, owner), holding in paced(holdings.items())
    ]
