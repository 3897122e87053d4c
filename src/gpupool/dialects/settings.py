"""What the original systems let an administrator change, and manifests therefore depend on."""

from typing import Annotated, Literal

import msgspec

from gpupool.model.card import SLOTS_PER_CARD

Factor = Annotated[int, msgspec.Meta(ge=1)]


class DialectSettings(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    # How many shares that name no size fill a card.
    shares_per_card: Annotated[int, msgspec.Meta(ge=1, le=SLOTS_PER_CARD)] = 4
    aliyun_memory_unit: Literal["GiB", "MiB"] = "GiB"
    hami_memory_factor: Factor = 1
    volcano_memory_factor: Factor = 1
    orion_resource: str = "virtaitech.com/gpu"

    @property
    def unsized_memory_percent(self) -> float:
        return 100 / self.shares_per_card
