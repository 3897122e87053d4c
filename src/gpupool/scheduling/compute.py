"""The compute cap of a share that named no figure."""

from collections.abc import Sequence

import msgspec

from gpupool.model.grant import CardShare
from gpupool.scheduling.booking import Booking


def with_compute_cap(share: CardShare, booked: Booking) -> CardShare:
    """Such shares split what is not booked. While nothing is, the card's own time slicing is fair enough."""
    stated_percent = booked.compute_percent + booked.elastic_compute_percent
    if share.compute_percent is not None or not stated_percent:
        return share
    sharers = booked.tenants_without_compute + sum(loan.tenants_without_compute for loan in booked.loans)
    part = (100 - stated_percent) // max(1, sharers)
    return msgspec.structs.replace(share, compute_percent=max(1, part))


def borrows_compute(granted: Sequence[CardShare], *, lending: bool) -> bool:
    """A share that named no figure asked for no ceiling either."""
    return lending or granted[0].compute_percent is None
