"""A resize that has been booked, and not yet committed."""

from typing import Self

from msgspec.structs import replace

from gpupool.model.grant import CardShare, Grant


class Proposal(Grant, frozen=True, kw_only=True):
    """The `gpupool.io/resizing` annotation: the Grant to come, which any reader of Grants can read."""

    # New for each attempt, so that the agent's answer to an earlier one cannot pass for this one's.
    id: str

    @classmethod
    def of_grant(cls, grant: Grant, proposal_id: str) -> Self:
        return cls(node=grant.node, containers=grant.containers, id=proposal_id)


def larger_of(held: Grant, proposed: Grant) -> Grant:
    """What is booked while either may come to hold: `held`, with each figure raised to the proposed one."""
    offered = {(each.container, share.uuid): share for each in proposed.containers for share in each.cards}

    def raised(container: str, share: CardShare) -> CardShare:
        other = offered.get((container, share.uuid), share)
        compute_percent = max(share.compute_percent or 0, other.compute_percent or 0) or None
        return replace(
            share, memory_mib=max(share.memory_mib, other.memory_mib), compute_percent=compute_percent
        )

    containers = tuple(
        replace(each, cards=tuple(raised(each.container, share) for share in each.cards))
        for each in held.containers
    )
    return replace(held, containers=containers)
