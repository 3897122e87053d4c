"""The chart's `placement` values."""

from typing import Annotated

import msgspec

from gpupool.model.request import Policy


class PlacementSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    node_policy: Policy = Policy.PRICED
    card_policy: Policy = Policy.PRICED
    compute_floor_percent: Annotated[int, msgspec.Meta(ge=1, le=100)] = 5
    # The elastic shares of a card may add up to this many times what is not reserved. Read to two decimals.
    oversubscription_ratio: Annotated[float, msgspec.Meta(ge=1, le=100)] = 2
