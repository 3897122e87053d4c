"""The compute cap of a share that named no figure."""

from collections.abc import Sequence

import msgspec

from gpupool.model.grant import CardShare
from gpupool.scheduling.booking import Booking


def with_compute_cap(share: CardShare, booked: Booking) -> CardShare:
    """Such shares split what is not booked. While nothing is, the card's own time slicing is fair enough."""
    if share.compute_percent is not None or not booked.compute_percent:
        return share
    part = (100 - booked.compute_percent) // max(1, booked.tenants_without_compute)
    return msgspec.structs.replace(share, compute_percent=max(1, part))


def borrows_compute(granted: Sequence[CardShare], *, lending: bool) -> bool:
    """A share that named no figure asked for no ceiling either."""
    return lending or granted[0].compute_percent is None
