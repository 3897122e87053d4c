"""A pod, as quota, preemption and gangs see it."""

from enum import Enum, auto
from typing import Any

import msgspec

from gpupool.model.budget import Health
from gpupool.model.grant import Grant
from gpupool.model.host import NO_HOST, Host
from gpupool.model.request import NO_CARDS, Request

GangKey = tuple[str, str]  # a namespace, and the name of a pod group in it


class Claim(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    uid: str
    namespace: str
    name: str
    request: Request = NO_CARDS
    host: Host = NO_HOST
    priority: int = 0
    # RFC 3339 in UTC, which sorts as time does.
    created: str = ""
    gang: GangKey | None = None
    labels: dict[str, str] = {}
    health: Health = Health.READY
    grace_s: int = 30
    may_preempt: bool = True
    # False for a pod that would only come back, or that the cluster cannot do without.
    evictable: bool = True
    # Of a pod that may have remote cards: they say which nodes may lend to it.
    tolerations: tuple[Any, ...] = ()

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def queue_order(self) -> tuple[int, str]:
        return -self.priority, self.created


class Stage(Enum):
    HELD = auto()  # room is kept for it, and kube-scheduler has yet to bring it
    PLACING = auto()  # between the filter and the watch's word that it is bound
    BOUND = auto()
    LEAVING = auto()  # deleted, and within its grace period
    STUCK = auto()  # deleted, but overdue or far from due, so nobody waits for its room


class Tenancy(msgspec.Struct, frozen=True, gc=False):
    claim: Claim
    node: str
    # None for another scheduler's pod, which takes only CPU and RAM.
    grant: Grant | None
    stage: Stage = Stage.BOUND

    @property
    def holds_cards(self) -> bool:
        return self.grant is not None and bool(self.grant.containers or self.grant.legs)

    @property
    def legs(self) -> list["Tenancy"]:
        """Its remote cards as each of their nodes sees them: the same pod, taking no CPU or RAM."""
        if self.grant is None or not self.grant.legs:
            return []
        claim = msgspec.structs.replace(self.claim, host=NO_HOST)
        return [Tenancy(claim, leg.node, leg, self.stage) for leg in self.grant.legs]
