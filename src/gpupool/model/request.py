"""What a pod asks for, whichever syntax it used."""

from enum import StrEnum

import msgspec

from gpupool.model.names import MIG_RESOURCE_PREFIX, SHARE_RESOURCE, WHOLE_CARD_RESOURCE
from gpupool.model.stored import Stored


class Role(StrEnum):
    """When a container runs. An init container ends before the next starts; a sidecar stays."""

    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Policy(StrEnum):
    PRICED = "priced"
    PACK = "pack"
    SPREAD = "spread"


class ContainerRequest(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Sizes are for each card, and None where the manifest does not say."""

    container: str
    role: Role = Role.APP
    dialect: str = "native"
    gpus: int
    whole: bool = False
    memory_mib: int | None = None
    memory_percent: float | None = None
    compute_percent: int | None = None
    # What the syntax implies for a share that states no memory.
    implied_memory_percent: float | None = None
    # As a resource's name spells it: 1g.10gb.me. Then `gpus` counts instances, and each is `whole`.
    mig_profile: str | None = None

    @property
    def resource(self) -> str:
        """The one under which the kubelet asks the agent for this container's devices."""
        if self.mig_profile:
            return MIG_RESOURCE_PREFIX + self.mig_profile
        return WHOLE_CARD_RESOURCE if self.whole else SHARE_RESOURCE

    def memory_on(self, card_memory_mib: int) -> int:
        """The MiB that this request takes on a card of that size."""
        if self.memory_mib is not None:
            return self.memory_mib
        # The margin keeps 33.3% of 16,000 at 5,328, which floating point puts a hair below.
        return max(1, int(card_memory_mib * self.memory_fraction + 1e-6))

    def cards_taken(self, card_memory_mib: float) -> float:
        """How many cards of that size it amounts to: by its memory or its compute, whichever is more."""
        memory = self.memory_fraction
        if self.memory_mib is not None and not self.whole:
            memory = min(1, self.memory_mib / card_memory_mib)
        return self.gpus * max(memory, (self.compute_percent or 0) / 100)

    @property
    def memory_fraction(self) -> float:
        """The part of any card that this request takes, if it states no MiB."""
        return (self.memory_percent or self.implied_memory_percent or 100) / 100


class CardFilter(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which cards a pod accepts. An empty list is no constraint, and all lists apply."""

    models: tuple[str, ...] = ()  # whole words: A10 is not A100
    model_substrings: tuple[str, ...] = ()  # HAMi's rule: A10 is also A100
    excluded_model_substrings: tuple[str, ...] = ()
    uuids: tuple[str, ...] = ()
    excluded_uuids: tuple[str, ...] = ()
    same_numa_node: bool = False
    barred_models: tuple[str, ...] = ()  # exact names; set while placing, for a quota, and never stored


class Request(Stored, frozen=True, kw_only=True):
    """The `gpupool.io/request` annotation. Containers are in the order in which they start."""

    containers: tuple[ContainerRequest, ...]
    cards: CardFilter = CardFilter()
    node_policy: Policy | None = None
    card_policy: Policy | None = None
    elastic: bool = False
    remote: bool = False
    # Whether admission gave the pod what it needs to reach remote cards.
    tunnelled: bool = False

    @property
    def staying(self) -> tuple[ContainerRequest, ...]:
        """Those that decide what the pod takes: its init containers only if it has no other."""
        return tuple([each for each in self.containers if each.role is not Role.INIT]) or self.containers[:1]


NO_CARDS = Request(containers=())
