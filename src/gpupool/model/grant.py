"""What a pod was given."""

import msgspec

from gpupool.model.request import Role
from gpupool.model.stored import Stored


class CardShare(msgspec.Struct, frozen=True, kw_only=True):
    uuid: str
    memory_mib: int
    compute_percent: int | None = None  # None: a part of what nobody has booked


class ContainerGrant(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    container: str
    # A default that comes from a factory is never omitted, and readers expect these two.
    role: Role = msgspec.field(default_factory=lambda: Role.APP)
    whole: bool = msgspec.field(default_factory=lambda: False)
    # Holds its cards only while it uses them. Never with `whole`.
    elastic: bool = False
    cards: tuple[CardShare, ...]

    def memory_mib_on(self, uuid: str) -> int:
        return sum(share.memory_mib for share in self.cards if share.uuid == uuid)


class ServedPod(msgspec.Struct, frozen=True, kw_only=True):
    """The tenant of a server pod, in the same namespace."""

    name: str
    uid: str
    node: str
    # The kind and the name of what it belongs to.
    workload: tuple[str, str]


class Grant(Stored, frozen=True, kw_only=True, omit_defaults=True):
    """The `gpupool.io/grant` annotation. Containers are in the order in which they start."""

    # A default that comes from a factory is never omitted.
    version: int = msgspec.field(default_factory=lambda: 1)
    node: str
    # What it holds on `node` itself. Empty for a pod whose cards are remote.
    containers: tuple[ContainerGrant, ...]
    # Remote cards: for each node that has some, the Grant of the server pod there.
    legs: tuple["Grant", ...] = ()
    # Of a server pod: whose leg it holds.
    serves: ServedPod | None = None

    @property
    def parts(self) -> tuple["Grant", ...]:
        """One for each node on which it has cards."""
        return self.legs or (self,)

    def of(self, container: str) -> ContainerGrant | None:
        return next((grant for grant in self.containers if grant.container == container), None)
