"""Compute is divided, not taken in turns: a card can slice its time, so nobody need wait for it."""

from collections.abc import Sequence

import msgspec

from gpupool.model.grant import CardShare
from gpupool.scheduling.booking import Booking
from gpupool.scheduling.compute import with_compute_cap
from gpupool.scheduling.settings import PlacementSettings

FLOOR_PERCENT = PlacementSettings().compute_floor_percent


def with_present_cap(
    share: CardShare, booked: Booking, busy_others: Sequence[CardShare], *, elastic: bool
) -> CardShare:
    """Of the elastic shares on its card, only the busy ones count. One that is not gets the cap it would."""
    present = [each for each in busy_others if each.uuid == share.uuid] + ([share] if elastic else [])
    asked_percent = sum(each.compute_percent or 0 for each in present)
    sharers = booked.tenants_without_compute + sum(each.compute_percent is None for each in present)
    left_percent = max(0, 100 - booked.compute_percent - (FLOOR_PERCENT if sharers else 0))
    lent_percent = min(asked_percent, left_percent)
    if elastic and share.compute_percent:
        cap_percent = share.compute_percent * lent_percent // asked_percent
        return msgspec.structs.replace(share, compute_percent=max(1, cap_percent))
    taken = Booking(compute_percent=booked.compute_percent + lent_percent, tenants_without_compute=sharers)
    return with_compute_cap(share, taken)
