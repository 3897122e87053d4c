"""The chart's `placement` and `preemption` values."""

from typing import Annotated

import msgspec

from gpupool.model.request import Policy


class PlacementSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    node_policy: Policy = Policy.PRICED
    card_policy: Policy = Policy.PRICED
    compute_floor_percent: Annotated[int, msgspec.Meta(ge=1, le=100)] = 5
    # The elastic shares of a card may add up to this many times what is not reserved. Read to two decimals.
    oversubscription_ratio: Annotated[float, msgspec.Meta(ge=1, le=100)] = 2


class PreemptionSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    enabled: bool = True
    cpu_only_victims: bool = False
    max_grace_seconds: int = 600
